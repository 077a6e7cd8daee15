//! A TRUNCATE reaches one partition and one consumer, and empties the keys of all.

use serde_json::json;

use super::{Chain, database_with, table};

fn fill(first: u32, last: u32, note: &str) -> String {
    format!("INSERT INTO items SELECT n, '{note}' FROM generate_series({first}, {last}) n;")
}

#[test]
fn truncate_removes_earlier_rows_and_keeps_later_ones() {
    let database = database_with(&format!(
        "CREATE TABLE items (id int PRIMARY KEY, note text); {}",
        fill(1, 200, "snapshot"),
    ));
    let chain = Chain::start(&database, [json!({ "skipped.operations": "none" })]);
    let _second = chain.projection.consume();
    chain.topic.await_members(&chain.projection.group(), 2);
    database.run(&fill(201, 400, "streamed"));
    chain.projection.await_rows(&table(&database));

    database.run("TRUNCATE items");
    chain.projection.await_rows(&table(&database));

    // Ids are reused, and rows on both sides of the truncate share its commit time.
    database.run(&format!(
        "{} BEGIN; {} TRUNCATE items; {} COMMIT; {}",
        fill(1, 300, "before"),
        fill(301, 600, "before, same transaction"),
        fill(250, 350, "after, same transaction"),
        fill(1, 50, "after"),
    ));
    let expected = table(&database);
    assert_eq!(expected.len(), 151);
    chain.settle_on(&expected);

    let rebuilt = crate::rig::Projection::of(&chain.topic);
    rebuilt.replay();
    rebuilt.assert_rows(&expected);
}
