//! One projection over many tables.

use serde_json::json;

use crate::rig::{Product, Table, Topic, assert_mentions};
use crate::support::unique;

#[test]
fn a_pattern_covers_new_tables_and_a_truncate_touches_one() {
    let database = unique("db");
    let create =
        |table: &str| (Topic::named(&format!("{database}.public.{table}"), 2, &[]), Table::new(2));
    let (orders_topic, mut orders) = create("orders");
    let product = Product::on(&format!("{database}.*"), "");
    let _consumer = product.start(&["run"]);
    orders_topic.send(&orders.put_all(0..5).news());
    product.await_rows_at("shop:orders:v1:", &orders.rows);

    let (users_topic, mut users) = create("users");
    users.clock_ms = orders.clock_ms;
    users_topic.send(&users.put_all(0..9).truncate().put(3).news());
    users_topic.await_committed(&product.item_group());
    assert_eq!(product.rows_at("shop:users:v1:"), users.rows);
    assert_eq!(product.rows_at("shop:orders:v1:"), orders.rows);

    assert_mentions(
        &product.start(&["get", "item.orders", "4"]).finish(),
        &["shop:orders:v1:4", r#""rev":5"#],
    );
    assert_mentions(&product.start(&["get", "item", "4"]).fail(), &["many tables"]);
}

#[test]
fn two_tables_that_would_share_an_entity_are_refused() {
    let database = unique("db");
    for schema in ["public", "archive"] {
        Topic::named(&format!("{database}.{schema}.orders"), 1, &[])
            .send(&Table::new(1).put(1).news());
    }
    let mut product = Product::on(&format!("^{database}[.].+"), "");
    assert_mentions(
        &product.until_end().fail(),
        &["public.orders", "archive.orders", "{schema}_{table}"],
    );
    product.set("PROJECTIONS__ITEM__ENTITY", "{schema}_{table}").until_end().finish();
    assert_eq!(product.rows_at("shop:archive_orders:v1:").len(), 1);
}

#[test]
fn an_entity_adds_its_own_mapping_and_a_misspelt_one_is_refused() {
    let database = unique("db");
    for table in ["orders", "users"] {
        let mut rows = Table::new(1);
        for id in 1..=3 {
            rows.put_with(id, json!({ "email": "a@example.com", "pin": 7, "note": "n" }));
        }
        Topic::named(&format!("{database}.public.{table}"), 1, &[]).send(&rows.news());
    }
    let with = |entities: &str| {
        let shared = "mask = ['pin']\ndrop = ['rev']\nfilter = 'id != 1'";
        Product::on(&format!("{database}.*"), &format!("{shared}\n{entities}"))
    };
    let own = "{ keep = ['id', 'rev', 'email', 'pin'], mask = ['email'], filter = 'id != 2' }";

    let product = with(&format!("entities.users = {own}"));
    product.until_end().finish();
    let order = |id| json!({ "id": id, "email": "a@example.com", "pin": "***", "note": "n" });
    assert_eq!(json!(product.rows_at("shop:orders:v1:")), json!({ "2": order(2), "3": order(3) }));
    assert_eq!(
        json!(product.rows_at("shop:users:v1:")),
        json!({ "3": { "id": 3, "email": "***", "pin": "***" } })
    );

    let product = with(&format!("entities.user = {own}"));
    assert_mentions(&product.until_end().fail(), &[r#"has "user" and not "users""#]);
    assert!(product.rows_at("shop:users:v1:").is_empty());

    let product = with(&format!("entities.user = {own}\nentities.users = {{}}"));
    product.until_end().finish();
    assert_eq!(product.rows_at("shop:users:v1:").len(), 2);

    assert_mentions(
        &with("entities = 'users'").until_end().fail(),
        &["entities", "expected a table"],
    );
    let refusal = with("entities.users.masc = ['email']").until_end().fail();
    assert_mentions(&refusal, &["entities.users.masc", r#"did you mean "mask""#]);
}
