//! What a key version takes from the others, where the topic cannot give it.

use serde_json::json;

use crate::rig::{Product, Table, Topic, now_ms};

fn ids(product: &Product, version: u32) -> Vec<String> {
    product.rows_at(&format!("shop:item:v{version}:")).into_keys().collect()
}

fn run(product: &mut Product, versions: &str) {
    let output = product.write_versions(versions).until_end().finish();
    assert!(!output.contains("incomplete"), "{output}");
}

#[test]
fn a_truncate_whose_record_has_expired_still_counts() {
    let (topic, mut table) = (Topic::new(2), Table::new(2));
    let mut product = Product::on(&topic.name, "");
    topic.send(&table.put(1).put(3).truncate().put(5).news());
    run(&mut product, "1");
    topic.expire_before(0, 1);
    run(&mut product, "1,2");
    assert_eq!(ids(&product, 2), ["5"]);
}

#[test]
fn going_back_restores_the_rows_that_the_other_version_filtered_out() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let mut product = Product::on(&topic.name, "versions.2.filter = 'id != 1'");
    topic.send(&table.put_all(0..3).news());
    run(&mut product, "1");
    topic.send(&table.put(1).news());
    run(&mut product, "2");
    assert_eq!(ids(&product, 1), ["0", "2"]);
    run(&mut product, "1");
    assert_eq!(product.rows(), table.rows);
}

#[test]
fn rows_are_not_copied_from_a_version_that_was_given_up() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let mut product = Product::on(&topic.name, "versions.3.filter = 'id != 2'");
    topic.send(&table.put(0).news());
    run(&mut product, "1,2");
    topic.send(&table.put_all(0..3).news());
    run(&mut product, "1");
    topic.expire_before(0, 4);
    run(&mut product, "1,3");
    table.rows.remove("2");
    assert_eq!(product.rows_at("shop:item:v3:"), table.rows);
    // Without a tombstone, a reader would fall back on the row.
    assert!(product.redis.run::<i64>(&["TTL", "shop:item:v3:2"]) > 0);
}

#[test]
fn adopted_rows_pass_from_version_to_version_though_their_partition_is_empty() {
    let (topic, mut table) = (Topic::new(2), Table::new(2));
    let mut product = Product::on(&topic.name, "");
    product.redis.run::<()>(&["SET", "shop:item:v1:8", r#"{"id":8}"#]);
    topic.send(&table.put(1).news());
    product.start(&["adopt", "item", "--yes"]).finish();
    for version in [2, 3] {
        run(&mut product, &version.to_string());
        assert_eq!(ids(&product, version), ["1", "8"]);
    }
}

#[test]
fn an_old_key_does_not_outlive_a_row_whose_expiry_has_changed() {
    let (mut product, mut table) = (Product::on("items", "expires_at = 'until'"), Table::new(1));
    let until = |hours: i64| json!({ "until": now_ms() + hours * 3_600_000 });
    product.run_file(&table.put_with(1, until(9)).put_with(2, until(9)).log).finish();
    product.write_versions("2").run_file(&table.put_with(1, until(1)).log[2..]).finish();
    assert_eq!((ids(&product, 1), ids(&product, 2)), (vec!["2".into()], vec!["1".into()]));
}

#[test]
fn a_live_record_that_only_the_new_mapping_finds_bad_still_reaches_the_old_version() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let mut product = Product::on(&topic.name, "versions.2.filter = 'size > 0'");
    topic.send(&table.put(0).news());
    run(&mut product, "1");
    let consumer = product.write_versions("1,2").start(&["run"]);
    consumer.await_output("the backfill has failed");
    topic.send(&table.put(1).news());
    product.await_rows(&table.rows);
}
