//! One projection over many tables.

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
