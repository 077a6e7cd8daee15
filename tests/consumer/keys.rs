//! Key versions in the configuration, attributes, `ifnewer keys`, and what retiring touches.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::rig::{Line, Product, Table, assert_mentions};
use crate::support::Shards;

fn projection(name: &str, namespace: &str, more: &str) -> String {
    format!(
        "[projections.{name}]\ntopics = 'items'\nconnector = 'debezium'\nnamespace = '{namespace}'\n{more}\n"
    )
}

fn row_keys(product: &Product) -> BTreeSet<String> {
    let keys: Vec<String> = product.redis.run(&["KEYS", "*"]);
    keys.into_iter().filter(|key| !key.starts_with("ifnewer:")).collect()
}

#[test]
fn a_key_version_comes_from_the_nearest_setting() {
    let tables = [
        projection("global", "a", ""),
        projection("detail", "order", "entity = 'order:detail'"),
        projection("profile", "order", "key_version = 2"),
        projection("email", "order", "entity = 'profile'\nattribute = 'email'"),
        projection("phone", "order", "entity = 'profile'\nattribute = 'phone'\nkey_version = 7"),
        "[namespaces.order]\nkey_version = 3".into(),
    ];
    let (mut product, mut table) = (Product::with(&tables.concat()), Table::new(1));
    table.put_with(42, json!({ "email": "a@example.com", "phone": null }));
    product
        .set("KEY_VERSION", 5)
        .set("NAMESPACES__ORDER__KEY_VERSION", 4)
        .run_file(&table.log)
        .finish();
    let expected = [
        "a:global:v5:42",
        "order:order:detail:v4:42",
        "order:profile:v2:42",
        "order:profile:v2:email:42",
        "order:profile:v7:phone:42",
    ];
    assert!(row_keys(&product).iter().eq(expected), "{:?}", row_keys(&product));

    product.set("NAMESPACES__ODRER__KEY_VERSION", 4);
    assert_mentions(&product.run_file(&table.log).fail(), &["namespaces.odrer", "no projection"]);
}

