//! A resync meets writers, other signals, failures and kills.

use std::time::Duration;

use serde_json::{Value, json};

use super::Chain;
use crate::rig::{Connector, Database, Engine, Rows, Worker};
use crate::writers::Writers;

#[test]
fn postgres_is_asked_for_ids_with_and_without_quotes() {
    asks_for_ids(Engine::Postgres);
}

#[test]
fn mysql_is_asked_for_ids_with_and_without_quotes() {
    asks_for_ids(Engine::MySql);
}

#[test]
fn postgres_is_resynced_through_overlaps_and_kills() {
    survives_overlaps_and_kills(Engine::Postgres);
}

#[test]
fn mysql_is_resynced_through_overlaps_and_kills() {
    survives_overlaps_and_kills(Engine::MySql);
}

fn resync(chain: &Chain, ids: &[&str]) -> Value {
    let output = chain.projection.start(&[&["resync", "row", "--json"], ids].concat()).finish();
    serde_json::from_str(output.lines().last().unwrap()).unwrap()
}

/// Whether the whole table was requested, and how many rows were added, changed and removed.
fn outcome(report: &Value) -> Value {
    json!([report["whole_table"], report["added"], report["changed"], report["removed"]])
}

fn asks_for_ids(engine: Engine) {
    let database = Database::create(engine);
    let (backslash, query) = match engine {
        Engine::Postgres => (r"\", "SELECT to_jsonb(items) FROM items"),
        _ => (r"\\", "SELECT JSON_OBJECT('id', id, 'n', n) FROM items"),
    };
    database.run(&format!(
        "CREATE TABLE items (id varchar(40) PRIMARY KEY, n int);
         INSERT INTO items VALUES ('plain', 0), ('o''brien', 0), ('a{backslash}', 0), ('x\"y', 0);"
    ));
    let table = || -> Rows { database.rows(query) };
    let mut chain = Chain::of(&database, "2m");
    let _connector =
        Connector::shared(&database.name, chain.connector_settings.clone()).supervised();
    let _consumer = chain.projection.consume();
    chain.projection.await_rows(&table());
    database.run("INSERT INTO items VALUES ('streamed', 0)");
    chain.projection.await_rows(&table());

    database.run_unseen("UPDATE items SET n = 1 WHERE id IN ('plain', 'o''brien')");
    assert_eq!(outcome(&resync(&chain, &["plain", "absent"])), json!([false, 0, 1, 0]));
    database.run_unseen("DELETE FROM items WHERE id LIKE 'a%'");
    assert_eq!(outcome(&resync(&chain, &["o'brien", r"a\"])), json!([true, 0, 1, 1]));
    let before = table();
    chain.projection.assert_rows(&before);
    let signals = chain.signals.records().iter();
    let filters = signals.map(|signal| &signal.value["data"]["additional-conditions"][0]["filter"]);
    let filters: Vec<_> = filters.filter_map(Value::as_str).collect();
    assert!(filters.iter().all(|it| it.ends_with(" IN ('absent','plain')")), "{filters:?}");

    database.run_unseen("ALTER TABLE items RENAME TO elsewhere");
    let output = chain.projection.start(&["resync", "row"]).fail();
    assert!(output.contains("items has failed with"), "{output}");
    chain.projection.assert_rows(&before);
}

fn survives_overlaps_and_kills(engine: Engine) {
    let database = Database::create(engine);
    let mut writers = Writers::create_table(&database);
    let quiet: Vec<_> = (100..700).map(|id| format!("({id}, 0, 0, 'quiet')")).collect();
    database.run(&format!("INSERT INTO items VALUES {}", quiet.join(",")));
    let mut chain = Chain::of(&database, "10s");
    if engine == Engine::Postgres {
        chain = chain.with_signal_table(&database);
    }
    let mut worker = Worker::start_with(Duration::from_millis(200), false);
    let connector = Connector::start(&worker.url, &database.name, chain.connector_settings.clone())
        .supervised();
    let mut consumer = chain.projection.consume();
    writers.start().finish();
    chain.projection.await_rows(&writers.table());
    connector.await_offsets();

    // The consumer misses the records of a burst, and so asks for the table.
    consumer.kill();
    database.run_unseen("DELETE FROM items WHERE id >= 690");
    let before = chain.topic.len();
    writers.start().finish();
    chain.topic.await_len(before + 100);
    chain.topic.expire();
    let (before, burst) = (chain.topic.len(), writers.start());
    consumer = chain.projection.consume();
    let quiet_ids: Vec<_> = (100..690).map(|id| id.to_string()).collect();
    let mut reader = chain.projection.reader();
    let mut assert_no_row_is_missing = || assert_eq!(reader.get(&quiet_ids).len(), quiet_ids.len());

    chain.signals.await_len(1);
    let table = database.topic_name("items").split_once('.').unwrap().1.to_owned();
    let condition = json!({ "data-collection": table, "filter": "id < 102" });
    let data = json!({ "data-collections": [table], "additional-conditions": [condition] });
    let signal = json!({ "id": "by hand", "type": "execute-snapshot", "data": data });
    chain.signals.send(&database.name, &signal);
    chain.topic.await_len(before + 100);
    consumer.kill();
    assert_no_row_is_missing();
    burst.finish();

    let (signals, burst) = (chain.signals.len(), writers.start());
    let consumer = chain.projection.consume();
    chain.signals.await_len(signals + 1);
    chain.topic.await_len(chain.topic.len() + 50);
    worker.kill_and_restart();
    assert_no_row_is_missing();
    connector.register();
    burst.finish();
    crate::support::wait_for("the end of the resync", || {
        assert_no_row_is_missing();
        consumer.output().contains("row is complete again")
    });
    chain.projection.await_rows(&writers.table());
    chain.await_live();
}
