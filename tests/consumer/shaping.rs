//! Layouts, expiry, key templates and `preview`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::rig::{Capture, Line, Product, Table, Topic, assert_mentions, now_ms};
use crate::support::wait_for;

#[test]
fn string_and_hash_hold_the_captures_rows_through_a_replay() {
    for name in
        ["postgres-random-a", "postgres-toast", "postgres-truncate", "postgres-composite-key"]
    {
        let capture = Capture::load(name);
        let hashes = "[projections.hashes]\ntopics = 'items'\nconnector = 'debezium'\nnamespace = 'shop'\nlayout = 'hash'";
        let product = Product::on("items", &format!("layout = 'string'\n{hashes}"));
        for end in [capture.lines.len() / 2, capture.lines.len(), capture.lines.len() / 3] {
            product.run_file(&capture.lines[..end]).finish();
        }
        assert_eq!(
            product.redis.run::<Vec<String>>(&["KEYS", "shop:*"]).len(),
            2 * capture.expected.len(),
            "{name}"
        );
        for (id, row) in &capture.expected {
            let string: String = product.redis.run(&["GET", &format!("shop:item:v1:{id}")]);
            assert_eq!(serde_json::from_str::<Value>(&string).unwrap(), *row);
            let text =
                |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
            let fields = row
                .as_object()
                .unwrap()
                .iter()
                .filter(|(_, value)| !value.is_null())
                .map(|(name, value)| (name.clone(), text(value)));
            assert_eq!(
                product
                    .redis
                    .run::<BTreeMap<String, String>>(&["HGETALL", &format!("shop:hashes:v1:{id}")]),
                fields.collect()
            );
        }
    }
}

#[test]
fn a_ttl_counts_from_the_records_time() {
    let (product, mut table) =
        (Product::on("items", "ttl = '1h'\nttl_jitter = '5m'"), Table::new(1));
    table.clock_ms = now_ms() - 7_200_000;
    table.put(0).clock_ms = now_ms() - 1_800_000;
    product.run_file(&table.put_all(1..30).log).finish();
    assert!(!product.rows().contains_key("0"));
    let left: Vec<i64> =
        (1..30).map(|id| product.redis.run(&["TTL", &format!("shop:item:v1:{id}")])).collect();
    let (least, most) = (left.iter().min().unwrap(), left.iter().max().unwrap());
    assert!(*least > 1400 && *most <= 2100 && most - least > 200, "{left:?}");
}

#[test]
fn a_row_that_expired_is_not_revived_by_an_older_one() {
    let (product, mut table) = (Product::on("items", "expires_at = 'until'"), Table::new(1));
    table
        .put_with(1, json!({ "until": "2999-01-01T00:00:00Z" }))
        .put_with(1, json!({ "until": now_ms() + 1500 }));
    product.run_file(&table.log).finish();
    wait_for("the expiry", || product.rows().is_empty());
    product.run_file(&table.log[..1]).finish();
    assert!(product.rows().is_empty());
}

#[test]
fn a_truncate_spares_other_keys_under_a_templates_prefix() {
    let (topics, mut users, mut profiles) =
        ([Topic::new(1), Topic::new(1)], Table::new(1), Table::new(1));
    let other = format!(
        "[projections.profile]\ntopics = '{}'\nconnector = 'debezium'\nnamespace = 'shop'\nkey = 'user:{{id}}:profile'",
        topics[1].name
    );
    let product = Product::on(&topics[0].name, &format!("key = 'user:{{id}}:row'\n{other}"));
    topics[0].send(&users.put_all(1..3).news());
    topics[1].send(&profiles.put(1).news());
    product.until_end().finish();
    topics[0].send(&users.truncate().put(3).news());
    product.until_end().finish();
    assert_eq!(product.rows_at("user:").into_keys().collect::<Vec<_>>(), ["1:profile", "3:row"]);
    assert_mentions(&product.start(&["get", "profile", "1"]).finish(), &["user:1:profile"]);
}

#[test]
fn preview_shows_rows_as_they_would_be_stored_and_writes_nothing() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    table
        .put_with(1, json!({ "body": "long", "pin": "hunter2" }))
        .put_with(1, json!({ "body": "__debezium_unavailable_value", "pin": "hunter2" }));
    topic.send(&[table.delete(1).news(), vec![Line::new(2, "hunter2")]].concat());
    let mut product = Product::on(&topic.name, "mask = ['pin']");
    product.redis.stop();

    let output = product.start(&["preview", "item", "-n", "3", "--json"]).finish();
    let lines: Vec<Value> =
        output.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    assert_eq!(lines[1]["value"], json!({ "id": 1, "rev": 2, "body": "long", "pin": "***" }));
    assert_eq!(
        (lines.len(), &lines[2]["action"], &lines[2]["key"]),
        (3, &json!("delete"), &json!("shop:item:v1:1"))
    );
    let output = product.start(&["preview", "item"]).fail();
    assert_mentions(&output, &["offset 4 is bad"]);
    assert!(!output.contains("hunter2"));
    assert_eq!(topic.committed(&product.item_group()), [0]);
}
