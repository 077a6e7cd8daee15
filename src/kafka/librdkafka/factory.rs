//! Makes Kafka clients, and keeps the errors that they report.

use std::num::NonZero;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{ClientConfig, ClientContext};

use super::properties::{FETCH_BYTES, Properties, is_secret, without_value};
use super::{Cluster, properties};
use crate::config::KafkaSettings;
use crate::config::section::Section;
use crate::kafka::error::ClientError;
use crate::runtime::lock;

pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// Error texts are cut to this length. That of a token endpoint is its whole reply, which may be a
/// web page.
const MAX_ERROR_CHARS: usize = 600;

pub(crate) type NativeConsumer = BaseConsumer<ErrorLog>;

/// Makes Kafka clients from the configured properties.
#[derive(Clone)]
pub(crate) struct ClientFactory {
    properties: Arc<Properties>,
    brokers: String,
    group: String,
    has_answered: Arc<AtomicBool>,
}

impl ClientFactory {
    pub(crate) fn new(settings: &KafkaSettings, root: &Section) -> Result<Self> {
        // librdkafka would connect to port 0.
        let has_bad_port = |broker: &String| {
            let port = broker.rsplit([']', '/']).next().and_then(|end| end.rsplit_once(':'));
            port.is_some_and(|(_, port)| port.trim().parse::<NonZero<u16>>().is_err())
        };
        ensure!(
            !settings.brokers.iter().any(has_bad_port),
            root.fault("kafka.brokers", "a port is a number from 1 to 65535, as in host:9092")
        );
        Ok(Self {
            properties: Arc::new(properties::read(settings, root)?),
            brokers: settings.brokers.join(","),
            group: settings.group.clone(),
            has_answered: Arc::default(),
        })
    }

    pub(crate) fn cluster_for(&self, projection: &str) -> Cluster {
        Cluster { factory: self.clone(), group: format!("{}.{projection}", self.group) }
    }

    /// A member that does not poll for this long is dropped from its group.
    pub(crate) fn longest_pause(&self) -> Duration {
        let setting = self.properties.get("max.poll.interval.ms").and_then(|ms| ms.parse().ok());
        Duration::from_millis(setting.unwrap_or(300_000))
    }

    pub(crate) fn is_classic(&self) -> bool {
        properties::is_classic(&self.properties)
    }

    pub(crate) fn brokers(&self) -> &str {
        &self.brokers
    }

    pub(crate) fn security_protocol(&self) -> String {
        self.properties.get("security.protocol").map_or("PLAINTEXT", String::as_str).to_uppercase()
    }

    /// Whether any client of this process has got an answer with these settings.
    pub(crate) fn has_answered(&self) -> bool {
        self.has_answered.load(Ordering::Relaxed)
    }

    pub(crate) fn note_answer(&self) {
        self.has_answered.store(true, Ordering::Relaxed);
    }

    pub(crate) fn consumer(&self, group: &str) -> Result<NativeConsumer> {
        // Only this part of its debug log says that a topic's id has changed.
        let debug =
            self.properties.get("debug").map_or("topic".into(), |own| format!("{own},topic"));
        self.client(&[("group.id", group), ("debug", &debug)])
    }

    /// A consumer that has the projection's group, but is not its static member.
    pub(crate) fn outsider(&self, group: &str) -> Result<NativeConsumer> {
        self.without_instance_id().consumer(group)
    }

    pub(crate) fn without_instance_id(&self) -> Self {
        let mut kafka = self.clone();
        Arc::make_mut(&mut kafka.properties).remove("group.instance.id");
        kafka
    }

    /// Returns a factory whose clients drop a silent connection after seconds, not after a minute.
    pub(crate) fn impatient(&self) -> Self {
        let mut kafka = self.clone();
        let timeout = REQUEST_TIMEOUT.as_millis().to_string();
        Arc::make_mut(&mut kafka.properties).insert("socket.timeout.ms".into(), timeout);
        kafka
    }

