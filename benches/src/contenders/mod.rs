//! Who is measured, and how each is started. All of them run until they are stopped.

mod fetch;
mod guarded;
mod plain;
mod prebuilt;

use std::{collections::BTreeMap, env, fmt, fs, path::Path, process::Command};

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use jiff::Timestamp;
use rdkafka::ClientConfig;
use serde::{Deserialize, Serialize};

use crate::{
    generator::KEY_PREFIX,
    process::{Running, cores},
    servers::kafka::client_config,
    workload::{Format, Shape},
};

/// For every other contender that is built on librdkafka. Its own backoff would starve them; its
/// prefetch, far larger than ifnewer's, is left as it is.
const FETCH_TUNING: [(&str, &str); 2] =
    [("fetch.queue.backoff.ms", "2"), ("fetch.wait.max.ms", "250")];

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Contender {
    Ifnewer,
    Plain,
    Connect,
    Quix,
    Fetch,
    Redis,
    Guard,
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Ifnewer => "ifnewer",
            Self::Plain => "plain Rust",
            Self::Connect => "Kafka Connect (our sink)",
            Self::Quix => "Quix Streams",
            Self::Fetch => "limit: fetch only",
            Self::Redis => "limit: Redis, bare SET",
            Self::Guard => "limit: Redis, guarded",
        })
    }
}

/// One pass over a topic, by a new consumer group.
#[derive(Serialize, Deserialize)]
pub struct Job {
    shape: Shape,
    brokers: String,
    topic: String,
    group: String,
    fetch_tuning: BTreeMap<String, String>,
    redis_url: String,
    key_prefix: String,
    pub registry_url: Option<String>,
    /// Rows are stored as hashes.
    #[serde(default)]
    pub has_hashes: bool,
    /// More settings of ifnewer's projection, and perhaps more tables.
    pub settings: String,
}

impl Job {
    pub fn new(shape: Shape, brokers: &str, redis_url: &str) -> Self {
        Self {
            shape,
            brokers: brokers.into(),
            topic: shape.topic(),
            group: format!("bench-{}", Timestamp::now().as_microsecond()),
            fetch_tuning: FETCH_TUNING.map(|(name, value)| (name.into(), value.into())).into(),
            redis_url: redis_url.into(),
            key_prefix: KEY_PREFIX.into(),
            registry_url: None,
            has_hashes: false,
            settings: String::new(),
        }
    }

    pub fn start_ifnewer(&self, arguments: &[&str]) -> Result<Running> {
        let folder = tempfile::tempdir()?;
        Running::start(ifnewer(self, folder.path())?.args(arguments), 1, folder)
    }

    fn consumer_config(&self) -> ClientConfig {
        let mut config = client_config(&self.brokers);
        config.set("group.id", &self.group).set("auto.offset.reset", "earliest");
        config.extend(self.fetch_tuning.clone());
        config
    }
}

impl Contender {
    pub fn start(self, job: &Job) -> Result<Running> {
        let folder = tempfile::tempdir()?;
        let mut command = match self {
            Self::Ifnewer => return job.start_ifnewer(&["run"]),
            Self::Connect => connect(job, folder.path())?,
            Self::Quix => {
                let mut command = Command::new(variable("BENCH_PYTHON")?);
                command.args([
                    "-c",
                    include_str!("../../quix/sink.py"),
                    &serde_json::to_string(job)?,
                ]);
                command
            }
            Self::Plain | Self::Fetch | Self::Redis | Self::Guard => {
                let name = self.to_possible_value().context("every contender has a name")?;
                let mut command = Command::new(env::current_exe()?);
                command.args(["--child", name.get_name(), "--job", &serde_json::to_string(job)?]);
                command
            }
        };
        // A Quix application uses one core, and scales by running more copies.
        Running::start(&mut command, if self == Self::Quix { cores() } else { 1 }, folder)
    }

    /// The body of the child process, for the contenders that are part of this program.
    pub fn run_here(self, job: &Job) -> Result<()> {
        match self {
            Self::Plain => plain::run(job),
            Self::Fetch => fetch::run(job),
            Self::Redis => prebuilt::run(job),
            Self::Guard => guarded::run(job),
            _ => bail!("{self} is a program of its own"),
        }
    }
}

pub fn variable(name: &str) -> Result<String> {
    env::var(name).with_context(|| format!("{name} is not set; scripts/bench sets it"))
}

fn ifnewer(job: &Job, folder: &Path) -> Result<Command> {
    let Job { brokers, group, redis_url, settings, .. } = job;
    let topics = job.shape.topic_names();
    let connector = if job.shape.format == Format::Event { "events" } else { "debezium" };
    let mut config = format!(
        r#"
        [kafka]
        brokers = "{brokers}"
        group = "{group}"
        [redis]
        url = "{redis_url}"
        [projections.item]
        topics = {topics:?}
        connector = "{connector}"
        namespace = "shop"
        {settings}
        "#
    );
    if let Some(url) = &job.registry_url {
        config += &format!("[registry]\nurl = \"{url}\"\n");
    }
    fs::write(folder.join("ifnewer.toml"), config)?;
    Ok(Command::new(env::current_exe()?.with_file_name("ifnewer")))
}

/// A standalone worker with one task a core.
fn connect(job: &Job, folder: &Path) -> Result<Command> {
    let Job { brokers, topic, group, redis_url, key_prefix, .. } = job;
    let schemas = job.shape.format == Format::Inline;
    // ExtractNewRecordState passes a record without a schema through untouched.
    let unwrap = if schemas {
        "io.debezium.transforms.ExtractNewRecordState"
    } else {
        "org.apache.kafka.connect.transforms.ExtractField$Value\ntransforms.unwrap.field=after"
    };
    let worker = format!(
        "bootstrap.servers={brokers}
        listeners=http://127.0.0.1:0
        offset.storage.file.filename=offsets
        plugin.discovery=service_load
        key.converter=org.apache.kafka.connect.json.JsonConverter
        key.converter.schemas.enable={schemas}
        value.converter=org.apache.kafka.connect.json.JsonConverter
        value.converter.schemas.enable={schemas}
        header.converter=org.apache.kafka.connect.converters.ByteArrayConverter
        consumer.max.poll.records=2000
        consumer.receive.buffer.bytes=-1
        consumer.check.crcs=false
        consumer.heartbeat.interval.ms=100"
    );
    let connector = format!(
        "name={group}
        connector.class=bench.RedisSink
        tasks.max={}
        topics={topic}
        redis.url={redis_url}
        key.prefix={key_prefix}
        transforms=unwrap
        transforms.unwrap.type={unwrap}",
        cores()
    );
    fs::write(folder.join("worker.properties"), worker)?;
    fs::write(folder.join("sink.properties"), connector)?;
    let mut command = Command::new("java");
    command.args(["-cp", &variable("BENCH_CLASSPATH")?]);
    // The heap is that of Connect's start script; the collector is the one for throughput.
    command.args(["-Xms256m", "-Xmx2g", "-XX:+UseParallelGC"]);
    command.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn");
    command.arg("org.apache.kafka.connect.cli.ConnectStandalone");
    command.args(["worker.properties", "sink.properties"]);
    Ok(command)
}