#[test]
fn an_attribute_follows_its_column_and_no_id_can_take_its_key() {
    let attribute = projection("body", "shop", "entity = 'item'\nattribute = 'body'");
    let (product, mut table) = (Product::on("items", &attribute), Table::new(1));
    for id in 1..4 {
        table.put_with(id, json!({ "body": format!("text {id}") }));
    }
    table.put_with(1, json!({ "body": "__debezium_unavailable_value" })).delete(2);
    product.run_file(&table.log).finish();
    assert_eq!(
        json!(product.rows_at("shop:item:v1:body:")),
        json!({ "1": "text 1", "3": "text 3" })
    );

    let before = (table.clock_ms + 1).to_string();
    assert_mentions(
        &product.start(&["prune", "item", "--before", &before, "--offline", "--yes"]).finish(),
        &["removed 2 rows"],
    );
    assert_eq!(product.rows_at("shop:item:v1:body:").len(), 2);
    let intruder = Line { key: Some(r#"{"id":"body:1"}"#.into()), ..table.log[0].clone() };
    assert_mentions(&product.run_file(&[intruder]).fail(), &["name of an attribute"]);
}

#[test]
fn shifted_key_columns_are_mended_by_a_snapshot_and_a_prune() {
    let (mut product, mut table) = (Product::on("items", "key_columns = ['rank']"), Table::new(1));
    for (id, rank) in [(1, 1), (2, 2), (1, 2), (2, 3)] {
        table.put_with(id, json!({ "rank": rank }));
    }
    for update in [2, 3] {
        let mut value = table.log[update].value();
        value["before"] = table.log[update - 2].value()["after"].take();
        table.log[update].payload = Some(value.to_string());
    }
    assert_mentions(&product.run_file(&table.log).fail(), &["offset 2", "snapshot", "prune"]);

    let before = (table.clock_ms + 1).to_string();
    product.set("PROJECTIONS__ITEM__ON_ERROR", "skip").run_file(&table.snapshot().log).fail();
    product.start(&["prune", "item", "--before", &before, "--offline", "--yes"]).finish();
    assert_eq!(json!(product.rows()), json!({ "2": table.rows["1"], "3": table.rows["2"] }));
}

#[test]
fn projections_whose_keys_could_collide_are_refused() {
    for (a, b) in [
        (("a:b", "entity = 'c'"), ("a", "entity = 'b:c'")),
        (("a", "key = 'user:{id}'"), ("a", "key = 'user:{id}:profile'")),
        (("a", "key = 'shop:{id}'"), ("shop", "")),
        (("a", "entity = 'e'\nattribute = 'x'"), ("a", "entity = 'e'\nattribute = 'x'")),
    ] {
        let product = Product::with(&(projection("one", a.0, a.1) + &projection("two", b.0, b.1)));
        assert_mentions(&product.run_file(&[]).fail(), &["one", "two"]);
    }
}

/// On a Cluster, with names that mean something in a pattern and in a hash tag.
#[test]
fn keys_counts_each_version_and_retiring_touches_no_other() {
    const NAMESPACE: &str = r"s*[h]?{o}p\";
    let tables = [
        projection("item", NAMESPACE, "layout = 'hash'\nkey_version = [1, 10]"),
        projection("detail", NAMESPACE, "entity = 'item:detail'"),
        projection("rev", NAMESPACE, "entity = 'item'\nattribute = 'rev'\nkey_version = 1"),
        projection("other", "sXhYop", "entity = 'item'"),
    ];
    let (mut product, mut table, redis) =
        (Product::with(&tables.concat()), Table::new(1), Shards::start(3));
    table.put_all(0..30).delete(1).delete(2).put_with(7, json!({ "text": "x".repeat(5000) }));
    product.set("REDIS__URL", redis.url()).run_file(&table.log).finish();
    let without_kafka = product.write("plain.toml", format!("redis.url = ''\n{}", tables.concat()));
    let run = |arguments: &str| {
        product.start_with(without_kafka.clone(), &arguments.split(' ').collect::<Vec<_>>())
    };
    let counts = || -> Vec<Value> {
        serde_json::from_str(run("keys --json").finish().lines().last().unwrap()).unwrap()
    };
    let all_keys = || -> BTreeSet<String> {
        redis.nodes.iter().flat_map(|node| node.run::<Vec<String>>(&["KEYS", "*"])).collect()
    };

    let before = counts();
    let names = before
        .iter()
        .map(|it| json!([it["namespace"], it["entity"], it["attribute"], it["key_version"]]));
    let expected = json!([
        [NAMESPACE, "item", null, 1],
        [NAMESPACE, "item", null, 10],
        [NAMESPACE, "item", "rev", 1],
        [NAMESPACE, "item:detail", null, 1],
        ["sXhYop", "item", null, 1],
    ]);
    assert_eq!(Value::from_iter(names), expected);
    for family in &before {
        assert_eq!([&family["live"], &family["tombstones"]], [28, 2], "{family}");
    }
    assert_eq!(before[0]["biggest"][0]["key"], format!("{NAMESPACE}:item:v1:7"));
    assert!(before[0]["bytes"].as_u64() > Some(5000 + 28 * 100));
    assert_mentions(&run("keys sXhYop").finish(), &["TOMBSTONES", "sXhYop:item:v1:7 ("]);

    let keys = all_keys();
    assert_mentions(
        &run("migrate item --retire 1 --expire 24h --force --yes").finish(),
        &["28 keys will expire"],
    );
    assert_eq!(all_keys(), keys);
    let key = format!("{NAMESPACE}:item:v1:7");
    let ttl: i64 = redis.nodes[redis.owner(redis.slot_of(&key))].run(&["TTL", &key]);
    assert!((86_000..=86_400).contains(&ttl), "{ttl}");

    assert_mentions(&run("migrate item --retire 1 --yes").finish(), &["28 keys were removed"]);
    assert_eq!(counts(), before[1..]);
    let own = format!("{NAMESPACE}:item:v1");
    let is_retired = |key: &String| {
        key.ends_with(&own) || key.contains(&format!("{own}:")) && !key.contains(":v1:rev:")
    };
    assert_eq!(all_keys(), keys.into_iter().filter(|key| !is_retired(key)).collect());
}
