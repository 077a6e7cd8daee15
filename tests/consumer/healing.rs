//! One Redis forgets, and the consumer brings it back with no operator.

use serde_json::json;

use crate::rig::{History, Line, Product, Proxy, Table, Topic, UNCHANGED, assert_mentions};
use crate::support::wait_for;

#[test]
fn a_flush_is_healed_whether_the_consumer_is_idle_down_or_busy() {
    let (topic, mut table) = (Topic::new(3), Table::new(3));
    let product = Product::on(&topic.name, "");
    let flush = || product.redis.run::<()>(&["FLUSHALL"]);
    let mut consumer = product.start(&["run"]);
    topic.send(&table.put_all(0..100).delete(7).news());
    topic.await_committed(&product.item_group());
    let history = History::record(&product.redis);
    flush();
    product.await_rows(&table.rows);
    consumer.await_output("Redis has forgotten");
    let writes = history.finish(&product.redis, Product::PREFIX);
    assert!(writes["7"].iter().all(Option::is_none), "a deleted row showed: {:?}", writes["7"]);

    topic.await_committed(&product.item_group());
    consumer.kill();
    flush();
    assert_mentions(
        &product.start(&["run", "--until-end", "--json"]).finish(),
        &[r#""rewinds":3"#],
    );
    assert_eq!(product.rows(), table.rows);

    let _consumer = product.start(&["run"]);
    for round in 0..4 {
        topic.send(&table.put_all(round * 500..round * 500 + 3000).news());
        flush();
    }
    product.await_rows(&table.rows);
}

#[test]
fn a_restart_from_an_old_snapshot_rereads_only_what_came_after_it() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let mut product = Product::on(&topic.name, "");
    let consumer = product.start(&["run"]);
    topic.send(&table.put_all(0..50).news());
    topic.await_committed(&product.item_group());
    product.redis.run::<()>(&["SAVE"]);
    topic.send(&table.put_all(40..60).delete(3).news());
    topic.await_committed(&product.item_group());
    product.redis.restart();
    product.await_rows(&table.rows);
    consumer.await_output("from offset 50 up to 72");

    topic.await_committed(&product.item_group());
    drop(consumer);
    product.redis.restart();
    assert_mentions(&product.until_end().finish(), &["22 records"]);
    assert_eq!(product.rows(), table.rows);
}

/// The write is confirmed, and lost before any checkpoint has covered it.
#[test]
fn nothing_is_merged_onto_a_value_that_redis_has_just_gone_back_to() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let mut product = Product::on(&topic.name, "");
    let mut consumer = product.start(&["run"]);
    for round in 0..3 {
        topic.send(&table.put_with(1, json!({ "body": format!("old {round}") })).news());
        topic.await_committed(&product.item_group());
        product.redis.run::<()>(&["SAVE"]);
        topic.send(&table.put_with(1, json!({ "body": format!("new {round}") })).news());
        product.await_rows(&table.rows);
        consumer.signal("STOP");
        match round {
            0 => product.redis.restart(),
            // These keep the connection, and the server's identity.
            _ => product.redis.run(&["FLUSHALL"]),
        }
        topic.send(&table.put_with(1, json!({ "body": UNCHANGED })).news());
        consumer.signal("CONT");
        product.await_rows(&table.rows);
    }
    assert!(!consumer.output().contains("is bad"), "{}", consumer.output());
}

#[test]
fn a_write_whose_reply_is_lost_and_a_silent_connection_are_waited_out() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let mut product = Product::on(&topic.name, "");
    let proxy = Proxy::to(product.redis.address());
    product.set("REDIS__URL", format!("redis://127.0.0.1:{}", proxy.port));
    let history = History::record(&product.redis);
    let consumer = product.set("REDIS__TIMEOUT", "1s").start(&["run"]);
    for fault in [Proxy::drop_replies, Proxy::silence] {
        topic.send(&table.put_all(0..10).news());
        topic.await_committed(&product.item_group());
        let (before, failures) =
            (topic.committed(&product.item_group()), timeouts(&consumer.output()));
        fault(&proxy);
        topic.send(&table.put_all(0..10).delete(2).news());
        wait_for("a timeout", || timeouts(&consumer.output()) > failures);
        assert_eq!(topic.committed(&product.item_group()), before);
        proxy.mend();
        topic.await_committed(&product.item_group());
        assert_eq!(product.rows(), table.rows);
    }
    history.assert_only_forward(&product.redis, Product::PREFIX);
}

fn timeouts(output: &str) -> usize {
    output.matches("timed out").count()
}

