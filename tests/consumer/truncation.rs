//! TRUNCATE and `prune`.

use crate::rig::{Capture, History, Line, Product, Table, Topic, assert_mentions};
use crate::support::wait_for;

#[test]
fn the_capture_is_right_after_every_record_and_replayed() {
    let (capture, product) = (Capture::load("postgres-truncate"), Product::on("items", ""));
    for end in 1..=capture.lines.len() {
        product.run_file(&capture.lines[..end]).finish();
        assert_eq!(product.rows().is_empty(), capture.lines[end - 1].key.is_none(), "after {end}");
    }
    product.run_file(&capture.lines).finish();
    assert_eq!(product.rows(), capture.expected);
}

#[test]
fn partitions_that_lag_or_lead_the_truncate_are_right() {
    let (topic, mut table) = (Topic::new(4), Table::new(4));
    let product = Product::on(&topic.name, "");
    let _consumers = [product.start(&["run"]), product.start(&["run"])];
    wait_for("two members", || topic.members(&product.item_group()) == 2);
    let history = History::record(&product.redis);
    let lines = table.put_all(0..3000).snapshot().put_all(0..100).truncate().put_all(50..60).news();
    for partition in [1, 0, 2, 3] {
        topic.send(
            &lines.iter().filter(|line| line.partition == partition).cloned().collect::<Vec<_>>(),
        );
        topic.await_committed(&product.item_group());
    }
    assert_eq!(product.rows(), table.rows);

    let truncate = lines.iter().find(|line| line.key.is_none()).unwrap();
    topic.send(&[Line { partition: 3, ts: truncate.ts + 500, ..truncate.clone() }]);
    topic.await_committed(&product.item_group());
    assert_eq!(product.rows(), table.rows, "a repeated TRUNCATE moves nothing");
    history.assert_only_forward(&product.redis, Product::PREFIX);
}

#[test]
fn a_sweep_that_was_cut_short_is_resumed() {
    let (product, mut table) = (Product::on("items", ""), Table::new(1));
    product.run_file(&table.put_all(0..10).log).finish();
    product.redis.run::<()>(&["ACL", "SETUSER", "default", "-scan"]);
    assert_mentions(&product.run_file(&table.truncate().log).fail(), &["NOPERM"]);
    product.redis.run::<()>(&["ACL", "SETUSER", "default", "+scan"]);
    product.run_file(&[table.log[0].clone(), table.log[10].clone()]).finish();
    assert!(product.rows().is_empty());
}

#[test]
fn the_log_names_the_prune_that_mends_a_gap() {
    let (capture, topic) = (Capture::load("postgres-resnapshot-gap-delete"), Topic::new(1));
    let mut product = Product::on(&topic.name, "");
    // The capture's own times may lie anywhere, and prune refuses the future.
    let shift = Table::new(1).clock_ms - capture.lines[0].ts;
    let lines: Vec<_> =
        capture.lines.iter().map(|line| Line { ts: line.ts + shift, ..line.clone() }).collect();
    topic.send(&lines[..11]);
    assert!(!product.until_end().finish().contains("prune"));
    topic.send(&lines[11..]);
    let output = product.until_end().finish();
    let command = output.split_once("run: ifnewer ").unwrap().1.lines().next().unwrap();
    let command: Vec<_> = command.split(' ').collect();

    assert_mentions(&product.start(&command).fail(), &["remove 1 rows", "--yes"]);
    assert!(product.rows().contains_key("5"));
    assert_mentions(
        &product.start(&[&command[..], &["--yes"]].concat()).finish(),
        &["removed 1 rows"],
    );
    assert_eq!(product.rows(), capture.expected);

    product.redis.run::<()>(&["DEL", "shop:item:v1:5"]);
    product.rerun();
    assert_eq!(
        product.rows(),
        capture.expected,
        "a replay revives nothing, even with the tombstone gone"
    );
}

#[test]
fn prune_waits_for_the_consumers() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let product = Product::on(&topic.name, "");
    topic.send(&table.put_all(0..3).news());
    product.until_end().finish();
    let before = (table.clock_ms + 1).to_string();
    table.rows.remove("1");
    topic.send(&table.snapshot().news());
    let prune = ["prune", "item", "--before", &before, "--yes"];
    assert_mentions(&product.start(&prune).fail(), &["2 records behind"]);
    assert_eq!(product.rows().len(), 3);
    product.until_end().finish();
    product.start(&prune).finish();
    assert_eq!(product.rows(), table.rows);
}
