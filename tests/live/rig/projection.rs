//! The binary under test, and the keys it writes.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use redis::Commands;
use serde_json::Value;
use tempfile::TempDir;

use super::Topic;
use crate::support::{Process, eventually, service, unique};

/// Live rows by id.
pub type Rows = BTreeMap<String, Value>;

/// One topic projected into a namespace of its own.
pub struct Projection {
    /// More settings for the consumers that start from now on.
    pub settings: &'static str,
    pub redis_url: String,
    topic: String,
    namespace: String,
    folder: TempDir,
}

impl Projection {
    pub fn of(topic: &Topic) -> Self {
        Self {
            settings: "",
            redis_url: service("REDIS_URL"),
            topic: topic.name.clone(),
            namespace: unique("live"),
            folder: TempDir::new().unwrap(),
        }
    }

    /// The consumer group that `consume` joins.
    pub fn group(&self) -> String {
        format!("{}.row", self.namespace)
    }

    /// Starts a consumer, which runs until it is dropped.
    pub fn consume(&self) -> Process {
        Process::spawn(&mut self.run(&self.namespace), "")
    }

    /// Reads the whole topic again in a new group, into the same keys.
    pub fn replay(&self) {
        Process::spawn(self.run(&unique("replay")).arg("--until-end"), "").finish();
    }

    /// Starts another command, for the group that `consume` joins.
    pub fn start(&self, arguments: &[&str]) -> Process {
        Process::spawn(self.command(&self.namespace).args(arguments), "")
    }

    fn run(&self, group: &str) -> Command {
        let mut command = self.command(group);
        command.arg("run");
        command
    }

    fn command(&self, group: &str) -> Command {
        let Self { settings, topic, namespace, redis_url: redis, .. } = self;
        let brokers = service("KAFKA_BROKERS");
        let config = format!(
            r#"
            [kafka]
            brokers = "{brokers}"
            group = "{group}"

            [kafka.properties]
            "session.timeout.ms" = "3000"
            "heartbeat.interval.ms" = "200"

            [redis]
            url = "{redis}"

            [projections.row]
            topics = ["{topic}"]
            connector = "debezium"
            namespace = "{namespace}"
            {settings}
            "#
        );
        let path = self.folder.path().join(unique("config") + ".toml");
        std::fs::write(&path, config).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_ifnewer"));
        command.arg("-c").arg(path);
        command
    }

    pub fn reader(&self) -> Reader {
        let client = redis::Client::open(&*self.redis_url).unwrap();
        Reader {
            redis: client.get_connection().unwrap(),
            prefix: format!("{}:row:v1:", self.namespace),
        }
    }

    /// Waits until Redis holds these rows and no others.
    pub fn await_rows(&self, expected: &Rows) {
        let mut reader = self.reader();
        let ids: Vec<_> = expected.keys().cloned().collect();
        // Listing the keys is slow on a shared Redis, so the cheap half is awaited first.
        eventually(|| differences(&reader.get(&ids), expected));
        eventually(|| differences(&reader.rows(), expected));
    }

    /// Waits until Redis holds a row with this id.
    pub fn await_row(&self, id: &str) -> Value {
        let mut reader = self.reader();
        eventually(|| reader.get(&[id.into()]).remove(id).ok_or(format!("no row {id}")))
    }

    pub fn assert_rows(&self, expected: &Rows) {
        differences(&self.reader().rows(), expected).unwrap_or_else(|why| panic!("{why}"));
    }
}

/// Reads as an application would: no `value`, no row.
pub struct Reader {
    redis: redis::Connection,
    prefix: String,
}

impl Reader {
    /// The live rows among `ids`, at one instant.
    pub fn get(&mut self, ids: &[String]) -> Rows {
        if ids.is_empty() {
            return Rows::new();
        }
        let keys: Vec<_> = ids.iter().map(|id| format!("{}{id}", self.prefix)).collect();
        let entries: Vec<Option<String>> =
            redis::cmd("MGET").arg(keys).query(&mut self.redis).unwrap();
        let row = |(id, entry): (&String, Option<String>)| {
            let mut entry: Value = serde_json::from_str(&entry?).unwrap();
            Some((id.clone(), entry.get_mut("value")?.take()))
        };
        ids.iter().zip(entries).filter_map(row).collect()
    }

    pub fn rows(&mut self) -> Rows {
        let keys: Vec<String> = self.redis.keys(format!("{}*", self.prefix)).unwrap();
        let ids: Vec<_> = keys.iter().map(|key| key[self.prefix.len()..].to_owned()).collect();
        self.get(&ids)
    }
}

fn differences(actual: &Rows, expected: &Rows) -> Result<(), String> {
    let show = |rows: &Rows, id| rows.get(id).map_or("no row".into(), Value::to_string);
    let ids: BTreeSet<_> = actual.keys().chain(expected.keys()).collect();
    let lines: Vec<_> = ids
        .into_iter()
        .filter(|id| actual.get(*id) != expected.get(*id))
        .map(|id| {
            format!(
                "{id}: Redis has {:.400}, expected {:.400}",
                show(actual, id),
                show(expected, id)
            )
        })
        .collect();
    lines.is_empty().then_some(()).ok_or(lines.join("\n"))
}
