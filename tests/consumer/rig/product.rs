//! The binary with a configuration and a Redis of its own.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::{Line, Redis, Table, Topic, advised_command};
use crate::support::{Process, eventually, service, unique};

/// Live rows by id.
pub type Rows = BTreeMap<String, Value>;

pub struct Product {
    pub redis: Redis,
    pub folder: TempDir,
    pub group: String,
    /// The tables after `[kafka]` and `[redis]`.
    pub tables: String,
    pub environment: Vec<(String, String)>,
}

impl Product {
    pub const PREFIX: &str = "shop:item:v1:";

    /// One Debezium projection, `item`, with `more` settings.
    pub fn on(topic: &str, more: &str) -> Self {
        Self::with(&format!(
            "[projections.item]\ntopics = ['{topic}']\nconnector = 'debezium'\nnamespace = 'shop'\n{more}"
        ))
    }

    pub fn with(tables: &str) -> Self {
        let (redis, folder) = (Redis::start(), TempDir::new().unwrap());
        Self {
            redis,
            folder,
            group: unique("group"),
            tables: tables.into(),
            environment: Vec::new(),
        }
    }

    pub fn set(&mut self, variable: &str, value: impl ToString) -> &mut Self {
        self.environment.push((format!("IFNEWER_{variable}"), value.to_string()));
        self
    }

    /// The consumer group of `item`.
    pub fn item_group(&self) -> String {
        format!("{}.item", self.group)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.folder.path().join(name);
        std::fs::write(&path, content).unwrap();
        path
    }

    pub fn config(&self) -> String {
        format!(
            "[kafka]\nbrokers = '{}'\ngroup = '{}'\nproperties = {{ 'session.timeout.ms' = 3000, 'heartbeat.interval.ms' = 200 }}\n\n[redis]\nurl = '{}'\n\n{}",
            service("KAFKA_BROKERS"),
            self.group,
            self.redis.url(),
            self.tables
        )
    }

    pub fn start(&self, arguments: &[&str]) -> Process {
        let config = self.write(&(unique("config") + ".toml"), self.config());
        self.start_with(config, arguments)
    }

    pub fn start_with(&self, config: PathBuf, arguments: &[&str]) -> Process {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ifnewer"));
        command.args(arguments).arg("-c").arg(config).envs(self.environment.clone());
        Process::spawn(command.current_dir(self.folder.path()), "")
    }

    pub fn until_end(&self) -> Process {
        self.start(&["run", "--until-end"])
    }

    /// Waits until `status` shows this state for every partition of the first projection, and returns
    /// its report.
    pub fn await_state(&self, state: &str) -> Value {
        eventually(|| {
            let mut status = self.start(&["status", "--json"]);
            status.await_end();
            let output = status.output();
            let mut report: Value = serde_json::from_str(output.lines().last().unwrap()).unwrap();
            let report = report["projections"][0].take();
            let is_reached =
                report["partitions"].as_array().unwrap().iter().all(|it| it["state"] == state);
            is_reached.then_some(report).ok_or(output)
        })
    }

    /// Follows the remedy in `output`: has every row sent again, and runs the `prune` that it names.
    pub fn mend(&self, output: &str, topic: &Topic, table: &mut Table) {
        topic.send(&table.snapshot().news());
        self.until_end().fail();
        let advice = output.lines().rfind(|line| line.contains("ifnewer prune")).expect(output);
        self.start(&[advised_command(advice, "prune"), vec!["--yes"]].concat()).finish();
        self.until_end().finish();
        assert_eq!(self.rows(), table.rows);
    }

    /// Reads the topics again in a new group.
    pub fn rerun(&mut self) -> String {
        self.group = unique("group");
        self.until_end().finish()
    }

    /// Runs `lines` as a file of the topic `items`, numbered in order.
    pub fn run_file(&self, lines: &[Line]) -> Process {
        let numbered = (0..).zip(lines).map(|(offset, line)| Line {
            topic: "items".into(),
            offset,
            ..line.clone()
        });
        let text: String =
            numbered.map(|line| serde_json::to_string(&line).unwrap() + "\n").collect();
        self.start(&["run", "--from-file", self.write("records.jsonl", text).to_str().unwrap()])
    }

    /// Reads as an application would: no `value`, no row.
    pub fn rows_of(entries: BTreeMap<String, String>, prefix: &str) -> Rows {
        let row = |(key, entry): (String, String)| {
            let mut entry: Value = serde_json::from_str(&entry).unwrap();
            Some((key[prefix.len()..].to_owned(), entry.get_mut("value")?.take()))
        };
        entries.into_iter().filter_map(row).collect()
    }

    pub fn rows_at(&self, prefix: &str) -> Rows {
        Self::rows_of(self.redis.strings(&format!("{prefix}*")), prefix)
    }

    pub fn rows(&self) -> Rows {
        self.rows_at(Self::PREFIX)
    }

    pub fn await_rows(&self, expected: &Rows) {
        self.await_rows_at(Self::PREFIX, expected);
    }

    pub fn await_rows_at(&self, prefix: &str, expected: &Rows) {
        eventually(|| {
            let rows = self.rows_at(prefix);
            let wrong =
                rows.keys().chain(expected.keys()).find(|id| rows.get(*id) != expected.get(*id));
            wrong.map_or(Ok(()), |id| {
                Err(format!("{id} is {:?}, not {:?}", rows.get(id), expected.get(id)))
            })
        });
    }
}
