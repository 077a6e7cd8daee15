//! By default, a partitioned table's own topic gets its snapshot and none of its changes.

use serde_json::json;

use super::{Chain, database_with, table};
use crate::rig::{Projection, Topic};
use crate::support::{Process, eventually};

/// Waits until `command` ends with this exit code, and returns its output.
fn await_exit(command: impl Fn() -> Process, code: i32) -> String {
    eventually(|| {
        let mut process = command();
        let has_code = process.await_end().code() == Some(code);
        has_code.then(|| process.output()).ok_or_else(|| process.output())
    })
}

#[test]
fn it_is_not_live_until_its_changes_come_to_its_own_topic() {
    let database = database_with(
        "CREATE TABLE items (id int PRIMARY KEY, note text) PARTITION BY RANGE (id);
         CREATE TABLE items_old PARTITION OF items FOR VALUES FROM (0) TO (100);
         CREATE TABLE items_new PARTITION OF items FOR VALUES FROM (100) TO (200);
         INSERT INTO items SELECT n, 'snapshot' FROM generate_series(1, 20) n;

         CREATE TABLE orders (id int PRIMARY KEY, note text);
         CREATE TABLE orders_items (id int PRIMARY KEY, note text);
         INSERT INTO orders VALUES (1, 'an order'), (2, 'another');
         INSERT INTO orders_items VALUES (1, 'an item');
         CREATE TABLE signals (id text PRIMARY KEY, type text, data text)",
    );
    let orders = Projection::of(&Topic::create(&database.topic_name("orders")));
    let chain = Chain::start(&database, [json!({ "signal.data.collection": "public.signals" })]);
    chain.projection.await_rows(&table(&database));

    database.run("INSERT INTO orders_items VALUES (2, 'b'); INSERT INTO items VALUES (150, 'new')");
    let check = await_exit(|| chain.projection.start(&["check"]), 1);
    let remedy = "ALTER PUBLICATION dbz_publication SET (publish_via_partition_root = true)";
    assert!(check.contains("public.items_new") && check.contains(remedy), "{check}");
    let status = chain.projection.start(&["status"]).fail();
    assert!(status.contains("incomplete") && status.contains(remedy), "{status}");
    chain.consumer.await_output(remedy);
    orders.start(&["check"]).finish();

    database.run(remedy);
    database.run(
        r#"INSERT INTO signals VALUES ('1', 'execute-snapshot', '{"data-collections": ["public.items"]}');
           UPDATE items SET note = 'changed' WHERE id = 1"#,
    );
    chain.projection.await_rows(&table(&database));
    chain.projection.start(&["check"]).finish();
    chain.projection.start(&["status"]).finish();
}
