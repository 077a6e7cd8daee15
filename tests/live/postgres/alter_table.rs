//! Each row is read with the schema that it was written under.

use serde_json::json;

use super::{Chain, database_with};

#[test]
fn columns_are_added_dropped_renamed_and_retyped_mid_stream() {
    let database = database_with(
        "CREATE TABLE items (id int PRIMARY KEY, price numeric(8,2), due int, note text);
         INSERT INTO items VALUES (1, 1.25, 19782, 'untouched'), (2, 2.5, 0, 'updated');",
    );
    let chain = Chain::start(&database, []);
    // On the wire `due` stays the same number and `price` stays bytes: only the schemas tell.
    database.run(
        "INSERT INTO items VALUES (3, 1.25, 19782, 'first schema');
         ALTER TABLE items ADD extra jsonb;
         INSERT INTO items VALUES (4, 1.25, 19782, 'added', '{\"a\": 1}');
         ALTER TABLE items ALTER price TYPE numeric(10,4), ALTER due TYPE date USING date '1970-01-01' + due;
         INSERT INTO items VALUES (5, 1.25, '2024-02-29', 'retyped', NULL);
         ALTER TABLE items DROP extra;
         ALTER TABLE items RENAME note TO remark;
         UPDATE items SET price = 3 WHERE id = 2;",
    );
    let rows = [
        json!({ "id": 1, "price": "1.25", "due": 19782, "note": "untouched" }),
        json!({ "id": 2, "price": "3.0000", "due": "1970-01-01", "remark": "updated" }),
        json!({ "id": 3, "price": "1.25", "due": 19782, "note": "first schema" }),
        json!({ "id": 4, "price": "1.25", "due": 19782, "note": "added", "extra": { "a": 1 } }),
        json!({ "id": 5, "price": "1.2500", "due": "2024-02-29", "note": "retyped", "extra": null }),
    ];
    chain.settle_on(&rows.map(|row| (row["id"].to_string(), row)).into());
}
