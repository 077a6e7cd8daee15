//! PostgreSQL, Debezium and Kafka, which all lanes share, and their faults.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Weak;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::Duration;

use serde_json::json;

use crate::lane::Progress;
use crate::plan::{Plan, setting};
use crate::report::{self, Report};
use crate::rig::{Connector, Database, Engine, Topic, Worker};
use crate::support::{OWN_SERVICES, service, unique, wait_for};
use crate::table;

/// A folder of `scripts/services`, whose servers end with it.
struct Services(PathBuf);

impl Services {
    fn run(&self, arguments: &[&str]) -> String {
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/services"));
        // The broker is too short-lived for Java's optimising compiler to pay.
        script.env("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1");
        let output = script.args(arguments).env("IFNEWER_SERVICES_DIR", &self.0).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}

impl Drop for Services {
    fn drop(&mut self) {
        self.run(&["down"]);
    }
}

pub struct Servers {
    worker: Worker,
    services: Services,
}

impl Servers {
    pub fn start(plan: &Plan) -> Self {
        let folder =
            setting("SERVICES_DIR").unwrap_or(std::env::temp_dir().join(unique("ifnewer-chaos")));
        let services = Services(folder);
        let variable = |line: &str| {
            let (name, value) = line.strip_prefix("export ")?.split_once('=')?;
            Some((name.into(), value.trim_matches('\'').into()))
        };
        // `redis` is for the paths of its flavours.
        let variables = services.run(&["up", "kafka", "postgres", "redis"]);
        OWN_SERVICES.set(variables.lines().filter_map(variable).collect()).unwrap();
        // What came after the last stored offset is sent again after a kill.
        let worker = Worker::start_with(Duration::from_secs(3), plan.changes > 100_000);
        Self { worker, services }
    }

    pub fn save_log(&self, path: &Path) {
        std::fs::write(path, self.worker.process.output()).unwrap();
    }
}

/// A round's database, with a table and a topic for each lane.
pub struct Source {
    connector: Connector,
    topics: Vec<Topic>,
    signals: Topic,
    pub database: Database,
}

impl Source {
    pub fn create(plan: &Plan, servers: &Servers) -> Self {
        let database = Database::create(Engine::Postgres);
        database.run(&plan.roles.iter().map(|&role| table::schema(role)).collect::<String>());
        database.run("CREATE TABLE signals (id text PRIMARY KEY, type text, data text)");
        let names = || plan.roles.iter().map(|role| role.name());
        let mut topics: Vec<_> =
            names().map(|name| Topic::create(&database.topic_name(name))).collect();
        let signals = Topic::create_with(&signal_topic(&database), 1);
        topics.push(Topic::create_with(&notification_topic(&database), 1));
        let settings = json!({
            "table.include.list": names().chain(["signals"]).map(|name| format!("public.{name}")).collect::<Vec<_>>().join(","),
            "publication.autocreate.mode": "filtered",
            "snapshot.mode": "no_data",
            "retriable.restart.connector.wait.ms": 500,
            "status.update.interval.ms": 1000,
            "statistics.metrics.enabled": false,
            "extended.headers.enabled": false,
            "poll.interval.ms": 50,
            "max.batch.size": 4096,
            "max.queue.size": 16384,
            "producer.override.batch.size": 262_144,
            "producer.override.linger.ms": 20,
            "producer.override.compression.type": "lz4",
            // The connector finds an added partition within this time.
            "producer.override.metadata.max.age.ms": 1000,
            "signal.data.collection": "public.signals",
            "signal.enabled.channels": "source,kafka",
            "signal.kafka.topic": signals.name,
            "signal.kafka.bootstrap.servers": service("KAFKA_BROKERS"),
            "signal.poll.interval.ms": 200,
            "notification.enabled.channels": "sink",
            "notification.sink.topic.name": notification_topic(&database),
            "heartbeat.interval.ms": 200,
            "incremental.snapshot.chunk.size": 4096,
        });
        let settings = [database.connector_settings(), Connector::schemas(false), settings];
        let connector =
            Connector::start(&servers.worker.url, &database.name, settings).supervised();
        let source = Self { connector, topics, signals, database };
        source.await_slot(
            "active_pid IN (SELECT pid FROM pg_stat_replication WHERE state = 'streaming')",
        );
        source
    }

    fn await_slot(&self, condition: &str) {
        let name = &self.database.name;
        let query = format!(
            "SELECT 1 FROM pg_replication_slots WHERE slot_name = '{name}' AND {condition}"
        );
        wait_for(condition, || !self.database.run(&query).is_empty());
    }

    /// Spreads its faults over the lanes' own.
    pub fn disturb(
        &self,
        plan: &Plan,
        round: usize,
        servers: &mut Servers,
        lanes: &[Weak<Progress>],
        report: &Report,
    ) {
        let await_lanes = |percent| {
            while lanes.iter().filter_map(Weak::upgrade).any(|lane| lane.load(Relaxed) < percent) {
                sleep(Duration::from_millis(100));
            }
        };
        // The first transaction has no position, so a repeat of it could not be recognised.
        await_lanes(1);
        let past_the_first = self.database.run("SELECT pg_current_wal_lsn()");
        if lanes.iter().any(|lane| lane.strong_count() > 0) {
            self.await_slot(&format!("confirmed_flush_lsn > '{}'", past_the_first.trim()));
        }

        let victims = ["connect", "postgres", "kafka", "postgres"].into_iter().cycle();
        let victims = victims.skip(round * plan.source_faults).take(plan.source_faults);
        for (done, name) in victims.enumerate() {
            await_lanes(70 * (done + 1) / (plan.source_faults + 1));
            report.note(format_args!("next: {name}"));
            if name == "connect" {
                servers.save_log(&report.folder.join(format!("connect-{done}.log")));
                servers.worker.kill_and_restart();
                self.connector.register();
            } else {
                servers.services.run(&["crash", name]);
            }
            report.fault(&format!("{name} killed"));
        }
    }

    /// A killed broker would go through the old topics at every start.
    pub fn remove(self, report: &Report) {
        report.count(report::RESYNCS, self.signals.len());
        self.signals.delete();
        drop(self.connector);
        self.topics.into_iter().for_each(Topic::delete);
    }
}

fn signal_topic(database: &Database) -> String {
    format!("{}-signals", database.name)
}

fn notification_topic(database: &Database) -> String {
    format!("{}-notifications", database.name)
}

/// The body of a projection's `resync` table. A killed connector loses the signal that it is
/// working on, so the timeout is short.
pub fn resync_settings(database: &Database) -> String {
    let (signals, notifications) = (signal_topic(database), notification_topic(database));
    format!("signal_topic = '{signals}'\nnotification_topic = '{notifications}'\ntimeout = '10s'")
}
