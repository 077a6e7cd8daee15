//! Writes that skip the guard leave exactly what the guard leaves.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use ifnewer_store::consumer::{Coverage, DirectTarget, DirectWriter};
use ifnewer_store::{ChangeVersion, Entry, Keyspace, Layout, Log, Position, Store, Write};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

const IDS: u32 = 12;
const PARTITIONS: u32 = 3;
const HOUR: Duration = Duration::from_secs(3600);

struct Record {
    id: u32,
    value: Option<String>,
    expires: bool,
    version: ChangeVersion,
}

impl Record {
    fn write<'a>(&'a self, key: &'a str) -> Write<'a> {
        let is_at_home = self.version.log().partition() == self.id % PARTITIONS;
        Write {
            value: self.value.as_deref(),
            ttl: (self.expires || self.value.is_none()).then_some(HOUR),
            fence: HOUR,
            home: NonZero::new(u64::from(is_at_home)),
            ..Write::put(key, "", self.version.into())
        }
    }
}

/// Records with repeats, snapshots, clocks that step back, and some in another key's partition.
fn history(random: &mut StdRng) -> Vec<Record> {
    let record = |offset: u64| {
        let id = random.random_range(0..IDS);
        let partition = (id + u32::from(random.random_ratio(1, 40))) % PARTITIONS;
        let mut lag = || if random.random_ratio(1, 8) { random.random_range(0..30) } else { 0 };
        let [timestamp, time, lsn] = [lag(), lag(), lag()].map(|lag| 100 + offset - lag);
        let position = match random.random_range(0..10) {
            0 => Position::None,
            1 => Position::Snapshot { sent_us: time },
            _ => Position::Wal { commit: Some(lsn), lsn },
        };
        let version =
            ChangeVersion::new(Log::new(b"t", partition), offset, timestamp.cast_signed())
                .with_source(time.cast_signed(), position);
        let value = match random.random_range(0..6) {
            0 => None,
            1 => Some(format!(r#"{{"b":{offset},"c":null,"d":[1]}}"#)),
            _ => Some(format!(r#"{{"a":"{offset}"}}"#)),
        };
        Record { id, value, expires: random.random_ratio(1, 4), version }
    };
    (0..600).map(record).collect()
}

/// Each id's entry, and whether its value expires.
async fn content(store: &Store, keys: &[String]) -> Vec<(Option<Entry>, bool)> {
    let mut content = Vec::new();
    for key in keys {
        let entry = store.entries(&[key]).await.unwrap().remove(0).unwrap();
        content.push((entry, store.time_to_live(key).await.unwrap().is_some()));
    }
    content
}

#[tokio::test]
async fn each_layout_ends_as_with_the_guard() {
    let layouts = [Layout::Entry, Layout::FencedEntry, Layout::String, Layout::Hash];
    for (seed, layout) in (0..4).zip(layouts.into_iter().cycle()) {
        let namespace = format!("test{:x}", rand::random::<u64>());
        let [own, other] =
            ["direct", "guarded"].map(|it| Keyspace::new(&namespace, it, 1).unwrap());
        let keys_of = |keyspace: &Keyspace| -> Vec<_> {
            (0..IDS).map(|id| keyspace.key(&id.to_string())).collect()
        };
        let (own_keys, other_keys) = (keys_of(&own), keys_of(&other));
        let guarded = crate::store_at("REDIS_URL").with_layout(layout);
        let target = DirectTarget {
            keyspace: own.clone(),
            partitioning: NonZero::<u64>::MIN,
            logs: (0..PARTITIONS).map(|partition| Log::new(b"t", partition)).collect(),
        };
        let store = guarded.raising_watermarks(Arc::new(move |_| Some(own.clone())));
        let writer = DirectWriter::new(namespace);
        let pending = writer.begin_scan(&store, target.clone()).await.unwrap().unwrap();
        assert!(pending.finish(&store, &Coverage::default()).await.unwrap());

        let mut random = StdRng::seed_from_u64(seed);
        let (records, targets) = (history(&mut random), [target]);
        let (mut next, mut direct_writes) = (0, 0);
        while next + 8 < records.len() {
            let batch: BTreeMap<_, _> =
                records[next..next + 8].iter().map(|it| (it.id, it)).collect();
            let [own_writes, other_writes] = [&own_keys, &other_keys].map(|keys| {
                batch.values().map(|it| it.write(&keys[it.id as usize])).collect::<Vec<_>>()
            });
            let direct = Some((&writer, &targets[..]));
            let (outcomes, results) = store.write_records(&own_writes, &[], direct).await.unwrap();
            direct_writes += results[0].as_ref().unwrap();
            assert_eq!(outcomes, guarded.write(&other_writes).await.unwrap(), "seed {seed}");
            let expected = content(&guarded, &other_keys).await;
            assert_eq!(content(&store, &own_keys).await, expected, "seed {seed}");
            next = if random.random_ratio(1, 10) { next.saturating_sub(20) } else { next + 8 };
        }
        assert!(direct_writes > 200, "{direct_writes}");
    }
}
