//! Masks and drops fail closed, and reach the rows that are stored already.

use futures_executor::block_on;
use serde_json::{Value, json};

use crate::rig::{Line, Product, Table, Topic, assert_mentions};
use crate::support::{unique, wait_for};

const SECRET: &str = "hunter2";

/// Whether any key or value in Redis holds the secret.
fn leaks(product: &Product) -> bool {
    let keys: Vec<String> = product.redis.run(&["KEYS", "*"]);
    keys.iter().any(|key| {
        let text = product.redis.try_run::<String>(&["GET", key]).unwrap_or_default();
        let fields = product.redis.try_run::<Vec<String>>(&["HVALS", key]).unwrap_or_default();
        text.contains(SECRET) || fields.concat().contains(SECRET)
    })
}

#[test]
fn a_renamed_column_is_refused_until_the_configuration_names_it() {
    for setting in ["MASK", "DROP"] {
        let (topic, mut table) = (Topic::new(1), Table::new(1));
        let mut product = Product::on(&topic.name, "");
        let setting = format!("PROJECTIONS__ITEM__{setting}");
        product.set(&setting, "phone");
        topic.send(&table.put_with(1, json!({ "phone": SECRET })).news());
        product.until_end().finish();

        topic.send(&table.put_with(2, json!({ "mobile": SECRET })).news());
        assert_mentions(&product.until_end().fail(), &["\"phone\"", "optional_columns"]);
        product.set("PROJECTIONS__ITEM__OPTIONAL_COLUMNS", "phone");
        assert_mentions(&product.until_end().fail(), &["\"phone\"", "\"mobile\" is new"]);
        assert_mentions(&product.start(&["check"]).fail(), &["\"mobile\" is new"]);
        product.start(&["verify", "item", "--repair"]).await_end();
        assert!(!leaks(&product));

        product.set(&setting, "phone,mobile");
        product.set("PROJECTIONS__ITEM__OPTIONAL_COLUMNS", "phone,mobile");
        product.until_end().finish();
        product.start(&["verify", "item"]).finish();
        assert_eq!((product.rows().len(), leaks(&product)), (2, false));
    }
}

#[test]
fn the_known_columns_outlive_a_flush_and_the_records_that_showed_them() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let product = Product::on(&topic.name, "mask = 'phone'\noptional_columns = 'phone'");
    topic.send(&table.put_with(1, json!({ "phone": SECRET })).news());
    product.until_end().finish();
    topic.send(&table.put_with(2, json!({ "mobile": SECRET })).news());
    topic.expire_before(0, 1);
    product.redis.run::<()>(&["FLUSHALL"]);
    assert_mentions(&product.until_end().fail(), &["\"mobile\" is new"]);
    assert!(!leaks(&product));
}

#[test]
fn a_new_key_version_notices_a_rename_in_its_backfill() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let mut product = Product::on(&topic.name, "");
    table.put_with(1, json!({ "phone": SECRET })).put_with(2, json!({ "mobile": SECRET }));
    topic.send(&table.news());
    product.until_end().finish();
    topic.send(&table.put_with(3, json!({ "mobile": SECRET })).news());
    product.tables +=
        "key_version = [1, 2]\nversions.2 = { mask = 'phone', optional_columns = 'phone' }";
    assert_mentions(&product.until_end().fail(), &["\"mobile\" is new"]);
    assert!(!json!(product.rows_at("shop:item:v2:")).to_string().contains(SECRET));
}

