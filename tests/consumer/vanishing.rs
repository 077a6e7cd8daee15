//! Rows that something else removes from Redis are noticed, and restored.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::rig::{Product, Table, Topic, assert_mentions};
use crate::support::{eventually, wait_for};

const ALARM: &str = "have vanished from Redis";

fn keys(product: &Product) -> Vec<String> {
    product.redis.run(&["KEYS", "shop:*"])
}

/// Removes the rows' own keys, and leaves their siblings.
fn remove_all(product: &Product) {
    let keys = keys(product);
    let command: Vec<_> = ["DEL"].into_iter().chain(keys.iter().map(String::as_str)).collect();
    product.redis.run::<()>(&command);
}

fn sampled_keys(product: &Product) -> BTreeSet<String> {
    let entry: Option<String> = product.redis.run(&["GET", "ifnewer:sample:shop:item:v1"]);
    let entry: Value = entry.map_or(Value::Null, |entry| serde_json::from_str(&entry).unwrap());
    entry["value"]["rows"].as_object().into_iter().flat_map(|rows| rows.keys().cloned()).collect()
}

#[test]
fn in_every_layout_they_are_restored_under_writes_to_hot_keys() {
    let test = |layout: &str| {
        let (topic, mut table) = (Topic::new(2), Table::new(2));
        let product = Product::on(&topic.name, &format!("layout = '{layout}'"));
        topic.send(&table.put_all(0..300).news());
        let consumer = product.start(&["run"]);
        wait_for("the rows", || keys(&product).len() == 300);

        remove_all(&product);

        wait_for("the alarm", || {
            topic.send(&table.put_all(0..5).news());
            consumer.output().contains(ALARM)
        });
        wait_for("the rows", || keys(&product).len() == 300);
    };
    std::thread::scope(|scope| {
        for layout in ["entry", "string", "hash"] {
            scope.spawn(move || test(layout));
        }
    });
}

#[test]
fn they_are_noticed_if_they_vanished_while_no_consumer_ran() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let product = Product::on(&topic.name, "");
    topic.send(&table.put_all(0..100).news());
    product.until_end().finish();
    remove_all(&product);
    assert_mentions(&product.start(&["status"]).fail(), &[ALARM]);
    assert_mentions(&product.until_end().finish(), &[ALARM]);
    assert_eq!(product.rows(), table.rows);
}

#[test]
fn a_member_that_lacks_the_first_partition_samples_its_rows_before_it_commits() {
    let (topic, mut table) = (Topic::new(2), Table::new(2));
    let product = Product::on(&topic.name, "");
    let _consumers = [product.start(&["run"]), product.start(&["run"])];
    wait_for("both members", || topic.members(&product.item_group()) == 2);
    topic.send(&table.put(1).news());
    topic.await_committed(&product.item_group());
    assert_eq!(sampled_keys(&product), BTreeSet::from(["shop:item:v1:1".to_owned()]));
}

#[test]
fn what_ifnewer_itself_removes_raises_no_alarm() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let product = Product::on(&topic.name, "layout = 'string'");
    let consumer = product.start(&["run"]);
    let await_sample = |ids: &[i32]| {
        let expected: BTreeSet<_> = ids.iter().map(|id| format!("shop:item:v1:{id}")).collect();
        eventually(|| {
            let sampled = sampled_keys(&product);
            (sampled == expected).then_some(()).ok_or(format!("the sample is {sampled:?}"))
        });
    };
    topic.send(&table.put_all(0..4).news());
    await_sample(&[0, 1, 2, 3]);

    // The second row is purged before it has had time to join the sample.
    topic.send(&table.delete(0).put(4).news());
    wait_for("the new row", || product.redis.run(&["EXISTS", "shop:item:v1:4"]));
    product.start(&["purge", "item", "1", "4", "--yes"]).finish();
    await_sample(&[2, 3]);
    topic.send(&table.truncate().put(5).news());
    await_sample(&[5]);
    assert!(!consumer.output().contains(ALARM), "{}", consumer.output());
}
