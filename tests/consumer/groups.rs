//! Offsets, rebalances, transactions and codecs.

use rdkafka::producer::{BaseProducer, Producer};
use serde_json::json;

use crate::rig::{History, Line, Product, TIMEOUT, Table, Topic, assert_mentions};
use crate::support::{unique, wait_for};

#[test]
fn every_compression_codec_is_read() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    for (id, codec) in (0..).step_by(50).zip(["none", "gzip", "snappy", "lz4", "zstd"]) {
        topic.send_with(
            &Topic::client(&[("compression.codec", codec)]),
            &table.put_all(id..id + 50).news(),
        );
    }
    let product = Product::on(&topic.name, "");
    product.until_end().finish();
    assert_eq!(product.rows(), table.rows);
}

#[test]
fn aborted_transactions_never_show_and_markers_are_passed() {
    let (topic, mut table) = (Topic::new(2), Table::new(2));
    let producer: BaseProducer = Topic::client(&[("transactional.id", &unique("transaction"))]);
    producer.init_transactions(TIMEOUT).unwrap();
    producer.begin_transaction().unwrap();
    topic.send_with(&producer, &table.put_all(0..4).news());
    producer.commit_transaction(TIMEOUT).unwrap();
    let committed = table.rows.clone();
    producer.begin_transaction().unwrap();
    topic.send_with(&producer, &table.put_all(2..6).news());
    producer.abort_transaction(TIMEOUT).unwrap();
    wait_for("the markers", || topic.watermarks() == [(0, 6), (0, 6)]);

    let product = Product::on(&topic.name, "");
    product.until_end().finish();
    assert_eq!(product.rows(), committed);
    assert_eq!(topic.committed(&product.item_group()), [6, 6]);
}

#[test]
fn until_end_stops_before_an_open_transaction_and_a_consumer_awaits_its_outcome() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let producer: BaseProducer = Topic::client(&[("transactional.id", &unique("transaction"))]);
    producer.init_transactions(TIMEOUT).unwrap();
    let (product, mut aborted) = (Product::on(&topic.name, ""), Table::new(1));
    let history = History::record(&product.redis);
    topic.send(&table.put(1).news());
    let before = table.rows.clone();
    producer.begin_transaction().unwrap();
    topic.send_with(&producer, &aborted.put_all(10..13).news());
    // It is in no transaction, but behind one.
    topic.send(&table.put(2).news());
    product.until_end().finish();
    assert_eq!((product.rows(), topic.committed(&product.item_group())), (before, vec![1]));

    let _consumer = product.start(&["run"]);
    producer.abort_transaction(TIMEOUT).unwrap();
    producer.begin_transaction().unwrap();
    topic.send_with(&producer, &table.put(3).delete(1).news());
    producer.commit_transaction(TIMEOUT).unwrap();
    product.await_rows(&table.rows);

    producer.begin_transaction().unwrap();
    topic.send_with(&producer, &aborted.put_all(10..13).news());
    for command in ["replay", "verify"] {
        product.start(&[command, "item"]).finish();
    }
    producer.abort_transaction(TIMEOUT).unwrap();
    wait_for("the last marker", || topic.committed(&product.item_group()) == [14]);
    assert_eq!(product.rows(), table.rows);
    history.assert_only_forward(&product.redis, Product::PREFIX);
}

#[test]
fn sigterm_drains_and_commits() {
    let (topic, mut table) = (Topic::new(3), Table::new(3));
    let product = Product::on(&topic.name, "");
    let mut consumer = product.start(&["run"]);
    topic.send(&table.put_all(0..300).news());
    product.await_rows(&table.rows);
    consumer.signal("TERM");
    consumer.finish();
    assert_eq!(topic.committed(&product.item_group()), [100, 100, 100]);
    assert_mentions(&product.until_end().finish(), &["0 records"]);
}

#[test]
fn the_null_after_a_repeated_delete_is_skipped_across_a_restart() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let lines = table.put(1).delete(1).put(1).news();
    let product = Product::on(&topic.name, "");
    for part in [&lines[..], &lines[1..2], &lines[2..3]] {
        topic.send(part);
        product.until_end().finish();
        assert_eq!(product.rows(), table.rows);
    }
    topic.send(&[table.put(2).news(), lines[2..3].to_vec()].concat());
    product.until_end().finish();
    assert_eq!(product.rows().into_keys().collect::<Vec<_>>(), ["2"], "a null by itself deletes");
}

#[test]
fn members_come_and_go_under_load() {
    let (topic, mut table) = (Topic::new(8), Table::new(8));
    let product = Product::on(&topic.name, "");
    let (history, group) = (History::record(&product.redis), product.item_group());
    let mut churn_until = |members| {
        wait_for("the group to settle", || {
            topic.send(&table.put_all(0..40).delete(7).delete(8).news());
            topic.members(&group) == members
        });
    };
    let mut first = product.start(&["run"]);
    churn_until(1);
    let (mut second, mut third) = (product.start(&["run"]), product.start(&["run"]));
    churn_until(3);
    first.signal("STOP");
    churn_until(2);
    first.signal("CONT");
    churn_until(3);
    second.kill();
    third.signal("TERM");
    churn_until(1);
    product.await_rows(&table.rows);
    topic.await_committed(&group);
    history.assert_only_forward(&product.redis, Product::PREFIX);
}

