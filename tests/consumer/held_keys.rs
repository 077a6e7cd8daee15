//! A key whose record cannot be applied is held, and its partition goes on.

use serde_json::{Value, json};

use crate::rig::{Line, Product, Table, Topic, assert_mentions};
use crate::support::wait_for;

fn held(product: &Product) -> Vec<(String, String)> {
    let mut listing = product.start(&["held", "item", "--json"]);
    let is_empty = listing.await_end().success();
    let line = |line: &str| {
        let held: Value = serde_json::from_str(line).unwrap();
        let text = |name: &str| held[name].as_str().unwrap().to_owned();
        (text("key").replace(Product::PREFIX, ""), text("reason"))
    };
    let mut keys: Vec<_> = listing.output().lines().map(line).collect();
    keys.sort();
    assert_eq!(keys.is_empty(), is_empty);
    keys
}

fn held_ids(product: &Product) -> Vec<String> {
    held(product).into_iter().map(|(id, _)| id).collect()
}

fn bookkeeping_of_holds(product: &Product) -> Vec<String> {
    product.redis.run(&["KEYS", "ifnewer:holds:*"])
}

#[test]
fn a_whole_row_a_delete_and_a_truncate_each_release_a_key_and_leave_nothing() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let product = Product::on(&topic.name, "");
    // Kafka has never had these rows.
    (1..4).fold(&mut table, |table, id| table.put_body(id, "large")).news();
    topic.send(&table.touch(1).touch(2).touch(3).put(4).news());
    let output = product.until_end().fail();
    assert_mentions(&output, &["3 keys are held", "REPLICA IDENTITY FULL", "ifnewer held item"]);
    assert!(product.rows().keys().eq(["4"]));

    let _consumer = product.start(&["run"]);
    assert_eq!(product.await_state("degraded")["held_keys"], json!({ "missing_base": 3 }));
    topic.send(&table.touch(1).resend(1).touch(1).delete(2).touch(3).news());
    wait_for("two releases", || held_ids(&product) == ["3"]);
    assert_eq!(product.rows()["1"], table.rows["1"]);

    topic.send(&table.truncate().news());
    product.await_state("live");
    assert_eq!((product.rows(), bookkeeping_of_holds(&product)), (table.rows, vec![]));
}

#[test]
fn a_row_that_enters_the_filter_again_or_was_deleted_by_hand_is_held_until_its_snapshot() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let product = Product::on(&topic.name, "filter = 'active'");
    let row = |active: bool, body: &str| json!({ "active": active, "body": body });
    topic.send(&table.put_with(1, row(false, "one")).put_with(2, row(true, "two")).news());
    product.until_end().finish();
    product.start(&["purge", "item", "2", "--yes"]).finish();

    let active = row(true, crate::rig::UNCHANGED);
    table.put_with(1, active.clone()).put_with(2, active).put_with(3, row(true, "three"));
    topic.send(&table.news());
    product.until_end().fail();
    assert_eq!(held_ids(&product), ["1", "2"]);
    assert!(product.rows().keys().eq(["3"]));

    topic.send(&table.resend(1).resend(2).news());
    product.until_end().finish();
    assert_eq!(product.rows(), table.rows);
}

#[test]
fn a_row_that_has_outlived_its_ttl_is_held() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let product = Product::on(&topic.name, "ttl = '5m'");
    topic.send(&table.put_body(1, "ten minutes old").news());
    product.until_end().finish();
    table.clock_ms = crate::rig::now_ms();
    topic.send(&table.touch(1).put(2).news());
    product.until_end().fail();
    assert_eq!(held_ids(&product), ["1"]);
    assert!(product.rows().keys().eq(["2"]));
}

#[test]
fn a_changed_primary_key_takes_its_large_columns_along_in_any_partition() {
    let (topic, mut table) = (Topic::new(2), Table::new(2));
    let product = Product::on(&topic.name, "");
    let _consumer = product.start(&["run"]);
    table.put_body(0, "stays").put_body(1, "moves").change_key(0, 2).change_key(1, 4).touch(4);
    // The new key's partition comes first.
    let (first, second): (Vec<_>, Vec<_>) =
        table.news().into_iter().partition(|it| it.partition == 0);
    topic.send(&first);
    topic.send(&second);
    product.await_rows(&table.rows);
    topic.send(&table.change_key(4, 5).news());
    product.await_rows(&table.rows);
    product.await_state("live");
}

#[test]
fn another_programs_key_is_held_until_its_data_is_gone() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let product = Product::on(&topic.name, "");
    product.redis.run::<()>(&["RPUSH", "shop:item:v1:1", "mine"]);
    let _consumer = product.start(&["run"]);
    topic.send(&table.put_body(1, "large").touch(1).put(2).news());
    product.await_state("degraded");
    assert_eq!(held(&product), [("1".into(), "foreign".into())]);
    assert_eq!(product.redis.run::<usize>(&["LLEN", "shop:item:v1:1"]), 1);

    product.redis.run::<()>(&["DEL", "shop:item:v1:1"]);
    product.await_rows(&table.rows);
    product.await_state("live");
}

#[test]
fn the_holds_of_bad_records_come_back_after_a_flush_and_go_with_the_repair() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let product = Product::on(&topic.name, "on_error = 'skip'");
    topic.send(&table.put_body(1, "old").put_body(2, "old").news());
    let garbled = |line: Line| Line { payload: Some("garbled".into()), ..line };
    let bad = table.put_body(1, "new").put_body(2, "new").news();
    topic.send(&Vec::from_iter(bad.into_iter().map(garbled)));
    topic.send(&table.touch(1).news());
    for _ in 0..2 {
        product.redis.run::<()>(&["FLUSHALL"]);
        product.until_end().fail();
        let reasons: Vec<_> = held(&product).into_iter().map(|(_, reason)| reason).collect();
        assert_eq!(reasons, ["after_skip", "skipped"]);
        assert_eq!(product.rows()["1"]["rev"], 1);
    }
    let verification = product.start(&["verify", "item"]).fail();
    assert_mentions(&verification, &["2 records are bad", "2 keys are held"]);

    let release = ["held", "item", "--release", "shop:item:v1:2"];
    assert_mentions(&product.start(&release).fail(), &["--yes"]);
    assert_mentions(&product.start(&[&release[..], &["--yes"]].concat()).finish(), &["released 1"]);
    topic.send(&table.resend(1).news());
    product.until_end().finish();
    assert_eq!(product.rows()["1"], table.rows["1"]);
    assert_eq!(product.redis.run::<Vec<String>>(&["KEYS", "ifnewer:missed:*"]), [""; 0]);
    assert_eq!(bookkeeping_of_holds(&product), [""; 0]);
}
