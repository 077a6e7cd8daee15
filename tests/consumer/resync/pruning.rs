//! `prune` compares no clocks, and ends the alert only when it has removed every row.

use super::Source;
use crate::rig::{Product, advised_command, assert_mentions};

/// Leaves Redis incomplete, with the rows from 0 to 100 of which the table has only the first 50.
/// Returns the `prune` that the log dictates.
fn lose_deletes(source: &mut Source, product: &Product) -> Vec<String> {
    source.table.put_all(0..100);
    source.send_news();
    product.until_end().finish();
    source.topic.expire_before(0, 1);
    product.redis.run::<()>(&["FLUSHALL"]);
    source.table.rows.retain(|id, _| id.parse::<i32>().unwrap() < 50);
    let mut consumer = product.until_end();
    consumer.await_end();
    let output = consumer.output();
    let dictated = output.lines().find(|line| line.contains("--before")).unwrap();
    advised_command(dictated, "prune").into_iter().chain(["--yes"]).map(String::from).collect()
}

fn send_snapshot(source: &mut Source, product: &Product) {
    (0..50).fold(&mut source.table, |table, id| table.resend(id));
    source.send_news();
    product.until_end().await_end();
}

#[test]
fn the_dictated_prune_is_right_although_the_connectors_clock_is_behind() {
    let mut source = Source::new();
    let product = Product::on(&source.topic.name, "");
    let prune = lose_deletes(&mut source, &product);
    // The table's clock is ten minutes behind.
    send_snapshot(&mut source, &product);
    let prune: Vec<_> = prune.iter().map(String::as_str).collect();
    assert_mentions(&product.start(&prune).finish(), &["removed 50 rows"]);
    source.table.put(500);
    source.send_news();
    assert!(!product.until_end().finish().contains("incomplete"));
    assert_eq!(product.rows(), source.table.rows);
}

#[test]
fn a_time_inside_or_after_the_snapshot_is_refused() {
    let mut source = Source::new();
    let product = Product::on(&source.topic.name, "");
    source.table.put_all(0..51);
    source.send_news();
    send_snapshot(&mut source, &product);
    let began = source.table.clock_ms + 1;
    send_snapshot(&mut source, &product);
    source.table.rows.remove("50");
    let prune =
        |time: i64| product.start(&["prune", "item", "--yes", "--before", &time.to_string()]);
    for late in [began + 20, began + 120_000] {
        assert_mentions(&prune(late).fail(), &["seems to have begun before", "--force"]);
    }
    assert_mentions(&prune(began).finish(), &["removed 1 rows"]);
    assert_eq!(product.rows(), source.table.rows);
}

#[test]
fn a_killed_prune_leaves_the_alert_on_and_a_consumer_finishes_it() {
    let mut source = Source::new();
    let product = Product::on(&source.topic.name, "");
    let prune = lose_deletes(&mut source, &product);
    send_snapshot(&mut source, &product);
    // These keys make the sweep last.
    let fill = "for n = 1, 200000 do redis.call('SET', 'other:' .. n, 1) end";
    product.redis.run::<()>(&["EVAL", fill, "0"]);
    let mut pruning = product.start(&prune.iter().map(String::as_str).collect::<Vec<_>>());
    while !product.redis.run::<bool>(&["EXISTS", "ifnewer:cut:shop:item:v1"]) {
        assert!(pruning.status().is_none_or(|status| status.success()));
    }
    drop(pruning);

    if product.rows() != source.table.rows {
        assert_mentions(&product.start(&["status"]).fail(), &["Redis has lost rows"]);
    }
    product.until_end().finish();
    assert_eq!(product.rows(), source.table.rows);
    assert!(!product.start(&["status"]).fail().contains("Redis has lost rows"));
}
