//! Each projection has its own keys and its own bookkeeping, and no command touches another's.

use serde_json::json;

use crate::rig::{Product, Table, Topic, assert_mentions};
use crate::support::unique;

fn projection(name: &str, topics: &str, more: &str) -> String {
    format!(
        "[projections.{name}]\ntopics = '{topics}'\nconnector = 'debezium'\nnamespace = 'shop'\n{more}\n"
    )
}

#[test]
fn two_templates_of_one_entity_have_their_own_truncates() {
    let (topics, mut users, mut profiles) =
        ([Topic::new(1), Topic::new(1)], Table::new(1), Table::new(1));
    let product = Product::with(
        &(projection("rows", &topics[0].name, "entity = 'user'\nkey = 'user:{id}:row'")
            + &projection(
                "profiles",
                &topics[1].name,
                "entity = 'user'\nkey = 'user:{id}:profile'",
            )),
    );
    topics[1].send(&profiles.put(1).news());
    product.until_end().finish();
    topics[0].send(&users.put_all(1..9).truncate().news());
    product.until_end().finish();
    topics[1].send(&profiles.put(2).news());
    product.until_end().finish();
    assert_eq!(
        product.rows_at("user:").into_keys().collect::<Vec<_>>(),
        ["1:profile", "2:profile"]
    );
}

#[test]
fn prune_spares_another_template_that_reads_the_same_topic() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let product = Product::with(
        &(projection("rows", &topic.name, "key = 'user:{id}:row'")
            + &projection("copies", &topic.name, "key = 'user:{id}:copy'")),
    );
    topic.send(&table.put(1).news());
    product.until_end().finish();
    let before = (table.clock_ms + 1).to_string();
    product.start(&["prune", "rows", "--before", &before, "--yes"]).finish();
    assert_eq!(product.rows_at("user:").into_keys().collect::<Vec<_>>(), ["1:copy"]);
}

#[test]
fn retiring_spares_an_attribute_of_this_and_of_another_configuration() {
    let prefix = unique("db");
    let (topic, mut table) =
        (Topic::named(&format!("{prefix}.public.users"), 1, &[]), Table::new(1));
    let attribute = |name: &str| {
        projection(name, &topic.name, &format!("entity = 'users'\nattribute = '{name}'"))
    };
    let all = |key_version: u32| {
        projection("all", &format!("{prefix}.*"), &format!("key_version = {key_version}"))
    };
    topic.send(&table.put_with(42, json!({ "email": "a@b.example", "city": "Bern" })).news());
    let mut product = Product::with(&attribute("city"));
    product.until_end().finish();
    for key_version in [1, 2] {
        product.tables = all(key_version) + &attribute("email");
        product.until_end().finish();
    }
    product.start(&["migrate", "all", "--retire", "1", "--force", "--yes"]).finish();
    assert_eq!(
        json!(product.rows_at("shop:users:v1:")),
        json!({ "email:42": "a@b.example", "city:42": "Bern" })
    );
}

#[test]
fn two_patterns_of_one_namespace_keep_apart() {
    let prefix = unique("db");
    let topics =
        ["a.orders", "b.users"].map(|name| Topic::named(&format!("{prefix}.{name}"), 1, &[]));
    let tables = |key_version: u32| {
        projection("a", &format!("{prefix}.a.*"), &format!("key_version = {key_version}"))
            + &projection("b", &format!("{prefix}.b.*"), "")
    };
    let (mut product, mut users) = (Product::with(&tables(1)), Table::new(1));
    topics[0].send(&Table::new(1).put(1).news());
    topics[1].send(&users.put(1).news());
    product.until_end().finish();
    product.tables = tables(2);
    product.until_end().finish();
    product.start(&["migrate", "a", "--retire", "1", "--force", "--yes"]).finish();
    topics[1].send(&users.put(2).news());
    product.until_end().finish();
    assert_eq!(product.rows_at("shop:users:v1:"), users.rows);
    assert!(product.rows_at("shop:orders:v1:").is_empty());

    product.set("PROJECTIONS__B__KEY_VERSION", 2);
    let output = product.start(&["purge", "b.orders", "1", "--yes"]).fail();
    assert_mentions(&output, &["belong to the projection a"]);
}

#[test]
fn a_command_cannot_name_another_projections_entity() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let product = Product::with(
        &(projection("item", &topic.name, "")
            + &projection("other", &topic.name, "")
            + &projection("all", &(unique("none") + ".*"), "")),
    );
    topic.send(&table.put(1).news());
    let _consumer = product.start(&["run"]);
    product.await_rows(&table.rows);
    for (name, message) in
        [("other.item", "only the entity other"), ("all.item", "projection item")]
    {
        assert_mentions(&product.start(&["purge", name, "1", "--yes"]).fail(), &[message]);
    }
    assert_eq!(product.rows(), table.rows);
}

#[test]
fn a_changed_attribute_reads_the_topic_again() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let mut product = Product::on(&topic.name, "");
    let plain = product.tables.clone();
    for (id, attribute) in (1..).zip(["a", "b", "", "a"]) {
        topic.send(&table.put_with(id, json!({ "a": "first", "b": "second" })).news());
        product.tables = match attribute {
            "" => plain.clone(),
            name => format!("{plain}attribute = '{name}'"),
        };
        product.until_end().finish();
        let prefix =
            format!("shop:item:v1:{attribute}{}", if attribute.is_empty() { "" } else { ":" });
        let rows = product.rows_at(&prefix);
        assert!(table.rows.keys().all(|id| rows.contains_key(id)), "{attribute}: {rows:?}");
    }
}
