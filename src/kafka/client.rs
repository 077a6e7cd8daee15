//! Makes Kafka clients, and keeps their complaints.

use std::num::NonZero;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{ClientConfig, ClientContext};

use super::properties::{self, FETCH_BYTES, Properties, is_secret, without_value};
use super::trouble::Trouble;
use crate::config::{KafkaSettings, Section};

pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// A token endpoint's complaint is its whole reply, which may be a web page.
const LONGEST_COMPLAINT: usize = 600;

pub(super) type Consumer = BaseConsumer<Complaints>;

/// Makes clients.
#[derive(Clone)]
pub(crate) struct Kafka {
    properties: Arc<Properties>,
    brokers: String,
    group: String,
    has_answered: Arc<AtomicBool>,
}

impl Kafka {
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

    pub(crate) fn group_of(&self, projection: &str) -> String {
        format!("{}.{projection}", self.group)
    }

    /// A member that does not poll for this long is dropped from its group.
    pub(crate) fn longest_pause(&self) -> Duration {
        let setting = self.properties.get("max.poll.interval.ms").and_then(|ms| ms.parse().ok());
        Duration::from_millis(setting.unwrap_or(300_000))
    }

    pub(super) fn is_classic(&self) -> bool {
        properties::is_classic(&self.properties)
    }

    pub(super) fn brokers(&self) -> &str {
        &self.brokers
    }

    pub(super) fn security_protocol(&self) -> String {
        self.properties.get("security.protocol").map_or("PLAINTEXT", String::as_str).to_uppercase()
    }

    /// Whether the settings have let any client of this process in.
    pub(super) fn has_answered(&self) -> bool {
        self.has_answered.load(Ordering::Relaxed)
    }

    pub(super) fn note_answer(&self) {
        self.has_answered.store(true, Ordering::Relaxed);
    }

    pub(super) fn consumer(&self, projection: &str) -> Result<Consumer> {
        self.client(&[("group.id", &self.group_of(projection))])
    }

    /// A consumer that has the projection's group, but is not its static member.
    pub(super) fn outsider(&self, projection: &str) -> Result<Consumer> {
        let mut kafka = self.clone();
        Arc::make_mut(&mut kafka.properties).remove("group.instance.id");
        kafka.consumer(projection)
    }

    /// Its clients drop a connection that has gone silent after seconds, not after a minute.
    pub(crate) fn impatient(&self) -> Self {
        let (mut kafka, timeout) = (self.clone(), REQUEST_TIMEOUT.as_millis().to_string());
        Arc::make_mut(&mut kafka.properties).insert("socket.timeout.ms".into(), timeout);
        kafka
    }

    pub(super) fn client<C: FromClientConfigAndContext<Complaints>>(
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
        config.set_log_level(if self.properties.contains_key("debug") {
            RDKafkaLogLevel::Debug
        } else {
            RDKafkaLogLevel::Info
        });
        config
            .create_with_context(Complaints {
                properties: self.properties.clone(),
                last: None.into(),
            })
            .map_err(|error| anyhow!("kafka.properties: {}", without_value(&error)))
    }
}

/// Keeps a client's last complaint, which says more than the timeout that follows from it.
/// librdkafka does not repeat one for 30 seconds.
pub(crate) struct Complaints {
    properties: Arc<Properties>,
    last: Mutex<Option<Trouble>>,
}

impl Complaints {
    pub(super) fn last(&self) -> Option<Trouble> {
        crate::lock(&self.last).clone()
    }

    /// After an answer, what was said about connections is past.
    pub(super) fn settle(&self) {
        crate::lock(&self.last).take_if(|last| last.code != Code::GroupAuthorizationFailed);
    }

    /// One short line without secrets, whatever a server has said.
    pub(super) fn printable(&self, text: &str) -> String {
        let secrets =
            self.properties.iter().filter(|(name, value)| is_secret(name) && !value.is_empty());
        let mut text = text.to_owned();
        // Only a token endpoint is quoted at length. Elsewhere, a password such as "kafka" would
        // give itself away by the holes that it left.
        if text.contains("token") {
            text = secrets.fold(text, |text, (_, secret)| text.replace(secret, "(hidden)"));
        }
        text.replace(char::is_control, " ").trim().chars().take(LONGEST_COMPLAINT).collect()
    }

    pub(super) fn keep(&self, new: Trouble) {
        let mut last = crate::lock(&self.last);
        // A refusal is followed by the disconnect that it causes.
        let says_less = !new.is_refusal() && last.as_ref().is_some_and(Trouble::is_refusal);
        if !says_less && new.code != Code::AllBrokersDown {
            *last = Some(new);
        }
    }

    /// Neither a disconnect nor the status of a token endpoint is reported as an error.
    pub(super) fn read_log(&self, facility: &str, line: &str, is_debug: bool) {
        tracing::debug!("librdkafka {facility}: {}", self.printable(line));
        // It begins with the name of a thread.
        let line = line.split_once("]: ").map_or(line, |(_, line)| line);
        let (code, text) = match facility {
            "FAIL" if !is_debug => (Code::BrokerTransportFailure, line.to_owned()),
            "OIDC" if let Some(text) = token_refusal(line) => {
                (Code::SaslAuthenticationFailed, text)
            }
            _ => return,
        };
        self.keep(Trouble::new(code, self.printable(&text)));
    }
}

/// For the clients that the library polls.
impl ClientContext for Complaints {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, line: &str) {
        self.read_log(facility, line, matches!(level, RDKafkaLogLevel::Debug));
    }

    fn error(&self, _: KafkaError, reason: &str) {
        tracing::debug!("librdkafka: {}", self.printable(reason));
    }
}

impl ConsumerContext for Complaints {}

/// Reads `Failed to retrieve OIDC token from "URL": REPLY (STATUS)`.
fn token_refusal(message: &str) -> Option<String> {
    let (reply, status) = message.split_once("\": ")?.1.strip_suffix(')')?.rsplit_once(" (")?;
    let status: u16 = status.parse().ok()?;
    ((400..500).contains(&status) && ![408, 425, 429].contains(&status))
        .then(|| format!("the token endpoint answered {status}: {reply}"))
}
