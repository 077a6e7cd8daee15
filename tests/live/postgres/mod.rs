//! PostgreSQL as people run it: column types, large values, schema changes and connector options.

mod alter_table;
mod catalog;
mod deferrable_key;
mod flattened;
mod incremental_snapshot;
mod partitioned_table;
mod toast;
mod truncate;
mod types;

use serde_json::Value;

use crate::rig::{Connector, Database, Engine, Projection, Rows, Topic};
use crate::support::{Process, wait_for};

/// The table `items`, captured on the shared worker and projected by one consumer.
struct Chain {
    projection: Projection,
    topic: Topic,
    consumer: Process,
    _connector: Connector,
}

impl Chain {
    /// Returns once the connector streams, so that later changes are not part of its snapshot.
    fn start(database: &Database, settings: impl IntoIterator<Item = Value>) -> Self {
        let topic = Topic::create(&database.topic_name("items"));
        let projection = Projection::of(&topic);
        let consumer = projection.consume();
        let settings = [database.connector_settings()].into_iter().chain(settings);
        let connector = Connector::shared(&database.name, settings);
        await_streaming(database);
        Self { projection, topic, consumer, _connector: connector }
    }

    /// Waits for these rows, and checks that a replay of the whole topic leaves them alone.
    fn settle_on(&self, expected: &Rows) {
        self.projection.await_rows(expected);
        self.projection.replay();
        self.projection.assert_rows(expected);
    }
}

fn await_streaming(database: &Database) {
    let streaming = "SELECT 1 FROM pg_stat_replication JOIN pg_stat_activity USING (pid)
                     WHERE datname = current_database() AND sent_lsn IS NOT NULL";
    wait_for("the connector to stream", || !database.run(streaming).is_empty());
}

fn database_with(sql: &str) -> Database {
    let database = Database::create(Engine::Postgres);
    database.run(sql);
    database
}

/// The table in PostgreSQL's own JSON, which for plain columns is what Redis should hold.
fn table(database: &Database) -> Rows {
    database.rows("SELECT to_jsonb(items) FROM items")
}
