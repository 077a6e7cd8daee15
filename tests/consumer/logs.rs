//! The topic changes under the consumer: retention, compaction, recreation and more partitions.

use serde_json::json;

use crate::rig::{History, Line, Product, Proxy, Table, Topic, assert_mentions};
use crate::support::{unique, wait_for};

/// Writes to id 99 until `is_done`. Each record starts a segment, so that the one before can go.
pub fn roll_until(topic: &Topic, table: &mut Table, is_done: impl Fn() -> bool) {
    wait_for("the broker's cleaning", || {
        table.clock_ms += 200;
        topic.send(&table.put(99).news());
        is_done()
    });
}

pub fn compacted(deletes_kept_ms: &str) -> Topic {
    let settings = [
        ("cleanup.policy", "compact"),
        ("segment.ms", "100"),
        ("min.cleanable.dirty.ratio", "0"),
        ("delete.retention.ms", deletes_kept_ms),
    ];
    Topic::named(&unique("items"), 1, &settings)
}

#[test]
fn falling_behind_retention_is_incomplete_and_new_changes_flow() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let product = Product::on(&topic.name, "");
    let history = History::record(&product.redis);
    topic.send(&table.put_all(0..3).news());
    product.until_end().finish();
    topic.send(&table.delete(1).news());
    topic.alter(&[("retention.ms", "1000"), ("segment.ms", "100")]);
    wait_for("retention", || topic.watermarks()[0].0 >= 5);
    topic.alter(&[]);
    topic.send(&table.put(3).news());
    product.until_end().fail();
    let output = product.until_end().fail();
    assert_mentions(&output, &["expired before they were read", "execute-snapshot"]);
    assert!(product.rows().contains_key("3"));
    product.mend(&output, &topic, &mut table);
    history.assert_only_forward(&product.redis, Product::PREFIX);
}

#[test]
fn records_that_expire_during_an_outage_make_the_view_incomplete() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let product = Product::on(&topic.name, "");
    let consumer = product.start(&["run"]);
    topic.send(&table.put(0).news());
    product.await_rows(&table.rows);
    product.redis.run::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    topic.send(
        &(1..2000)
            .fold(&mut table, |table, id| table.put_with(id, json!({ "text": "x".repeat(20_000) })))
            .news(),
    );
    consumer.await_output("OOM");
    topic.expire_before(0, 1990);
    product.redis.run::<()>(&["CONFIG", "SET", "maxmemory", "0"]);
    consumer.await_output("incomplete: records expired before they were read");
    topic.await_committed(&product.item_group());
    product.await_state("incomplete");
}

#[test]
fn falling_behind_a_compacted_topics_deletes_is_incomplete() {
    let (topic, mut table) = (compacted("500"), Table::new(1));
    let mut product = Product::on(&topic.name, "");
    let history = History::record(&product.redis);
    topic.send(&table.put_all(0..3).news());
    product.until_end().finish();
    topic.send(&table.delete(1).news());
    roll_until(&topic, &mut table, || !topic.offsets().contains(&4));
    assert_mentions(
        &product.until_end().fail(),
        &["compacted away", "delete.retention.ms", "prune"],
    );

    // A first start has missed nothing, however old the topic is.
    topic.alter(&[("cleanup.policy", "compact"), ("delete.retention.ms", "3600000")]);
    product.redis.run::<()>(&["FLUSHALL"]);
    product.rerun();
    assert_eq!(product.rows(), table.rows);
    history.assert_only_forward(&product.redis, Product::PREFIX);
}

#[test]
fn real_compaction_is_replayed_and_verified() {
    let (topic, mut table) = (compacted("3600000"), Table::new(1));
    let product = Product::on(&topic.name, "");
    let history = History::record(&product.redis);
    topic.send(&table.put_all(0..50).news());
    product.until_end().finish();
    topic.send(&table.put_all(0..20).delete(5).delete(30).put(30).news());
    roll_until(&topic, &mut table, || !topic.offsets().contains(&70));
    product.until_end().finish();
    product.start(&["replay", "item"]).finish();
    product.start(&["verify", "item"]).finish();
    assert_eq!(product.rows(), table.rows);
    history.assert_only_forward(&product.redis, Product::PREFIX);
}

#[test]
fn nothing_is_merged_over_a_change_that_was_compacted_away() {
    let (topic, mut table) = (compacted("3600000"), Table::new(1));
    let product = Product::on(&topic.name, "");
    topic.send(&table.put_with(1, json!({ "body": "old" })).news());
    product.until_end().finish();
    table.put_with(1, json!({ "body": "new" })).put_all(2..12);
    topic.send(&table.put_with(1, json!({ "body": "__debezium_unavailable_value" })).news());
    roll_until(&topic, &mut table, || !topic.offsets().contains(&1));
    for _ in 0..2 {
        assert_mentions(&product.until_end().fail(), &["1 key is held"]);
        assert_eq!(product.rows()["1"]["rev"], 1);
    }
    assert_mentions(&product.start(&["replay", "item"]).finish(), &["1 held"]);
    assert_eq!(product.rows()["1"]["rev"], 1);
}

