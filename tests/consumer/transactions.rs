//! A transactional producer on a compacted topic.

use rdkafka::producer::{BaseProducer, Producer};
use serde_json::json;

use crate::logs::{compacted, roll_until};
use crate::rig::{Line, Product, TIMEOUT, Table, Topic, UNCHANGED};
use crate::support::unique;

fn transactional() -> BaseProducer {
    let producer: BaseProducer = Topic::client(&[("transactional.id", &unique("transaction"))]);
    producer.init_transactions(TIMEOUT).unwrap();
    producer
}

fn begin(producer: &BaseProducer, topic: &Topic, lines: &[Line]) {
    producer.begin_transaction().unwrap();
    topic.send_with(producer, lines);
}

fn commit(producer: &BaseProducer, topic: &Topic, lines: &[Line]) {
    begin(producer, topic, lines);
    producer.commit_transaction(TIMEOUT).unwrap();
}

#[test]
fn markers_and_aborted_records_are_not_taken_for_compaction() {
    // The only segment stays active, so nothing is compacted. Any real gap would count as a loss.
    let settings = [("cleanup.policy", "compact"), ("delete.retention.ms", "1")];
    let (topic, mut table) = (Topic::named(&unique("items"), 1, &settings), Table::new(1));
    let product = Product::on(&topic.name, "");
    let (first, second) = (transactional(), transactional());
    let aborted = Table::new(1).put_all(50..53).news();
    commit(&first, &topic, &table.put_with(1, json!({ "body": "large" })).news());
    product.until_end().finish();

    for id in 2..5 {
        commit(&first, &topic, &table.put(id).news());
        // Aborted records with no marker among them, and then two markers together.
        begin(&second, &topic, &aborted);
        begin(&first, &topic, &table.put_with(1, json!({ "body": UNCHANGED })).news());
        second.abort_transaction(TIMEOUT).unwrap();
        first.commit_transaction(TIMEOUT).unwrap();
    }
    topic.send(&table.put_with(1, json!({ "body": UNCHANGED })).news());
    begin(&second, &topic, &aborted);
    second.abort_transaction(TIMEOUT).unwrap();
    let consumer = product.start(&["run"]);
    product.await_rows(&table.rows);
    topic.await_committed(&product.item_group());
    assert!(!consumer.output().contains("compacted"), "{}", consumer.output());
    product.start(&["status"]).finish();

    product.redis.run::<()>(&["DEL", "shop:item:v1:1"]);
    product.start(&["replay", "item"]).finish();
    assert_eq!(product.rows(), table.rows);
}

#[test]
fn compaction_between_markers_is_noticed() {
    let (topic, mut table) = (compacted("3600000"), Table::new(1));
    let product = Product::on(&topic.name, "");
    let producer = transactional();
    commit(&producer, &topic, &table.put_with(1, json!({ "body": "old" })).news());
    topic.send(&table.put(2).news());
    product.until_end().finish();
    commit(&producer, &topic, &table.put(3).news());
    // The record is followed by its marker, which outlives it.
    commit(&producer, &topic, &table.put_with(1, json!({ "body": "new" })).news());
    commit(&producer, &topic, &table.put_with(1, json!({ "body": UNCHANGED })).news());
    let has_new = || topic.read().iter().any(|line| line.value()["after"]["body"] == "new");
    roll_until(&topic, &mut table, || !has_new());
    product.until_end().fail();
    assert_eq!(product.rows()["1"]["rev"], 1);
}
