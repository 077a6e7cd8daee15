//! A Redis that may evict keys.

use crate::rig::{Product, Redis, Table, Topic, assert_mentions};
use crate::support::{Shards, wait_for};

fn without_config(policy: &str) -> Redis {
    Redis::start_with(&["--maxmemory-policy", policy, "--rename-command", "CONFIG", ""])
}

#[test]
fn a_store_refuses_a_redis_that_may_evict_its_rows() {
    let (mut product, mut table) = (Product::on("items", ""), Table::new(1));
    product.redis = without_config("allkeys-lru");
    assert_mentions(&product.run_file(&table.put(1).log).fail(), &["allkeys-lru", "noeviction"]);
    assert!(product.rows().is_empty());

    product.redis = without_config("volatile-lru");
    product.run_file(&table.log).finish();
    assert_eq!(product.rows(), table.rows);
    product.set("PROJECTIONS__ITEM__TTL", "1h");
    assert_mentions(&product.run_file(&table.log).finish(), &["may evict rows"]);
    product.set("PROJECTIONS__ITEM__LAYOUT", "hash");
    assert_mentions(&product.run_file(&table.log).fail(), &["a row or its version"]);
}

#[test]
fn every_primary_is_checked_and_so_is_a_change_of_policy() {
    let (topic, redis) = (Topic::new(1), Shards::start(2));
    let mut product = Product::on(&topic.name, "");
    let consumer = product.set("REDIS__URL", redis.url()).start(&["run"]);
    consumer.await_output("consuming");
    redis.nodes[1].run::<()>(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lfu"]);
    for output in [consumer.fail(), product.until_end().fail()] {
        assert_mentions(&output, &[&redis.nodes[1].address(), "allkeys-lfu"]);
    }
}

#[test]
fn evicted_tombstones_are_laid_down_again() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let product = Product::on(&topic.name, "");
    let (redis, key) = (&product.redis, "shop:item:v1:1");
    redis.run::<()>(&["CONFIG", "SET", "maxmemory-policy", "volatile-ttl"]);
    let consumer = product.start(&["run"]);
    topic.send(&table.put_all(0..3).news());
    product.await_rows(&table.rows);
    let old_row: String = redis.run(&["GET", key]);
    topic.send(&table.delete(1).news());
    topic.await_committed(&product.item_group());

    let evict = |key: &str, late_write: Option<&str>| {
        redis.run::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
        wait_for("the eviction", || !redis.run::<bool>(&["EXISTS", key]));
        // What a stalled consumer's late write would leave, as soon as there is room.
        let mut late = redis::pipe();
        late.cmd("CONFIG").arg(&["SET", "maxmemory", "0"]);
        if let Some(row) = late_write {
            late.set(key, row);
        }
        late.exec(&mut redis.connect().unwrap()).unwrap();
        wait_for("the tombstone", || redis.run::<i64>(&["TTL", key]) > 0);
    };
    evict(key, Some(&old_row));
    consumer.await_output("has been written again");

    // Later repairs need no topic, for a tombstone from before the first one or after it.
    topic.send(&table.delete(2).news());
    topic.await_committed(&product.item_group());
    evict(key, Some(&old_row));
    evict("shop:item:v1:2", None);
    assert_eq!(product.rows(), table.rows);
    assert_eq!(consumer.output().matches("reading the topic again").count(), 1);
}

#[test]
fn evictions_that_cannot_be_repaired_end_the_live_state() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let product = Product::on(&topic.name, "");
    let redis = &product.redis;
    redis.run::<()>(&["CONFIG", "SET", "maxmemory-policy", "volatile-ttl"]);
    let _consumer = product.start(&["run"]);
    topic.send(&table.put_all(0..3).delete(1).news());
    topic.await_committed(&product.item_group());
    let await_status = |words: &str| {
        wait_for(words, || {
            let mut status = product.start(&["status"]);
            status.await_end();
            status.output().contains(words)
        });
    };
    redis.run::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    await_status("evicted keys that are not yet restored");
    redis.run::<()>(&["CONFIG", "SET", "maxmemory", "0"]);
    await_status(" live ");
    assert!(redis.run::<i64>(&["TTL", "shop:item:v1:1"]) > 0);
}