#[test]
fn a_new_mask_or_drop_reaches_rows_that_the_topic_no_longer_has() {
    for layout in ["entry", "string", "hash"] {
        let (topic, mut table) = (Topic::new(1), Table::new(1));
        let settings = format!("layout = '{layout}'\nttl = '1h'\nrename = {{ email = 'mail' }}\n");
        let mut product = Product::on(&topic.name, &settings);
        for id in 0..1500 {
            table.put_with(id, json!({ "email": SECRET, "pin": SECRET, "city": "Bern" }));
        }
        topic.send(&table.news());
        product.until_end().finish();
        topic.expire_before(0, 1490);

        product.tables += "mask = 'email'\ndrop = 'pin'";
        let output = product.until_end().finish();
        assert!(!output.contains("incomplete") && !leaks(&product), "{layout}: {output}");
        let stored = product.start(&["get", "item", "7", "--json"]).finish();
        assert_mentions(&stored, &[r#""mail":"***""#, "Bern"]);
        assert!((1..=3600).contains(&product.redis.run::<i64>(&["TTL", "shop:item:v1:7"])));
        let output = product.start(&["verify", "item"]).fail();
        assert_mentions(&output, &["0 outdated, 0 altered", "1490 stored rows were not checked"]);
    }
}

#[test]
fn a_new_mask_reaches_attributes_patches_and_a_key_version_that_is_only_read() {
    let (topic, patches, mut table) = (Topic::new(1), Topic::new(1), Table::new(1));
    let tables = |key_version: &str, mask: &str| {
        let projection = |name: &str, topic: &Topic, more: &str| {
            format!(
                "[projections.{name}]\ntopics = '{}'\nnamespace = 'shop'\n{mask}\n{more}\n",
                topic.name
            )
        };
        projection("item", &topic, &format!("connector = 'debezium'\nkey_version = {key_version}"))
            + &projection("pins", &topic, "connector = 'debezium'\nattribute = 'pin'")
            + &projection("folded", &patches, "connector = 'events'\npatch = true")
    };
    let mut product = Product::with(&tables("[1, 2]", ""));
    topic.send(&table.put_with(1, json!({ "pin": SECRET })).news());
    patches.send(&[Line::new("k", json!({ "pin": SECRET }))]);
    product.until_end().finish();
    product.tables = tables("2", "");
    product.until_end().finish();

    patches.send(&[Line::new("k", json!({ "city": "Bern" }))]);
    product.tables = tables("2", "mask = 'pin'\noptional_columns = 'pin'");
    product.until_end().finish();
    assert!(!leaks(&product));
    assert_eq!(product.rows_at("shop:folded:v1:")["k"], json!({ "pin": "***", "city": "Bern" }));
    assert_eq!(product.rows_at("shop:pins:v1:pin:")["1"], "***");
    assert_eq!(product.rows()["1"]["pin"], "***");
}

#[test]
fn a_rolling_restart_masks_what_the_old_consumer_wrote_last() {
    let (topic, mut table) = (Topic::new(2), Table::new(2));
    let mut product = Product::on(&topic.name, "");
    let mut old = product.start(&["run"]);
    old.await_output("consuming 2 partitions");
    product.tables += "mask = 'pin'";
    let new = product.start(&["run"]);
    new.await_output("consuming 1 partitions");
    for id in 0..10 {
        table.put_with(id, json!({ "pin": SECRET }));
    }
    topic.send(&table.news());
    topic.await_committed(&product.item_group());
    assert_mentions(&product.start(&["replay", "item"]).fail(), &["another mapping"]);

    old.signal("TERM");
    old.finish();
    wait_for("the masks", || !leaks(&product));
    assert_eq!(product.rows().len(), 10);
}

#[test]
fn a_file_is_held_to_the_same_rules() {
    let (mut product, mut table) = (Product::on("items", ""), Table::new(1));
    product.run_file(&table.put_with(1, json!({ "phone": SECRET })).log).finish();
    product.tables += "mask = 'phone'\noptional_columns = 'phone'";
    product.run_file(&[]).finish();
    assert!(!leaks(&product));

    product.run_file(&table.log).finish();
    table.news();
    let renamed = table.put_with(2, json!({ "mobile": SECRET })).news();
    assert_mentions(&product.run_file(&renamed).fail(), &["\"mobile\" is new"]);
    assert!(!leaks(&product));
}

#[test]
fn adopt_masks_the_keys_that_it_takes_over_as_they_are() {
    let topic = Topic::new(1);
    let product = Product::on(&topic.name, "layout = 'string'\nmask = 'pin'");
    topic.send(&Table::new(1).put_with(1, json!({ "pin": SECRET })).news());
    product.redis.run::<()>(&["SET", "shop:item:v1:2", &json!({ "pin": SECRET }).to_string()]);
    product.start(&["adopt", "item", "--yes"]).finish();
    let kept: String = product.redis.run(&["GET", "shop:item:v1:2"]);
    assert_eq!(serde_json::from_str::<Value>(&kept).unwrap(), json!({ "pin": "***" }));
    assert!(!leaks(&product));
}

#[test]
fn a_new_mask_reaches_a_deleted_topic_and_a_key_version_that_it_replaces() {
    let prefix = unique("db");
    let topics = ["kept", "gone"].map(|name| Topic::named(&format!("{prefix}.{name}"), 1, &[]));
    let mut product = Product::on(&format!("{prefix}.*"), "");
    for topic in &topics {
        topic.send(&Table::new(1).put_with(1, json!({ "pin": SECRET })).news());
    }
    product.until_end().finish();
    block_on(topics[1].admin.delete_topics(&[&topics[1].name], &Topic::options())).unwrap();
    product.tables += "mask = 'pin'\nkey_version = 2";
    let _consumer = product.start(&["run"]);
    wait_for("the masks", || !leaks(&product));
    assert_eq!(product.rows_at("shop:gone:v1:")["1"]["pin"], "***");
}
