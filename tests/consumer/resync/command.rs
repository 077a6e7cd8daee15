//! `ifnewer resync`.

use serde_json::{Value, json};

use super::{Source, UNCHANGED};
use crate::rig::{Product, assert_mentions};

#[test]
fn it_reports_the_rows_that_differed_and_its_deletes_outlive_a_flush() {
    let mut source = Source::new();
    let product = source.product("");
    source.table.put_all(0..6);
    source.send_news();
    assert_mentions(&product.start(&["resync", "item"]).fail(), &["no consumer is running"]);
    let _consumer = product.start(&["run"]);
    product.await_rows(&source.table.rows);

    // Kafka hears nothing of these changes.
    source.table.put(1).put(6).delete(2).news();
    let resync = product.start(&["resync", "item", "--json"]);
    let signal = source.next_signal();
    source.table.put(3).delete(4);
    source.send_news();
    source.answer(&signal);
    let output = resync.finish();
    let report: Value = serde_json::from_str(output.lines().last().unwrap()).unwrap();
    let keys = json!({
        "shop:item:v1:1": "changed", "shop:item:v1:2": "removed", "shop:item:v1:6": "added",
    });
    let expected = json!({
        "whole_table": true, "rows": 5, "added": 1, "changed": 1, "removed": 1, "keys": keys,
        "held": 0, "incomplete": false,
    });
    assert_eq!(report, expected);
    assert_eq!(product.rows(), source.table.rows);

    let group = product.item_group();
    source.table.put(0);
    source.send_news();
    source.topic.await_committed(&group);
    product.redis.run::<()>(&["FLUSHALL"]);
    source.table.put(7);
    source.send_news();
    product.await_rows(&source.table.rows);
}

#[test]
fn a_named_row_is_removed_only_by_a_resync_of_the_whole_table() {
    let mut source = Source::new();
    let product = source.product("");
    source.table.put_all(0..4);
    source.send_news();
    let _consumer = product.start(&["run"]);
    product.await_rows(&source.table.rows);

    source.table.put(1).news();
    let resync = product.start(&["resync", "item", "1", "9", "1"]);
    source.serve(Some(&[1, 9]));
    assert_mentions(&resync.finish(), &["changed shop:item:v1:1", "1 rows found"]);

    source.table.delete(2).news();
    let resync = product.start(&["resync", "item", "2"]);
    source.serve(Some(&[2]));
    source.serve(None);
    assert_mentions(&resync.finish(), &["removed shop:item:v1:2", "3 rows in the table"]);
    assert_eq!(product.rows(), source.table.rows);
}

#[test]
fn one_signal_at_a_time_is_sent_even_after_its_sender_was_killed() {
    let mut source = Source::new();
    let product = source.product("");
    source.table.put_all(0..4);
    source.send_news();
    let _consumer = product.start(&["run"]);
    product.await_rows(&source.table.rows);

    let mut first = product.start(&["resync", "item"]);
    let unfinished = source.next_signal();
    let second = product.start(&["resync", "item", "3"]);
    second.await_output("queued");
    first.kill();
    // It has the lock once it reads the rows, and then waits for the connector.
    second.await_output("reading");
    crate::support::wait_for("its second wait", || second.output().matches("queued").count() > 1);
    assert_eq!(source.signal_count(), 1);
    source.answer(&unfinished);
    source.serve(Some(&[3]));
    second.finish();
}

#[test]
fn without_the_section_the_messages_give_the_signal() {
    let mut source = Source::new();
    let product = Product::on(&source.topic.name, "");
    source.table.put_with(0, json!({ "body": "large" })).put_all(1..4);
    source.send_news();
    product.until_end().finish();
    let signal = r#"{"id":"resync","type":"execute-snapshot","data":{"#;
    let whole = format!(r#"{signal}"data-collections":["public.items"],"type":"incremental"}}}}"#);
    let key = format!("key:   {}", source.name);
    assert_mentions(&product.start(&["resync", "item"]).fail(), &[&key, &whole]);
    let output = product.start(&["resync", "item", "1", "2"]).fail();
    assert_mentions(&output, &[&key, signal, r#""filter":"\"id\" IN ('1','2')""#]);

    source.table.put_with(9, json!({ "body": UNCHANGED }));
    source.send_news();
    let advice = format!("with the key {} and the value {whole}", source.name);
    assert_mentions(&product.until_end().fail(), &["degraded", &advice]);
    assert_mentions(&product.start(&["status"]).fail(), &["1 key is held", &advice]);

    source.topic.expire_before(0, 1);
    product.redis.run::<()>(&["FLUSHALL"]);
    let consumer = product.start(&["run"]);
    consumer.await_output(&format!("{advice}, and when that has ended run: ifnewer prune"));
}
