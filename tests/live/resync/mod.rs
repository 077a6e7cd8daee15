//! Redis is mended from the database, through Debezium's signals.

mod faults;
mod unattended;

use serde_json::{Value, json};

use crate::rig::{Database, Projection, Topic};
use crate::support::{Redis, service, wait_for};

/// The topics of a connector that takes signals, and a projection of its table `items` into a Redis
/// of its own.
struct Chain {
    topic: Topic,
    signals: Topic,
    projection: Projection,
    redis: Redis,
    connector_settings: [Value; 2],
}

impl Chain {
    /// `timeout` is that of the `resync` section.
    fn of(database: &Database, timeout: &str) -> Self {
        let topic = Topic::create(&database.topic_name("items"));
        let signals = Topic::create(&format!("{}-signals", database.name));
        let notifications = format!("{}-notifications", database.name);
        let redis = Redis::start();
        let mut projection = Projection::of(&topic);
        projection.redis_url = redis.url();
        projection.settings = format!(
            "[projections.row.resync]\nsignal_topic = '{}'\nnotification_topic = '{notifications}'\n\
             timeout = '{timeout}'",
            signals.name
        )
        .leak();
        let signalling = json!({
            "read.only": true,
            "signal.enabled.channels": "kafka",
            "signal.kafka.topic": signals.name,
            "signal.kafka.bootstrap.servers": service("KAFKA_BROKERS"),
            "signal.poll.interval.ms": 50,
            "notification.enabled.channels": "sink",
            "notification.sink.topic.name": notifications,
            // With a short pause, the streaming thread meddles with nearly every first chunk.
            "poll.interval.ms": 500,
            "heartbeat.interval.ms": 100,
            // An idle MySQL ends a chunk only with its own heartbeat, which follows this setting.
            "connect.keep.alive.interval.ms": 1000,
            "incremental.snapshot.chunk.size": 20,
        });
        let connector_settings = [database.connector_settings(), signalling];
        Self { topic, signals, projection, redis, connector_settings }
    }

    /// Has the connector mark its chunks in a table of PostgreSQL, in place of `read.only`.
    fn with_signal_table(mut self, database: &Database) -> Self {
        database.run("CREATE TABLE signals (id text PRIMARY KEY, type text, data text)");
        let signalling = &mut self.connector_settings[1];
        signalling["read.only"] = false.into();
        signalling["signal.enabled.channels"] = "source,kafka".into();
        signalling["signal.data.collection"] = "public.signals".into();
        signalling["poll.interval.ms"] = 10.into();
        self
    }

    fn await_live(&self) {
        wait_for("the state live", || self.projection.start(&["status"]).await_end().success());
    }
}
