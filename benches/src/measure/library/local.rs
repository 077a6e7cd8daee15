//! Hits of the local copy.

use std::{
    hint::black_box,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures_util::FutureExt;
use ifnewer_store::{Count, Policy};
use tokio::runtime::Runtime;

use super::{KEYS, LOCAL_HIT, LOCAL_HITS, OURS, Order, ROUNDS, in_turns, instance, scattered};
use crate::{process::cores, results::Figure};

const HITS: u32 = 1_000_000;
const LIFE: Duration = Duration::from_secs(3600);

pub fn hits(runtime: &Runtime, url: &str, shortened: u32) -> Result<Vec<Figure>> {
    let capacity = 2 * KEYS as usize;
    let policy = Policy::new().local_capacity(capacity).local_max_age(LIFE);
    let ours = runtime.block_on(instance::<Order>(url, policy))?;
    runtime.block_on(ours.get_all(&Vec::from_iter(0..KEYS)))?;
    let quick = quick_cache::sync::Cache::new(capacity);
    let moka =
        moka::sync::Cache::builder().max_capacity(capacity as u64).time_to_live(LIFE).build();
    for id in 0..KEYS {
        quick.insert(id, Arc::new(Order::new(id)));
        moka.insert(id, Arc::new(Order::new(id)));
    }

    let mut figures = Vec::new();
    for (measure, threads) in [(LOCAL_HIT, 1), (LOCAL_HITS, cores())] {
        let subjects = ["quick_cache, without expiry", "moka", OURS];
        figures.extend(in_turns((measure, "ns"), subjects, ROUNDS, |subject| match subject {
            0 => time(threads, HITS / shortened, |id| quick.get(&id)),
            1 => time(threads, HITS / shortened, |id| moka.get(&id)),
            _ => time(threads, HITS / shortened, |id| ours.get(&id).now_or_never()?.ok()?),
        })?);
    }
    ensure!(ours.count(Count::RedisHit) == u64::from(KEYS), "some reads went to Redis");
    Ok(figures)
}

/// The nanoseconds that each thread takes for a hit.
fn time(threads: usize, hits: u32, get: impl Fn(u32) -> Option<Arc<Order>> + Sync) -> Result<f64> {
    let (started, get) = (Instant::now(), &get);
    let all_hit = thread::scope(|scope| {
        let read = |thread| {
            let mut ids = scattered(thread as u32 * hits, hits);
            scope
                .spawn(move || ids.all(|id| black_box(get(id)).is_some_and(|order| order.id == id)))
        };
        let threads: Vec<_> = (0..threads).map(read).collect();
        threads.into_iter().all(|thread| thread.join().unwrap_or(false))
    });
    ensure!(all_hit, "a read missed");
    Ok(started.elapsed().as_secs_f64() * 1e9 / f64::from(hits))
}
