//! ExtractNewRecordState in each delete mode, recognised without settings.

use serde_json::json;

use super::{Chain, database_with, table};
use crate::rig::Connector;

#[test]
fn tombstone() {
    follows_the_table("tombstone");
}

#[test]
fn delete_to_tombstone() {
    follows_the_table("delete-to-tombstone");
}

#[test]
fn rewrite() {
    follows_the_table("rewrite");
}

#[test]
fn rewrite_with_tombstone() {
    follows_the_table("rewrite-with-tombstone");
}

#[test]
fn drop() {
    follows_the_table("drop");
}

/// Once with schemas and added fields, which must not be stored, and once with neither.
fn follows_the_table(mode: &str) {
    let added =
        json!({ "transforms.flatten.add.fields": "op,table,lsn,source.ts_ms,source.sequence" });
    for (schemas, fields) in [(true, added), (false, json!({}))] {
        let database = database_with(
            "CREATE TABLE items (id int PRIMARY KEY, note text);
             INSERT INTO items SELECT n, 'snapshot' FROM generate_series(1, 4) n;",
        );
        let flatten = json!({
            "transforms": "flatten",
            "transforms.flatten.type": "io.debezium.transforms.ExtractNewRecordState",
            "transforms.flatten.delete.tombstone.handling.mode": mode,
        });
        let chain = Chain::start(&database, [Connector::schemas(schemas), flatten, fields]);
        let snapshot = table(&database);
        chain.projection.await_rows(&snapshot);

        database.run(
            "UPDATE items SET note = NULL WHERE id = 1;
             DELETE FROM items WHERE id IN (2, 3);
             INSERT INTO items VALUES (3, 'again'), (5, 'new');
             UPDATE items SET id = 6 WHERE id = 4;",
        );
        // In `drop` mode no delete reaches the topic, so deleted rows stay.
        let mut expected = if mode == "drop" { snapshot } else { Default::default() };
        expected.extend(table(&database));
        chain.settle_on(&expected);
    }
}