    pub(crate) fn client<C: FromClientConfigAndContext<ErrorLog>>(
        &self,
        more: &[(&str, &str)],
    ) -> Result<C> {
        let mut config: ClientConfig = Properties::clone(&self.properties).into_iter().collect();
        config.set("bootstrap.servers", &self.brokers);
        config.extend(more.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
        // librdkafka refuses a fetch size below the message size.
        if config.get("message.max.bytes").is_some()
            && config.get("fetch.max.bytes") == Some(FETCH_BYTES)
        {
            config.remove("fetch.max.bytes");
        }
        config.set_log_level(if config.get("debug").is_some() {
            RDKafkaLogLevel::Debug
        } else {
            RDKafkaLogLevel::Info
        });
        config
            .create_with_context(ErrorLog {
                properties: self.properties.clone(),
                last: None.into(),
            })
            .map_err(|error| anyhow!("kafka.properties: {}", without_value(&error)))
    }
}

/// Keeps a client's last error, which says more than the timeout that follows from it. librdkafka
/// does not repeat an error for 30 seconds.
pub(crate) struct ErrorLog {
    properties: Arc<Properties>,
    last: Mutex<Option<ClientError>>,
}

impl ErrorLog {
    pub(crate) fn last(&self) -> Option<ClientError> {
        lock(&self.last).clone()
    }

    /// Forgets the last error after a broker has answered, because connection errors are then
    /// outdated. A refused group is kept.
    pub(crate) fn settle(&self) {
        lock(&self.last).take_if(|last| last.code != Code::GroupAuthorizationFailed);
    }

    /// Returns `text` as one short line without secrets, whatever a server has said.
    pub(crate) fn printable(&self, text: &str) -> String {
        let secrets =
            self.properties.iter().filter(|(name, value)| is_secret(name) && !value.is_empty());
        let mut text = text.to_owned();
        // Only a token endpoint is quoted at length. In other texts, replacing a password such as
        // "kafka" would reveal it through the places where it was replaced.
        if text.contains("token") {
            text = secrets.fold(text, |text, (_, secret)| text.replace(secret, "(hidden)"));
        }
        text.replace(char::is_control, " ").trim().chars().take(MAX_ERROR_CHARS).collect()
    }

    pub(crate) fn keep(&self, new: ClientError) {
        let mut last = lock(&self.last);
        // A refusal is followed by the disconnect that it causes.
        let says_less = !new.is_refusal() && last.as_ref().is_some_and(ClientError::is_refusal);
        if !says_less && new.code != Code::AllBrokersDown {
            *last = Some(new);
        }
    }

    /// Takes errors from a log line. librdkafka reports neither a disconnect nor the status of a
    /// token endpoint as an error.
    pub(crate) fn read_log(&self, facility: &str, line: &str, is_debug: bool) {
        tracing::debug!("librdkafka {facility}: {}", self.printable(line));
        // The line begins with the name of a thread.
        let line = line.split_once("]: ").map_or(line, |(_, line)| line);
        let (code, text) = match facility {
            "FAIL" if !is_debug => (Code::BrokerTransportFailure, line.to_owned()),
            "OIDC" if let Some(text) = token_refusal(line) => {
                (Code::SaslAuthenticationFailed, text)
            }
            _ => return,
        };
        self.keep(ClientError::new(code, self.printable(&text)));
    }
}

/// These callbacks serve the clients that the rdkafka crate polls itself.
impl ClientContext for ErrorLog {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, line: &str) {
        self.read_log(facility, line, matches!(level, RDKafkaLogLevel::Debug));
    }

    fn error(&self, _: KafkaError, reason: &str) {
        tracing::debug!("librdkafka: {}", self.printable(reason));
    }
}

impl ConsumerContext for ErrorLog {}

/// Reads `Failed to retrieve OIDC token from "URL": REPLY (STATUS)`.
fn token_refusal(message: &str) -> Option<String> {
    let (reply, status) = message.split_once("\": ")?.1.strip_suffix(')')?.rsplit_once(" (")?;
    let status: u16 = status.parse().ok()?;
    ((400..500).contains(&status) && ![408, 425, 429].contains(&status))
        .then(|| format!("the token endpoint answered {status}: {reply}"))
}

/// Reads `Topic NAME changed id from OLD to NEW`. librdkafka goes on at its old offsets in the new
/// topic, and says so nowhere else.
pub(super) fn replaced_topic(line: &str) -> Option<ClientError> {
    const NO_ID: &str = "AAAAAAAAAAAAAAAAAAAAAA";
    let (name, ids) = line.split_once("Topic ")?.1.split_once(" changed id from ")?;
    (!ids.contains(NO_ID)).then(|| ClientError::replaced_topic(name))
}
