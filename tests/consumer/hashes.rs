//! A row of the `hash` layout whose columns are all null has no key of its own, and is still a row.

use serde_json::{Value, json};

use crate::rig::{Line, Product, Table, Topic};

fn get(product: &Product, id: &str) -> Value {
    serde_json::from_str(&product.start(&["get", "item", id, "--json"]).finish()).unwrap()
}

#[test]
fn every_command_finds_a_row_without_fields() {
    for more in ["", "ttl = '10h'", "key = 'item/{id}/row'"] {
        let (topic, mut table) = (Topic::new(1), Table::new(1));
        let product =
            Product::on(&topic.name, &format!("layout = 'hash'\nkeep = ['body']\n{more}"));
        table.put_with(1, json!({ "body": null })).put_with(2, json!({ "body": "text" }));
        topic.send(&table.news());
        product.until_end().finish();
        topic.send(&table.put_with(1, json!({ "body": "__debezium_unavailable_value" })).news());
        product.until_end().finish();
        assert_eq!(get(&product, "1")["value"], json!({ "body": null }));
        product.start(&["verify", "item"]).finish();
        let keys = product.start(&["keys", "--json"]).finish().replace(' ', "");
        assert!(keys.contains(r#""live":2,"#), "{keys}");

        topic.send(&table.truncate().news());
        product.until_end().finish();
        assert!(product.start(&["get", "item", "1"]).fail().contains("deleted"));
    }
}

#[test]
fn a_patch_is_merged_onto_a_row_without_fields() {
    let product = Product::with(
        "[projections.item]\ntopics = ['items']\nconnector = 'events'\nnamespace = 'shop'\n\
         layout = 'hash'\npatch = true",
    );
    let patches =
        [json!({ "a": 1 }), json!({ "a": null }), json!({ "b": 2 })].map(|it| Line::new(1, it));
    for (count, expected) in [(2, json!({})), (3, json!({ "b": 2 }))] {
        product.run_file(&patches[..count]).finish();
        assert_eq!(get(&product, "1")["value"], expected);
    }
}
