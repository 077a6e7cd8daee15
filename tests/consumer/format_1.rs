//! What the first release stored keeps its meaning.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer as _};
use serde_json::{Value, json};

use crate::rig::{Product, Table, Topic, assert_mentions};
use crate::support::{eventually, patience};

fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format-1").join(name)
}

fn with_stored_sample() -> Product {
    let mut product = Product::with("");
    let url = product.redis.url();
    let keys = std::fs::read_to_string(sample("redis.json")).unwrap();
    for (key, value) in serde_json::from_str::<BTreeMap<String, String>>(&keys).unwrap() {
        product.redis.run::<()>(&["SET", &key, &value]);
    }
    product.set("REDIS__URL", url);
    product
}

fn run_file(product: &Product, name: &str) -> String {
    let file = sample(name);
    product
        .start_with(sample("ifnewer.toml"), &["run", "--from-file", file.to_str().unwrap()])
        .finish()
}

#[test]
fn stored_rows_floors_and_key_versions_are_kept() {
    let product = with_stored_sample();
    let output = run_file(&product, "late.jsonl");
    assert!(!output.contains("masked is incomplete") && !output.contains("all."), "{output}");
    let ids = |prefix| product.rows_at(prefix).into_keys().collect::<Vec<_>>();
    assert_eq!(
        (ids("shop:masked:v1:"), ids("all:users:v2:")),
        (vec!["2".into()], vec!["2".into()])
    );
    assert_eq!(
        product.rows_at("shop:masked:v1:")["2"],
        json!({ "id": 2, "town": "Bern", "pin": "***" })
    );

    // The TRUNCATE still refuses the late row of its own table, and no longer that of the other.
    let exists =
        |key| product.redis.try_run::<String>(&["GET", key]).is_ok_and(|it| it.contains("Bern"));
    let keys = ["user:2:row", "user:3:row", "user:4:profile"];
    assert_eq!(keys.map(exists), [true, false, true]);

    // Removals still reach the key version that the pattern wrote before.
    product.start_with(sample("ifnewer.toml"), &["purge", "all.users", "2", "--yes"]).finish();
    assert!(ids("all:users:v1:").is_empty());
}

#[test]
fn a_mapping_that_changes_with_the_upgrade_is_noticed() {
    let mut product = with_stored_sample();
    product.set("PROJECTIONS__MASKED__MASK", "pin,city");
    assert_mentions(&run_file(&product, "records.jsonl"), &["masked is incomplete"]);
    assert_eq!(product.rows_at("shop:masked:v1:")["2"]["town"], "***");
}

/// Leaves in the group's commit only what the first release wrote there.
fn commit_as_first_release(topic: &Topic, group: &str) {
    let consumer: BaseConsumer = Topic::client(&[("group.id", group)]);
    let mut offsets = TopicPartitionList::new();
    offsets.add_partition(&topic.name, 0);
    let offsets = consumer.committed_offsets(offsets, patience()).unwrap();
    let mut commit = offsets.find_partition(&topic.name, 0).unwrap();
    let note: Value = serde_json::from_str(commit.metadata()).unwrap();
    let first =
        ["topic_id", "fresh_ms", "evictions", "key_versions"].map(|name| (name, &note[name]));
    commit.set_metadata(json!(BTreeMap::from(first)).to_string());
    eventually(|| consumer.commit(&offsets, CommitMode::Sync).map_err(|error| error.to_string()));
}

#[test]
fn a_commit_of_the_first_release_counts_for_the_keys_that_it_was_made_for() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let mut product = Product::on(&topic.name, "attribute = 'id'");
    topic.send(&table.put_all(0..3).news());
    product.until_end().finish();
    commit_as_first_release(&topic, &product.item_group());
    assert_mentions(&product.until_end().finish(), &[" 0 records"]);

    commit_as_first_release(&topic, &product.item_group());
    product.set("PROJECTIONS__ITEM__ATTRIBUTE", "rev").until_end().finish();
    assert_eq!(product.rows_at("shop:item:v1:rev:").len(), 3);
}

#[test]
fn the_records_that_the_first_release_consumed_count_as_earlier_ones() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let product = Product::on(&topic.name, "mask = 'phone'\noptional_columns = 'phone'");
    topic.send(&table.put_with(1, json!({ "phone": "hunter2" })).news());
    product.until_end().finish();
    commit_as_first_release(&topic, &product.item_group());
    product.redis.run::<()>(&[
        "DEL",
        "ifnewer:schema:shop:item:v1",
        "ifnewer:mapping:shop:item:v1",
    ]);
    topic.send(&table.put_with(2, json!({ "mobile": "hunter2" })).news());
    assert_mentions(&product.until_end().fail(), &["\"mobile\" is new"]);
}
