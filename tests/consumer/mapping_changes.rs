//! A mapping that changes while rows are stored, and commands with another mapping.

use serde_json::json;

use crate::rig::{Line, Product, Table, Topic, advised_command, assert_mentions, now_ms};
use crate::support::{eventually, wait_for};

/// The report of `status` beside a running consumer, once it has this exit code and text.
fn await_status(product: &Product, is_well: bool, text: &str) -> String {
    let mut consumer = product.start(&["run"]);
    let report = eventually(|| {
        let mut status = product.start(&["status"]);
        let (is_success, report) = (status.await_end().success(), status.output());
        let is_awaited = is_success == is_well && report.contains(text);
        if is_awaited { Ok(report) } else { Err(report) }
    });
    consumer.signal("TERM");
    consumer.finish();
    report
}

#[test]
fn no_command_writes_with_an_outdated_configuration() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let mut product = Product::on(&topic.name, "");
    let outdated = product.write("outdated.toml", product.config());
    product.tables += "mask = 'pin'";
    topic.send(&table.put_with(1, json!({ "pin": "hunter2" })).news());
    product.until_end().finish();
    let line = Line {
        topic: topic.name.clone(),
        ..table.put_with(2, json!({ "pin": 1 })).news().remove(0)
    };
    let file = product.write("records.jsonl", json!(line).to_string());
    let masked = product.rows();
    for command in [
        &["verify", "item", "--repair"][..],
        &["replay", "item"],
        &["adopt", "item", "--yes"],
        &["dead-letters", "retry", "item"],
        &["prune", "item", "--before", "1", "--yes"],
        &["run", "--from-file", file.to_str().unwrap()],
    ] {
        assert_mentions(
            &product.start_with(outdated.clone(), command).fail(),
            &["another mapping"],
        );
        assert_eq!(product.rows(), masked, "{command:?}");
    }

    product.redis.run::<()>(&["FLUSHALL"]);
    let repair = ["verify", "item", "--repair"];
    assert_mentions(&product.start_with(outdated, &repair).fail(), &["another mapping"]);
    product.start(&repair).finish();
    assert_eq!(product.rows(), masked);
}

#[test]
fn a_command_brings_a_new_mapping_only_while_no_consumer_runs() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let mut product = Product::on(&topic.name, "");
    let mut consumer = product.start(&["run"]);
    topic.send(&table.put(1).news());
    topic.await_committed(&product.item_group());
    product.tables += "rename = { rev = 'revision' }";
    let repair = ["verify", "item", "--repair"];
    assert_mentions(&product.start(&repair).fail(), &["another mapping", "restart every consumer"]);
    assert_eq!(product.rows(), table.rows);

    consumer.signal("TERM");
    consumer.finish();
    product.start(&repair).finish();
    assert_eq!(product.rows()["1"], json!({ "id": 1, "revision": 1 }));
    await_status(&product, true, "live");
}

#[test]
fn a_filter_that_was_rolled_back_leaves_the_projection_incomplete_until_a_repair() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let mut product = Product::on(&topic.name, "");
    let right = product.tables.clone();
    topic.send(&table.put_all(0..6).news());
    product.until_end().finish();
    // The records that the wrong filter will see are enough to mend what it does.
    topic.expire_before(0, 4);
    product.tables += "filter = 'id < 0'";
    topic.send(&table.put_all(0..2).news());
    product.until_end().finish();
    assert_eq!(product.rows().len(), 4);

    product.tables = right;
    let report = await_status(&product, false, "incomplete");
    let output = product.start(&advised_command(&report, "verify")).fail();
    assert_mentions(&output, &["2 repaired", "2 stored rows were not checked"]);
    assert_eq!(product.rows(), table.rows);
    await_status(&product, true, "live");
}

#[test]
fn a_change_that_needs_expired_records_is_incomplete_until_a_snapshot() {
    for version in ["", "version = 'rev'\n"] {
        let (topic, mut table) = (Topic::new(1), Table::new(1));
        let mut product = Product::on(&topic.name, version);
        let without_filter = product.tables.clone();
        product.tables += "filter = 'id > 1'";
        topic.send(&table.put_all(0..4).news());
        product.until_end().finish();
        topic.expire_before(0, 3);
        product.tables = without_filter;
        product.until_end().finish();
        let advice = product.start(&["verify", "item", "--repair"]).fail();
        await_status(&product, false, "execute-snapshot");

        table.clock_ms = now_ms();
        topic.send(&table.snapshot().news());
        product.until_end().finish();
        product.start(&[&advised_command(&advice, "prune")[..], &["--yes"]].concat()).finish();
        product.start(&advised_command(&advice, "verify")).finish();
        assert_eq!(product.rows(), table.rows);
        await_status(&product, true, "live");
    }
}

#[test]
fn the_mapping_is_the_same_from_any_folder_and_from_the_environment() {
    let topic = Topic::new(1);
    let mut product = Product::with(&format!(
        "[projections.item]\ntopics = '{}'\nconnector = 'events'\nnamespace = 'shop'\n\
         value_schema = 'row.avsc'\nid = ['key']\npatch = false",
        topic.name
    ));
    let schema = r#"{"type":"record","name":"Row","fields":[{"name":"text","type":"string"}]}"#;
    product.write("row.avsc", schema);
    topic.send(&[Line::new("k", "\u{2}a")]);
    product.until_end().finish();

    std::fs::create_dir(product.folder.path().join("moved")).unwrap();
    product.write("moved/row.avsc", schema);
    let moved = product.write("moved/ifnewer.toml", product.config());
    product.set("PROJECTIONS__ITEM__ID", "key").set("PROJECTIONS__ITEM__PATCH", "false");
    let consumer = product.start_with(moved, &["run"]);
    topic.send(&[Line::new("k", "\u{2}b")]);
    wait_for("the row", || product.rows()["k"] == json!({ "text": "b" }));
    product.start(&["verify", "item", "--repair"]).finish();
    assert!(!consumer.output().contains("mapping"), "{}", consumer.output());
}

#[test]
fn a_repair_removes_the_rows_that_have_got_other_ids() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let mut product = Product::on(&topic.name, "");
    topic.send(&table.put_with(1, json!({ "email": "a@b.example" })).news());
    product.until_end().finish();
    product.tables += "key_columns = ['email']";
    product.start(&["verify", "item", "--repair"]).finish();
    assert_eq!(product.rows().into_keys().collect::<Vec<_>>(), ["a@b.example"]);
}
