//! The settings of every Kafka client, and where its complaints go.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, anyhow};
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext};

use crate::config::{KafkaSettings, Section};

pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

const FETCH_BYTES: &str = "2097152";

pub(super) type Consumer = BaseConsumer<Complaints>;

/// Users may override these.
const DEFAULTS: [(&str, &str); 11] = [
    ("client.id", "ifnewer"),
    ("allow.auto.create.topics", "false"),
    ("socket.nagle.disable", "true"),
    ("reconnect.backoff.max.ms", "2000"),
    ("topic.metadata.refresh.interval.ms", "10000"),
    ("group.protocol", "classic"),
    // Memory: what is prefetched, and one more reply, which may expand many times over.
    ("queued.max.messages.kbytes", "8192"),
    ("queued.min.messages", "16384"),
    ("fetch.max.bytes", FETCH_BYTES),
    // The default lets a full queue stop fetching for a second.
    ("fetch.queue.backoff.ms", "2"),
    ("fetch.wait.max.ms", "250"),
];

/// The newer group protocol leaves these to the broker.
const CLASSIC_DEFAULTS: [(&str, &str); 3] = [
    ("partition.assignment.strategy", "cooperative-sticky"),
    ("session.timeout.ms", "15000"),
    ("heartbeat.interval.ms", "1000"),
];

/// The guarantees rest on these. Each has its value, the values that come to the same, and a reason.
const FIXED: [(&str, &str, &[&str], &str); 5] = [
    ("enable.auto.commit", "false", &[], "offsets are committed only after Redis confirms"),
    ("enable.auto.offset.store", "false", &[], "offsets are committed only after Redis confirms"),
    (
        "auto.offset.reset",
        "error",
        &["earliest", "smallest", "beginning"],
        "a new group starts at the earliest record, and none is ever skipped",
    ),
    ("isolation.level", "read_committed", &[], "aborted transactions must not reach Redis"),
    ("enable.partition.eof", "true", &["false"], "ifnewer needs it"),
];

/// Makes clients.
#[derive(Clone)]
pub(crate) struct Kafka {
    properties: BTreeMap<String, String>,
    brokers: String,
    group: String,
}

impl Kafka {
    pub(crate) fn new(settings: &KafkaSettings, root: &Section) -> Result<Self> {
        let own = settings.properties.iter().map(|(name, value)| (name.as_str(), value.expose()));
        let is_classic = own.clone().all(|property| property != ("group.protocol", "consumer"));
        let defaults =
            DEFAULTS.into_iter().chain(CLASSIC_DEFAULTS.into_iter().filter(|_| is_classic));
        for (name, value) in own.clone() {
            check(name, value)
                .map_err(|problem| root.fault(&format!("kafka.properties.{name}"), problem))?;
        }
        let brokers = settings.brokers.join(",");
        let fixed = FIXED.map(|(name, value, ..)| (name, value));
        let mut properties: BTreeMap<String, String> = defaults
            .chain(own)
            .chain(fixed)
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        properties.insert("bootstrap.servers".into(), brokers.clone());
        Ok(Self { properties, brokers, group: settings.group.clone() })
    }

    pub(crate) fn group_of(&self, projection: &str) -> String {
        format!("{}.{projection}", self.group)
    }

    pub(super) fn brokers(&self) -> &str {
        &self.brokers
    }

    pub(super) fn consumer(&self, projection: &str) -> Result<Consumer> {
        self.client(&[("group.id", &self.group_of(projection))])
    }

    pub(super) fn client<C: FromClientConfigAndContext<Complaints>>(
        &self,
        more: &[(&str, &str)],
    ) -> Result<C> {
        let mut config: ClientConfig = self.properties.clone().into_iter().collect();
        config.extend(more.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
        // librdkafka refuses a fetch size below the message size.
        if config.get("message.max.bytes").is_some()
            && config.get("fetch.max.bytes") == Some(FETCH_BYTES)
        {
            config.remove("fetch.max.bytes");
        }
        config.set_log_level(if self.properties.contains_key("debug") {
            RDKafkaLogLevel::Debug
        } else {
            RDKafkaLogLevel::Warning
        });
        config
            .create_with_context(Complaints::default())
            .map_err(|error| anyhow!("kafka.properties: {}", without_value(&error)))
    }
}

fn check(name: &str, value: &str) -> Result<(), String> {
    let instead = match name {
        "group.id" => Some("kafka.group"),
        "bootstrap.servers" | "metadata.broker.list" => Some("kafka.brokers"),
        _ => None,
    };
    if let Some(setting) = instead {
        return Err(format!("set {setting} instead"));
    }
    if let Some((_, fixed, alike, reason)) = FIXED.iter().find(|fixed| fixed.0 == name) {
        return if value == *fixed || alike.contains(&value) {
            Ok(())
        } else {
            Err(format!("remove it: {reason}"))
        };
    }
    ClientConfig::new()
        .set(name, value)
        .create_native_config()
        .map(drop)
        .map_err(|error| without_value(&error))
}

/// The library's own message repeats the value, which may be a secret.
fn without_value(error: &KafkaError) -> String {
    match error {
        KafkaError::ClientConfig(_, cause, _, value) if !value.is_empty() => {
            format!(
                "{}; see librdkafka's CONFIGURATION.md",
                cause.replace(&format!("\"{value}\""), "(hidden)")
            )
        }
        KafkaError::ClientConfig(_, cause, ..) | KafkaError::ClientCreation(cause) => cause.clone(),
        other => other.to_string(),
    }
}

/// Keeps a client's last complaint, which says more than the timeout that follows from it.
#[derive(Clone, Default)]
pub(crate) struct Complaints(Arc<Mutex<Option<(RDKafkaErrorCode, String)>>>);

impl Complaints {
    pub(super) fn take(&self) -> Option<(RDKafkaErrorCode, String)> {
        crate::lock(&self.0).take()
    }
}

impl ClientContext for Complaints {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka {facility}: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if let Some(code) =
            error.rdkafka_error_code().filter(|code| *code != RDKafkaErrorCode::AllBrokersDown)
        {
            *crate::lock(&self.0) = Some((code, reason.to_owned()));
        }
    }
}

impl ConsumerContext for Complaints {}
