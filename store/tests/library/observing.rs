//! Metrics and logs.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};

use ifnewer_store::Policy;
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt as _};

use crate::rig::{World, row, until, version};

#[derive(Default)]
struct Counters(Mutex<BTreeMap<String, Arc<AtomicU64>>>);

impl Recorder for Counters {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        let labels: Vec<_> = key.labels().map(|label| label.value()).collect();
        let name = format!("{} {}", key.name(), labels.join(" "));
        Counter::from_arc(self.0.lock().unwrap().entry(name).or_default().clone())
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::noop()
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

#[tokio::test]
async fn counts_reach_the_metrics_facade() {
    let (world, counters) = (World::node(), Counters::default());
    let _recording = metrics::set_default_local_recorder(&counters);
    let cache = world.declare_cache(Policy::new()).name("rows").build().await.unwrap();
    world.source.put(1, 1);
    world.source.set(2, Err("down"));
    world.sneak(3, 1, None).await;
    for id in [1, 1, 2, 3] {
        cache.lookup(&id).await;
    }
    let view = cache.blocking();
    std::thread::spawn(move || view.get(&1)).join().unwrap().unwrap();
    cache.put_if_newer(&3, &row(0), 0).await.unwrap();

    let expected = [
        "errors_total rows load 1",
        "hits_total rows local 2",
        "hits_total rows redis 1",
        "key_version_total rows 1 hits 1",
        "key_version_total rows 1 misses 2",
        "key_version_total rows 1 writes 1",
        "loads_total rows read 2",
        "misses_total rows redis 2",
        "rejections_total rows stale_write 1",
    ];
    until("the metrics", async || {
        let counters = counters.0.lock().unwrap();
        let lines = counters.iter().map(|(name, count)| format!("{name} {}", count.load(SeqCst)));
        let lines = lines.filter(|line| !line.ends_with(" 0"));
        lines.eq(expected.map(|line| format!("ifnewer_library_{line}")))
    })
    .await;
}

struct Warnings(Arc<AtomicUsize>);

impl<S: tracing::Subscriber> Layer<S> for Warnings {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        let text = format!("{event:?}");
        self.0.fetch_add(text.contains("loader of warned says").into(), SeqCst);
    }
}

#[tokio::test]
async fn a_refused_negative_entry_is_warned_about_once() {
    let (world, warnings) = (World::node(), Arc::<AtomicUsize>::default());
    let subscriber = tracing_subscriber::registry().with(Warnings(warnings.clone()));
    tracing::subscriber::set_global_default(subscriber).unwrap();
    let cache = world.declare_cache(Policy::new()).name("warned").build().await.unwrap();
    for id in 0..3 {
        world.sneak(id, 1, None).await;
        cache.evict(&id).await.unwrap();
        assert_eq!(version(&cache, id).await, None);
    }
    assert_eq!((warnings.load(SeqCst), cache.count(ifnewer_store::Count::NegativeRefused)), (1, 3));
}
