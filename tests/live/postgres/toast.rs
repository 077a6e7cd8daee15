//! An update that leaves a large column alone sends a placeholder; Redis keeps the value.

use serde_json::{Value, json};

use super::{Chain, database_with};
use crate::rig::Connector;

/// A column's name and type, and an expression for a value too large to stay in its row.
const LARGE: [(&str, &str, &str); 8] = [
    ("body", "text", "string_agg(md5(n::text), '')"),
    ("document", "jsonb", "jsonb_object_agg(n, md5(n::text))"),
    ("blob", "bytea", "decode(string_agg(md5(n::text), ''), 'hex')"),
    ("texts", "text[]", "array_agg(md5(n::text))"),
    ("ints", "int[]", "array_agg(n)"),
    ("bigints", "bigint[]", "array_agg(n * 1000000000000)"),
    ("uuids", "uuid[]", "array_agg(md5(n::text)::uuid)"),
    ("pairs", "hstore", "hstore(array_agg(n::text), array_agg(md5(n::text)))"),
];

fn each_column(format: impl Fn(&str, &str, &str) -> String) -> String {
    LARGE.map(|(name, kind, value)| format(name, kind, value)).concat()
}

fn insert(id: u32) -> String {
    let values = each_column(|_, _, value| format!(", {value}"));
    format!("INSERT INTO items SELECT {id}, 0{values} FROM generate_series(1, 1000) n;")
}

#[test]
fn large_values_are_kept_with_schemas() {
    large_values_are_kept(true);
}

#[test]
fn large_values_are_kept_without_schemas() {
    large_values_are_kept(false);
}

fn large_values_are_kept(schemas: bool) {
    let database = database_with(&format!(
        "CREATE EXTENSION hstore; CREATE TABLE items (id int PRIMARY KEY, visits int{}); {} {}",
        each_column(|name, kind, _| format!(", {name} {kind}")),
        each_column(|name, _, _| format!("ALTER TABLE items ALTER {name} SET STORAGE EXTERNAL;")),
        insert(1),
    ));
    let mut chain = Chain::start(&database, [Connector::schemas(schemas)]);
    database.run(&insert(2));
    let (from_snapshot, from_stream) =
        (chain.projection.await_row("1"), chain.projection.await_row("2"));
    for (name, ..) in LARGE {
        assert!(from_stream[name].to_string().len() > 3000, "{name} is {}", from_stream[name]);
    }

    // Row 3's insert and updates are one transaction, and so likely one batch.
    database.run(&format!(
        "UPDATE items SET visits = 1;
         UPDATE items SET body = 'short', ints = NULL WHERE id = 2;
         BEGIN; {} UPDATE items SET visits = 2; UPDATE items SET visits = 3; COMMIT;",
        insert(3),
    ));
    let with = |base: &Value, changes: Value| {
        let mut row = base.clone();
        row.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        (row["id"].to_string(), row)
    };
    chain.settle_on(
        &[
            with(&from_snapshot, json!({ "visits": 3 })),
            with(&from_stream, json!({ "visits": 3, "body": "short", "ints": null })),
            with(&from_stream, json!({ "visits": 3, "id": 3 })),
        ]
        .into(),
    );

    let is_placeholder = |value: &Value| !value.is_null() && value.to_string().len() < 200;
    chain.topic.await_record("an update with a placeholder in every large column", |record| {
        LARGE.iter().all(|(name, ..)| is_placeholder(&record.value["after"][name]))
    });
}
