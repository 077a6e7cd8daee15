//! The consumers resync what is held or incomplete by themselves.

use serde_json::json;

use super::{Source, UNCHANGED};
use crate::rig::assert_mentions;

/// Gives the table rows whose large values Kafka has never had, and sends an update of each.
fn update_unknown_rows(source: &mut Source, ids: std::ops::Range<i32>) {
    for id in ids.clone() {
        source.table.put_with(id, json!({ "body": "large" }));
    }
    source.table.news();
    for id in ids {
        source.table.put_with(id, json!({ "body": UNCHANGED }));
    }
    source.send_news();
}

#[test]
fn held_keys_are_requested_by_id_and_again_if_that_has_not_helped() {
    let mut source = Source::new();
    let product = source.product("");
    update_unknown_rows(&mut source, 1..4);
    source.table.delete(3).news();
    let consumer = product.until_end();

    // Row 1 changes during the scan, so Debezium sends that change in its place.
    let signal = source.next_signal();
    assert_eq!(signal.ids, Some(vec![1, 2, 3]));
    source.report_start(&signal);
    source.table.put_with(1, json!({ "body": UNCHANGED })).resend(2);
    source.send_news();
    source.report_end(&signal, "SUCCEEDED", 2);
    source.serve(Some(&[1]));
    consumer.finish();
    assert_eq!(product.rows(), source.table.rows);
    assert_eq!(source.signal_count(), 2);
}

#[test]
fn many_held_keys_give_one_request_for_the_whole_table() {
    let mut source = Source::new();
    let product = source.product("");
    update_unknown_rows(&mut source, 0..2500);
    let consumer = product.until_end();
    source.serve(None);
    consumer.finish();
    assert_eq!(product.rows(), source.table.rows);
    assert_eq!(source.signal_count(), 1);
}

#[test]
fn an_expired_topic_stays_incomplete_until_a_snapshot_has_succeeded() {
    let mut source = Source::new();
    let product = source.product("");
    source.table.put_all(0..4);
    source.send_news();
    for partition in 0..2 {
        source.topic.expire_before(partition, 2);
    }
    let consumer = product.until_end();
    source.fail("UNKNOWN_SCHEMA");

    let signal = source.next_signal();
    assert_mentions(&product.start(&["status"]).fail(), &["incomplete", "with a resync"]);
    source.answer(&signal);
    assert_mentions(&consumer.finish(), &["UNKNOWN_SCHEMA", "item is complete again"]);
    assert_eq!(product.rows(), source.table.rows);
}
