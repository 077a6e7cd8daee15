//! An incremental snapshot fills in the rows that the stream never carried, beside live writers.

use serde_json::json;

use super::{Chain, database_with};
use crate::writers::{IDS, Writers};

#[test]
fn incremental_snapshot_runs_beside_writers() {
    let database =
        database_with("CREATE TABLE signals (id text PRIMARY KEY, type text, data text)");
    let mut writers = Writers::create_table(&database);
    database.run(&format!(
        "INSERT INTO items SELECT n, 0, 0, 'only in the snapshot' FROM generate_series({}, 100) n",
        IDS.end,
    ));
    let mut chain = Chain::start(
        &database,
        [json!({
            "snapshot.mode": "no_data",
            "signal.data.collection": "public.signals",
            "incremental.snapshot.chunk.size": 5,
        })],
    );

    let burst = writers.start();
    chain.topic.await_len(50);
    database.run(
        r#"INSERT INTO signals VALUES ('1', 'execute-snapshot', '{"data-collections": ["public.items"]}')"#,
    );
    burst.finish();
    writers.start().finish();

    chain.settle_on(&writers.table());
    chain.topic.await_record("a row of the incremental snapshot", |record| {
        record.value["source"]["snapshot"] == "incremental"
    });
}
