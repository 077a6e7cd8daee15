//! Sentinel and Cluster, on each flavour of Redis: failovers that lose writes, and slots that move.

use std::collections::BTreeMap;

use crate::rig::{History, Product, Rows, Table, Topic, assert_mentions};
use crate::support::{Flavour, Redis, Sentinels, Shards, eventually, wait_for};

pub fn await_rows(strings: impl Fn(&str) -> BTreeMap<String, String>, expected: &Rows) {
    eventually(|| {
        let rows = Product::rows_of(strings(&format!("{}*", Product::PREFIX)), Product::PREFIX);
        (rows == *expected).then_some(()).ok_or(format!(
            "{} rows, not the {}",
            rows.len(),
            expected.len()
        ))
    });
}

pub fn on_every_flavour(test: fn(Flavour)) {
    std::thread::scope(|scope| {
        Flavour::ALL.map(|flavour| scope.spawn(move || test(flavour))).map(drop)
    });
}

#[test]
fn a_lossy_sentinel_failover_is_healed() {
    on_every_flavour(|flavour| {
        let (topic, mut table) = (Topic::new(2), Table::new(2));
        let (mut product, mut redis) =
            (Product::on(&topic.name, ""), Sentinels::start_as(flavour, 3, &[]));
        let others: Vec<_> = redis.sentinels[1..].iter().map(Redis::address).collect();
        product.set("REDIS__URL", redis.url());
        assert_mentions(&product.until_end().fail(), &["it is a Sentinel", "sentinel.primary"]);
        product.set("REDIS__SENTINEL__PRIMARY", "misspelt");
        assert_mentions(&product.until_end().fail(), &[r#"monitors no "misspelt""#]);
        product.set("REDIS__SENTINEL__PRIMARY", Sentinels::NAME);
        let consumer = product.set("REDIS__SENTINEL__NODES", others.join(",")).start(&["run"]);

        topic.send(&table.put_all(0..50).news());
        topic.await_committed(&product.item_group());
        redis.hold_back();
        topic.send(&table.put_all(40..60).delete(1).news());
        topic.await_committed(&product.item_group());
        redis.sentinels[0].stop();
        let heir = redis.promote_replica();
        await_rows(|pattern| redis.nodes[heir].strings(pattern), &table.rows);
        consumer.await_output("from offset 25 up to");
    });
}

#[test]
fn a_lost_shard_is_healed_and_leaves_the_others_alone() {
    on_every_flavour(|flavour| {
        let (topic, mut table) = (Topic::new(2), Table::new(2));
        let (mut product, mut redis) =
            (Product::on(&topic.name, ""), Shards::start_as(flavour, 2, true, &[]));
        let history = History::record(&redis.nodes[1]);
        let consumer = product.set("REDIS__URL", redis.url()).start(&["run"]);
        topic.send(&table.put_all(0..100).put_all(0..100).news());
        topic.await_committed(&product.item_group());
        redis.hold_back(0);
        topic.send(&(0..20).fold(table.put_all(50..150), Table::delete).news());
        topic.await_committed(&product.item_group());
        let heir = redis.promote_replica_of(0);
        await_rows(|pattern| redis.strings(pattern), &table.rows);
        consumer.await_output("from offset 100 up to");

        // As if they had expired.
        for id in 0..20 {
            let _ = redis.nodes[1].try_run::<()>(&["DEL", &format!("{}{id}", Product::PREFIX)]);
        }
        topic.await_committed(&product.item_group());
        redis.nodes[heir].run::<()>(&["FLUSHALL"]);
        await_rows(|pattern| redis.strings(pattern), &table.rows);
        history.assert_only_forward(&redis.nodes[1], Product::PREFIX);
    });
}

#[test]
fn resharding_rereads_nothing_even_when_the_checkpoints_own_slot_moves() {
    let (topic, mut table) = (Topic::new(2), Table::new(2));
    let (mut product, mut redis) = (Product::on(&topic.name, ""), Shards::start(2));
    let mut consumer = product.set("REDIS__URL", redis.url()).start(&["run"]);
    topic.send(&table.put_all(0..200).news());
    topic.await_committed(&product.item_group());
    let added = redis.add_primary();
    let checkpoints = |node: &Redis| node.run::<Vec<String>>(&["KEYS", "ifnewer:checkpoint:*"]);
    let rows = (0..6).map(|id| format!("{}{id}", Product::PREFIX));
    for key in rows.chain(redis.nodes[..2].iter().flat_map(checkpoints)) {
        let slot = redis.slot_of(&key);
        let from = redis.begin_move(slot, added);
        topic.send(&table.put_all(0..10).news());
        while redis.move_keys(slot, from, added, 100) > 0 {}
        topic.send(&table.put_all(0..10).news());
        redis.finish_move(slot, added);
    }
    topic.await_committed(&product.item_group());
    consumer.signal("TERM");
    let output = consumer.finish();
    assert!(!output.contains("forgotten"), "{output}");

    redis.move_slot(redis.slot_of("shop:item:v1:100"), added);
    assert_mentions(&product.until_end().finish(), &[" 0 records"]);
    await_rows(|pattern| redis.strings(pattern), &table.rows);
}

#[test]
fn a_hash_is_changed_while_its_slot_is_moving() {
    let (mut table, redis) = (Table::new(1), Shards::start(2));
    let (mut product, key) = (Product::on("items", "layout = 'hash'"), "shop:item:v1:1");
    table.put_with(1, serde_json::json!({ "gone": "soon" }));
    product.set("REDIS__URL", redis.url()).run_file(&table.log).finish();
    let slot = redis.slot_of(key);
    let from = redis.begin_move(slot, 1 - redis.owner(slot));
    product.run_file(&table.put(1).log).finish();
    let fields: BTreeMap<String, u32> = redis.nodes[from].run(&["HGETALL", key]);
    assert_eq!(fields, [("id".into(), 1), ("rev".into(), 2)].into());
}

/// Every offset is intact here. Only the recorded slots show that something is missing.
#[test]
fn a_slot_that_moved_and_was_lost_in_a_failover_is_healed() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let (mut product, mut redis) =
        (Product::on(&topic.name, ""), Shards::start_as(Flavour::Debian, 2, true, &[]));
    topic.send(&table.put_all(0..50).news());
    product.set("REDIS__URL", redis.url()).until_end().finish();
    let slot = redis.slot_of("shop:item:v1:7");
    let to = 1 - redis.owner(slot);
    redis.hold_back(to);
    redis.move_slot(slot, to);
    redis.fail_over(to);
    assert!(!redis.strings("shop:*").contains_key("shop:item:v1:7"));
    product.until_end().finish();
    await_rows(|pattern| redis.strings(pattern), &table.rows);
}

#[test]
fn with_wait_replicas_nothing_is_committed_that_a_replica_lacks() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let (mut product, replica) = (Product::on(&topic.name, ""), Redis::start());
    replica.run::<()>(&["REPLICAOF", "127.0.0.1", &product.redis.port.to_string()]);
    let consumer = product.set("REDIS__WAIT_REPLICAS", 1).start(&["run"]);
    topic.send(&table.put(1).news());
    topic.await_committed(&product.item_group());
    assert_eq!(replica.strings("shop:*").len(), 1);

    replica.stop_replicating();
    let complaints = || consumer.output().matches("wait_replicas is 1").count();
    let before = complaints();
    topic.send(&table.put(2).news());
    wait_for("the complaint", || complaints() > before);
    assert_eq!(topic.committed(&product.item_group()), [1]);
    replica.resume_replicating();
    topic.await_committed(&product.item_group());
    assert_eq!(replica.strings("shop:*").len(), 2);
}
