//! A million keys move from v1 to v2 under live updates and deletes, while a reader watches.

use std::collections::HashMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use ifnewer::store::{Client, Keyspace, Migration, Period, Policy};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::rig::{Line, Product, Topic, assert_mentions, now_ms};
use crate::support::{Process, wait_for};

const KEYS: u32 = 1_000_000;
/// The records of these ids expire, so that they can only come from the old keys.
const EXPIRED: u32 = 800_000;
/// Ids that are a multiple of this change, and are watched.
const STRIDE: u32 = 1000;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Old {
    rev: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct New {
    revision: u64,
}

/// Without a revision, a delete.
fn record(id: u32, rev: Option<u64>) -> Line {
    let (op, after) = rev.map_or(("d", "null".into()), |rev| ("u", format!(r#"{{"rev":{rev}}}"#)));
    let source = r#"{"connector":"postgresql"}"#;
    Line::new(id, format!(r#"{{"after":{after},"source":{source},"op":"{op}"}}"#))
}

/// Every seventh of the ids that change is deleted, at some time and for good.
fn is_doomed(id: u32) -> bool {
    id.is_multiple_of(7 * STRIDE)
}

fn change(topic: &Topic, is_over: &AtomicBool) -> HashMap<u32, Option<u64>> {
    let (mut rng, mut rows, mut rev) = (StdRng::seed_from_u64(9), HashMap::new(), 1);
    while !is_over.load(SeqCst) {
        let ids = std::iter::repeat_with(|| rng.random_range(0..KEYS / STRIDE) * STRIDE).take(4);
        let lines = ids.filter_map(|id| {
            rev += 1;
            let was = rows.get(&id).copied().unwrap_or(Some(1));
            let row = was.filter(|was| !is_doomed(id) || *was == 1).map(|_| rev);
            rows.insert(id, row);
            was.map(|_| record(id, row))
        });
        topic.send(&lines.collect::<Vec<_>>());
    }
    rows
}

/// Reads by the key version in `phase`, and with 3 without a fallback.
fn watch(url: &str, phase: &AtomicU32, rounds: &AtomicU64, is_over: &AtomicBool) {
    let client = Client::redis_with(&ifnewer::store::RedisOptions {
        timeout: Some(ifnewer::connectors::Span(std::time::Duration::from_secs(60))),
        ..ifnewer::store::RedisOptions::new(url)
    });
    let (client, policy) = (client.unwrap(), Policy::new().local_max_age(Period::Off));
    let new = || client.store::<u32, New>(Keyspace::new("shop", "item", 2).unwrap()).policy(policy);
    let upgrade = |old: Old| New { revision: old.rev };
    let readers = [
        new().migrating(Migration::dual_write(1, upgrade, |new| Old { rev: new.revision })),
        new().migrating(Migration::dual_read(1, upgrade)),
        new(),
    ];
    let readers = readers.map(|reader| reader.build_blocking().unwrap());
    let (mut rng, mut seen) = (StdRng::seed_from_u64(10), HashMap::new());
    while !is_over.load(SeqCst) {
        let any = rng.random_range(0..KEYS);
        let ids = [any, any - any % STRIDE];
        for (id, row) in
            ids.iter().zip(readers[phase.load(SeqCst) as usize - 1].get_all(&ids).unwrap())
        {
            assert!(row.is_some() || is_doomed(*id), "{id} is missing");
            let now = row.map_or(u64::MAX, |row| row.revision);
            assert!(seen.insert(*id, now) <= Some(now), "{id} stepped back to {now}");
        }
        rounds.fetch_add(1, SeqCst);
    }
}

/// For work that takes longer than a wait's patience, as long as it gets on.
fn await_growth_to(product: &Product, keys: u32, is_done: impl Fn() -> bool) {
    for step in 1..10 {
        wait_for("more keys", || {
            is_done() || product.redis.run::<u32>(&["DBSIZE"]) > keys / 10 * step
        });
    }
    wait_for("the end", is_done);
}

fn stop(mut consumer: Process) {
    consumer.signal("TERM");
    consumer.finish();
}

struct EndOnDrop<'a>(&'a AtomicBool);

impl Drop for EndOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

#[test]
fn a_million_keys_migrate_and_no_read_is_missing_older_or_misshapen() {
    let topic = Topic::new(1);
    let mut product = Product::on(&topic.name, "versions.2.rename = { rev = 'revision' }");
    let consumer = product.start(&["run"]);
    let (ts, first) = (now_ms(), record(0, Some(1)));
    for page in 0..KEYS / 50_000 {
        let ids = page * 50_000..(page + 1) * 50_000;
        topic.send(&Vec::from_iter(ids.map(|id| Line {
            key: Some(id.to_string()),
            ts,
            ..first.clone()
        })));
    }
    await_growth_to(&product, KEYS, || topic.committed(&product.item_group()) == [i64::from(KEYS)]);
    topic.expire_before(0, EXPIRED.into());

    let (phase, rounds, is_over) = (AtomicU32::new(1), AtomicU64::new(0), AtomicBool::new(false));
    let read_more = || {
        let goal = rounds.load(SeqCst) + 1000;
        wait_for("more reads", || rounds.load(SeqCst) > goal);
    };
    let url = product.redis.url();
    let (rows, _consumer) = std::thread::scope(|scope| {
        let ending = EndOnDrop(&is_over);
        let writer = scope.spawn(|| change(&topic, &is_over));
        scope.spawn(|| watch(&url, &phase, &rounds, &is_over));
        read_more();
        stop(consumer);
        let consumer = product.write_versions("1,2").start(&["run"]);
        consumer.await_output("backfilling");
        read_more();
        // Earlier than the runbook says, so that many reads fall back.
        phase.store(2, SeqCst);
        await_growth_to(&product, 2 * KEYS, || {
            consumer.output().contains("the backfill is finished")
        });
        stop(consumer);
        let consumer = product.write_versions("2").start(&["run"]);
        wait_for("the time to retire", || {
            product.standing()["next"] == "run: ifnewer migrate item --retire 1"
        });
        let retire = ["migrate", "item", "--window", "1s", "--retire", "1", "--yes"];
        assert_mentions(&product.start(&retire).finish(), &["keys were removed"]);
        phase.store(3, SeqCst);
        read_more();
        drop(ending);
        (writer.join().unwrap(), consumer)
    });

    topic.await_committed(&product.item_group());
    let deleted = rows.values().filter(|row| row.is_none()).count();
    assert!(deleted > 0 && rows.len() > 500, "{deleted} of {} were deleted", rows.len());
    for (id, rev) in rows {
        let entry: Value = serde_json::from_str(
            &product.redis.run::<String>(&["GET", &format!("shop:item:v2:{id}")]),
        )
        .unwrap();
        assert_eq!(entry["value"]["revision"].as_u64(), rev, "{id}");
    }
    let output = product.start(&["keys", "--json"]).finish();
    let counts: Value = serde_json::from_str(output.lines().last().unwrap()).unwrap();
    let live = counts
        .as_array()
        .unwrap()
        .iter()
        .map(|it| [&it["key_version"], &it["live"]].map(|it| it.as_u64().unwrap()));
    assert_eq!(
        Vec::from_iter(live.filter(|[_, live]| *live > 0)),
        [[2, u64::from(KEYS) - deleted as u64]]
    );
}