#[test]
fn what_the_topic_cannot_bring_back_is_reported_until_it_is_mended() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let product = Product::on(&topic.name, "");
    topic.send(&table.put_with(0, json!({ "body": "large" })).put_all(1..10).news());
    product.until_end().finish();
    topic.expire_before(0, 5);
    product.redis.run::<()>(&["FLUSHALL"]);

    topic.send(&table.put_with(0, json!({ "body": UNCHANGED })).put(10).news());
    for _ in 0..2 {
        let output = product.until_end().fail();
        assert_mentions(&output, &["item is incomplete", "execute-snapshot", "ifnewer prune item"]);
        assert!(product.rows().keys().eq(["10", "5", "6", "7", "8", "9"]));
    }

    let consumer = product.start(&["run"]);
    consumer.await_output("--before");
    let output = consumer.output();
    let since = output.split("--before ").nth(1).unwrap().lines().next().unwrap();
    table.clock_ms = crate::rig::now_ms();
    topic.send(&table.snapshot().news());
    product.start(&["prune", "item", "--before", since, "--yes"]).finish();
    consumer.await_output("item is complete again");
    assert_eq!(product.rows(), table.rows);
    drop(consumer);
    assert!(!product.until_end().finish().contains("incomplete"));
}

#[test]
fn a_compacted_base_holds_its_key_and_stops_nothing() {
    let (topic, mut table) = (crate::logs::compacted("3600000"), Table::new(1));
    let product = Product::on(&topic.name, "");
    table.put_with(1, json!({ "body": "large" })).put_with(1, json!({ "body": UNCHANGED }));
    topic.send(&table.news());
    product.until_end().finish();
    crate::logs::roll_until(&topic, &mut table, || !topic.offsets().contains(&0));
    product.redis.run::<()>(&["FLUSHALL"]);
    assert_mentions(&product.until_end().fail(), &["1 key is held"]);
    table.rows.remove("1");
    assert_eq!(product.rows(), table.rows);
}

#[test]
fn skips_prunes_and_truncates_outlive_a_flush() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let product = Product::on(&topic.name, "");
    let mut consumer = product.start(&["run"]);
    topic.send(&table.put_all(0..3).truncate().put(3).news());
    topic.send(&[Line { ts: table.clock_ms, ..Line::new(r#"{"id":9}"#, "no JSON") }]);
    topic.send(&table.put_all(4..6).news());
    consumer.await_output("offset 5 is bad");
    product.start(&["skip", "item", "--partition", "0", "--offset", "5", "--yes"]).finish();
    topic.await_committed(&product.item_group());
    product.start(&["prune", "item", "--before", &table.clock_ms.to_string(), "--yes"]).finish();
    table.rows.retain(|id, _| id == "5");
    assert_eq!(product.rows(), table.rows);
    consumer.signal("TERM");
    consumer.finish();

    product.redis.run::<()>(&["FLUSHALL"]);
    product.until_end().finish();
    assert_eq!(product.rows(), table.rows);
}

#[test]
fn patches_are_rebuilt_and_are_not_applied_to_a_state_that_is_gone() {
    let topic = Topic::new(1);
    let product = Product::with(&format!(
        "[projections.item]\ntopics = ['{}']\nconnector = 'events'\nnamespace = 'shop'\nversion = 'seq'\npatch = true",
        topic.name
    ));
    let events = [json!({ "seq": 1, "a": 1 }), json!({ "seq": 2, "b": 2 })];
    topic.send(&events.map(|event| Line::new("k", event)));
    product.until_end().finish();
    product.redis.run::<()>(&["FLUSHALL"]);
    topic.send(&[Line::new("k", json!({ "seq": 3, "c": 3 }))]);
    product.until_end().finish();
    assert_eq!(product.rows()["k"], json!({ "seq": 3, "a": 1, "b": 2, "c": 3 }));

    topic.expire_before(0, 1);
    product.redis.run::<()>(&["FLUSHALL"]);
    assert_mentions(&product.until_end().fail(), &["folded from events which have expired"]);
    assert!(product.rows().is_empty(), "a part passed for the whole: {:?}", product.rows());
}

#[test]
fn a_cache_that_is_emptied_is_left_to_its_loader() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let product = Product::on(&topic.name, "kind = 'cache'");
    product.redis.run::<()>(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru"]);
    topic.send(&table.put_all(0..5).news());
    product.until_end().finish();
    product.redis.run::<()>(&["FLUSHALL"]);
    topic.send(&table.put(5).news());
    product.until_end().finish();
    assert!(product.rows().keys().eq(["5"]));
}