#[test]
fn a_deep_backlog_does_not_keep_another_partition_waiting() {
    let (topic, mut table) = (Topic::new(4), Table::new(4));
    let (product, padding) = (Product::on(&topic.name, ""), json!({ "text": "x".repeat(50_000) }));
    topic.send(
        &(0..4000)
            .filter(|id| id % 4 < 3)
            .fold(&mut table, |table, id| table.put_with(id, padding.clone()))
            .news(),
    );
    let _consumer = product.start(&["run"]);
    // Redis takes writes only between these pauses, so that the backlog lasts.
    let slowly_until = |is_done: &dyn Fn() -> bool| {
        wait_for("the consumer", || {
            product.redis.run::<()>(&["EVAL", "return 0", "0"]);
            product.redis.run::<()>(&["CLIENT", "PAUSE", "400", "WRITE"]);
            is_done()
        });
    };
    let written = || product.redis.run::<usize>(&["DBSIZE"]);
    slowly_until(&|| written() > 100);
    topic.send(&table.put_with(3, padding.clone()).news());
    slowly_until(&|| product.redis.run(&["EXISTS", "shop:item:v1:3"]));
    assert!(written() < 1500, "it waited for the backlog");
}

#[test]
fn until_end_waits_for_partitions_that_another_member_holds() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let product = Product::on(&topic.name, "");
    let _live = product.start(&["run"]);
    wait_for("the first member", || topic.members(&product.item_group()) == 1);
    topic.send(&table.put_all(0..500).news());
    product.until_end().finish();
    assert_eq!(product.rows(), table.rows);
}

#[test]
fn a_bad_record_stops_its_partition_alone() {
    let (topic, mut table) = (Topic::new(2), Table::new(2));
    topic.send(&table.put_all(0..2).news());
    topic.send(&[Line::new(json!({ "id": 2 }), r#"{"before":null,"after":{"secret":"#)]);
    topic.send(&table.put_all(2..4).news());
    let product = Product::on(&topic.name, "");
    for _ in 0..2 {
        let output = product.until_end().fail();
        assert_mentions(&output, &[&topic.name, "partition 0", "offset 1", "not valid JSON"]);
        assert!(!output.contains("secret"));
        assert_eq!(product.rows().into_keys().collect::<Vec<_>>(), ["0", "1", "3"]);
        assert_eq!(topic.committed(&product.item_group()), [1, 2]);
    }
}

#[test]
fn a_first_start_on_an_expired_beginning_is_refused() {
    let (topic, mut table) = (Topic::new(2), Table::new(2));
    topic.send(&table.put_all(0..4).news());
    topic.expire_before(1, 1);
    let mut product = Product::on(&topic.name, "");
    assert_mentions(
        &product.start(&["run"]).fail(),
        &["partition 1", "execute-snapshot", "allow_partial_view"],
    );
    assert!(product.rows().is_empty());

    product.set("PROJECTIONS__ITEM__ALLOW_PARTIAL_VIEW", true).until_end().finish();
    assert_eq!(product.rows().into_keys().collect::<Vec<_>>(), ["0", "2", "3"]);
    product.environment.clear();
    product.until_end().finish();
}

#[test]
fn a_new_key_version_or_an_emptied_redis_is_filled_from_the_beginning() {
    let (topic, mut table) = (Topic::new(2), Table::new(2));
    let mut product = Product::on(&topic.name, "");
    let history = History::record(&product.redis);
    topic.send(&table.put_all(0..6).put(1).delete(2).news());
    product.until_end().finish();
    product.set("PROJECTIONS__ITEM__KEY_VERSION", "1,2").until_end().finish();
    assert_eq!(product.rows_at("shop:item:v2:"), table.rows);
    history.assert_only_forward(&product.redis, Product::PREFIX);

    product.redis.run::<()>(&["FLUSHALL"]);
    topic.expire_before(1, 1);
    assert_mentions(&product.until_end().fail(), &["partition 1", "incomplete"]);
    assert_eq!(product.rows(), table.rows);
    assert_mentions(&product.until_end().fail(), &[" 0 records"]);
}

#[test]
fn tombstones_outlive_the_topics_records() {
    const DAY: i64 = 86_400;
    let limited = [("retention.ms", "864000000"), ("segment.ms", "172800000")];
    for (settings, days) in
        [(&limited[..], 13), (&[("retention.ms", "-1")], 7), (&[("cleanup.policy", "compact")], 7)]
    {
        let topic = Topic::named(&unique("items"), 1, settings);
        topic.send(&Table::new(1).put(1).delete(1).news());
        let product = Product::on(&topic.name, "");
        product.until_end().finish();
        let ttl: i64 = product.redis.run(&["TTL", "shop:item:v1:1"]);
        assert!((days * DAY - 600..=days * DAY).contains(&ttl), "{settings:?}: {ttl}");
    }
}

#[test]
fn projections_share_a_topic_and_a_list_writes_both_key_versions() {
    let (topic, mut table) = (Topic::new(2), Table::new(2));
    topic.send(&table.put_all(0..5).delete(3).news());
    let other = format!(
        "[projections.copy]\ntopics = '{}'\nconnector = 'debezium'\nnamespace = 'crm'",
        topic.name
    );
    let product = Product::on(&topic.name, &format!("key_version = [1, 2]\n{other}"));
    product.until_end().finish();
    for prefix in ["shop:item:v1:", "shop:item:v2:", "crm:copy:v1:"] {
        assert_eq!(product.rows_at(prefix), table.rows, "{prefix}");
    }
}
