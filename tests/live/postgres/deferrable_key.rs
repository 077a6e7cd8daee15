//! A deferrable key lets two rows share an id until the statement ends.

use serde_json::json;

use super::{Chain, database_with, table};

#[test]
fn shifted_keys_are_refused_and_a_snapshot_mends_them() {
    let database = database_with(
        "CREATE TABLE items (id int PRIMARY KEY DEFERRABLE, note text);
         ALTER TABLE items REPLICA IDENTITY FULL;
         INSERT INTO items VALUES (1, 'a'), (2, 'b'), (3, 'c');
         CREATE TABLE signals (id text PRIMARY KEY, type text, data text)",
    );
    let mut chain =
        Chain::start(&database, [json!({ "signal.data.collection": "public.signals" })]);
    chain.projection.await_rows(&table(&database));

    database.run("UPDATE items SET id = id + 1");
    chain.consumer.await_output("deferrable");

    chain.projection.settings = "on_error = 'skip'";
    chain.consumer = chain.projection.consume();
    database.run(
        r#"INSERT INTO signals VALUES ('1', 'execute-snapshot', '{"data-collections": ["public.items"]}')"#,
    );
    chain.projection.await_rows(&table(&database));
    chain.consumer.await_output("incomplete: a change of a deferrable key was passed over");
}