#[test]
fn the_same_holds_for_a_consumer_that_falls_behind_while_it_runs() {
    let (topic, mut table) = (compacted("3600000"), Table::new(1));
    let mut product = Product::on(&topic.name, "");
    let proxy = Proxy::to(format!("127.0.0.1:{}", product.redis.port));
    let consumer =
        product.set("REDIS__URL", format!("redis://127.0.0.1:{}", proxy.port)).start(&["run"]);
    topic.send(&table.put_with(1, json!({ "body": "old" })).news());
    topic.await_committed(&product.item_group());

    proxy.cut();
    let cut = std::time::Instant::now();
    // More than the consumer holds, so that it has fetched nothing of what follows.
    let filler = json!({ "text": "x".repeat(20_000) });
    topic
        .send(&(100..1600).fold(&mut table, |table, id| table.put_with(id, filler.clone())).news());
    table.put_with(1, json!({ "body": "new" }));
    topic.send(&table.put_with(1, json!({ "body": "__debezium_unavailable_value" })).news());
    roll_until(&topic, &mut table, || {
        cut.elapsed().as_secs() > 6 && !topic.offsets().contains(&1501)
    });
    proxy.mend();
    consumer.await_output("partition 0 offset 1502: it changes part");
    assert_eq!(product.rows()["1"]["rev"], 1);
}

#[test]
fn a_recreated_topic_is_read_from_its_beginning() {
    let (mut topic, mut table) = (Topic::new(1), Table::new(1));
    let product = Product::on(&topic.name, "");
    let (history, consumer) = (History::record(&product.redis), product.start(&["run"]));
    topic.send(&table.put_all(0..5).news());
    // More records than before, and then fewer.
    for ids in [0..20, 3..4] {
        product.await_rows(&table.rows);
        topic.recreate();
        topic.send(&table.put_all(ids).news());
    }
    product.await_rows(&table.rows);
    consumer.await_output("created again");
    history.assert_only_forward(&product.redis, Product::PREFIX);
}

#[test]
fn added_partitions_are_read_and_keys_may_move_to_them() {
    let (mut topic, mut table) = (Topic::new(1), Table::new(1));
    let product = Product::on(&topic.name, "");
    let (history, consumer) = (History::record(&product.redis), product.start(&["run"]));
    topic.send(&table.put_all(0..20).news());
    product.await_rows(&table.rows);
    topic.grow_to(2);
    let moved: Vec<_> = table
        .put_all(0..5)
        .delete(6)
        .news()
        .into_iter()
        .map(|line| Line { partition: 1, ..line })
        .collect();
    topic.send_with(&Topic::client(&[]), &moved);
    product.await_rows(&table.rows);
    consumer.await_output("from 1 to 2 partitions");
    topic.await_committed(&product.item_group());
    product.redis.run::<()>(&["DEL", "shop:item:v1:6"]);
    product.start(&["replay", "item"]).finish();
    history.assert_only_forward(&product.redis, Product::PREFIX);
}

#[test]
fn retention_is_held_against_the_tombstones() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let mut product = Product::on(&topic.name, "");
    let history = History::record(&product.redis);
    let consumer = product.start(&["run"]);
    topic.send(&table.put(1).news());
    product.await_rows(&table.rows);
    topic.alter(&[("retention.ms", "8640000000")]);
    consumer.await_output("retention of");
    topic.send(&table.delete(1).news());
    product.await_rows(&table.rows);
    assert!(product.redis.run::<i64>(&["TTL", "shop:item:v1:1"]) > 100 * 86_400);

    let output = product.set("PROJECTIONS__ITEM__TOMBSTONE_TTL", "30d").until_end().fail();
    assert_mentions(&output, &["tombstone_ttl", "shorter than the replay window", "replay_window"]);
    history.assert_only_forward(&product.redis, Product::PREFIX);
}

#[test]
fn a_batch_that_the_brokers_disk_has_changed_stops_its_partition() {
    use std::os::unix::fs::FileExt as _;

    let (topic, mut table) = (Topic::new(1), Table::new(1));
    topic.send(&table.put_with(1, serde_json::json!({ "total": "1999" })).news());
    let broker = crate::support::service("KAFKA_CERTIFICATES");
    let path = format!("{broker}/data/{}-0/{:020}.log", topic.name, 0);
    let at = memchr::memmem::find(&std::fs::read(&path).unwrap(), br#""1999""#).unwrap();
    let log = std::fs::File::options().write(true).open(path).unwrap();
    log.write_all_at(b"9", at as u64 + 1).unwrap();

    let product = Product::on(&topic.name, "");
    assert_mentions(&product.until_end().fail(), &["is stopped", "CRC"]);
    assert!(product.rows().is_empty());
}
