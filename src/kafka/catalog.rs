//! What Kafka says about topics.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use rdkafka::admin::{
    AdminClient, AdminOptions, ConfigResource, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::metadata::Metadata;

use super::admin::describe_topics;
use super::client::{Complaints, Consumer, REQUEST_TIMEOUT};
use super::events::Events;
use super::trouble::Trouble;
use super::{Kafka, listener};
use crate::projection::topics::Selector;

/// A request waits out its timeout even if the connection is refused at once.
const FIRST_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct TopicFacts {
    pub id: String,
    pub partitions: i32,
    /// The longest that a record stays, if there is a limit and it can be read.
    pub kept: Option<Duration>,
    /// If the topic is compacted, how long it keeps a null.
    pub deletes_kept: Option<Duration>,
    /// Kafka would not say how the topic is configured.
    pub is_unreadable: bool,
}

pub(crate) type Topics = BTreeMap<String, TopicFacts>;

/// A request that failed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("Kafka at {brokers} is unavailable: {cause}")]
    Unavailable { brokers: String, cause: String },
    #[error("cannot connect to Kafka at {brokers}: {cause}; check kafka.properties")]
    Refused { brokers: String, cause: String },
    #[error("Kafka at {brokers} refused the request: {cause}; check this user's ACLs")]
    Forbidden { brokers: String, cause: String },
}

/// Asks on connections of its own, where no fetch is waiting for records.
pub(crate) struct Catalog {
    /// It has the projection's group, but never joins it.
    pub(super) client: Consumer,
    pub(super) admin: AdminClient<Complaints>,
    kafka: Kafka,
    is_new: AtomicBool,
}

impl Catalog {
    pub(crate) fn new(kafka: &Kafka, projection: &str) -> Result<Self> {
        Ok(Self {
            client: kafka.outsider(projection)?,
            admin: kafka.client(&[])?,
            kafka: kafka.clone(),
            is_new: true.into(),
        })
    }

    /// The topics that exist and are selected.
    pub(crate) fn topics(&self, selector: &Selector) -> Result<Topics, Failure> {
        // A cluster can have very many topics, so all are listed only if a few requests won't do.
        let wanted: Vec<_> = match selector.names() {
            names @ ([_] | [_, _]) if !selector.has_patterns() => {
                names.iter().map(|name| Some(name.as_str())).collect()
            }
            _ => vec![None],
        };
        let mut topics = Topics::new();
        for name in wanted {
            let listed = self.metadata(name).map_err(|error| self.failure(&error))?;
            self.kafka.note_answer();
            self.complaints().settle();
            for topic in listed.topics().iter().filter(|topic| selector.matches(topic.name())) {
                match topic.error().map(RDKafkaErrorCode::from) {
                    None => {}
                    Some(RDKafkaErrorCode::UnknownTopicOrPartition) => continue,
                    Some(code) => {
                        let text = format!("topic {}: {code}", topic.name());
                        return Err(self.judge(Trouble::new(code, text)));
                    }
                }
                let partitions = topic.partitions().len().try_into().unwrap_or(i32::MAX);
                topics.insert(
                    topic.name().to_owned(),
                    TopicFacts {
                        id: String::new(),
                        partitions,
                        kept: None,
                        deletes_kept: None,
                        is_unreadable: false,
                    },
                );
            }
        }
        let cluster = self.client.client().fetch_cluster_id(REQUEST_TIMEOUT).unwrap_or_default();
        topics.iter_mut().for_each(|(name, facts)| facts.id = format!("{cluster}/{name}"));
        // librdkafka's embedded broker answers neither of the two requests.
        if !topics.is_empty() && !cluster.starts_with("mockCluster") {
            self.describe(&mut topics).map_err(|error| self.failure(&error))?;
        }
        Ok(topics)
    }

    fn metadata(&self, topic: Option<&str>) -> Result<Metadata, KafkaError> {
        if self.is_new.swap(false, Ordering::Relaxed) {
            let answer = self.client.fetch_metadata(topic, FIRST_TIMEOUT);
            if answer.is_ok() || self.complaints().last().is_some() {
                return answer;
            }
        }
        self.client.fetch_metadata(topic, REQUEST_TIMEOUT)
    }

    /// Says at each call whether a broker answers. Once it knows one of the selected topics it asks
    /// about that alone, which is little, and which the user may.
    pub(crate) fn prober(&self, selector: &Selector) -> impl FnMut() -> bool {
        let mut topic = selector.names().first().cloned();
        move || {
            let answer = self.client.fetch_metadata(topic.as_deref(), REQUEST_TIMEOUT);
            self.complaints();
            let mut listed = answer.iter().flat_map(Metadata::topics).map(|topic| topic.name());
            topic = topic.take().or(listed.find(|name| selector.matches(name)).map(String::from));
            answer.is_ok()
        }
    }

    fn describe(&self, topics: &mut Topics) -> Result<(), KafkaError> {
        let names: Vec<_> = topics.keys().map(String::as_str).collect();
        let ids = describe_topics(self.admin.inner(), &names, false)?;
        let resources: Vec<_> = names.iter().map(|name| ResourceSpecifier::Topic(name)).collect();
        let options = AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT));
        let configs =
            futures_executor::block_on(self.admin.describe_configs(&resources, &options))?;
        for (facts, config) in topics.values_mut().zip(configs) {
            facts.is_unreadable = config.as_ref().map_or(true, |config| config.entries.is_empty());
            (facts.kept, facts.deletes_kept) = config.as_ref().map(retention).unwrap_or_default();
        }
        topics.retain(|name, _| ids.contains_key(name));
        for (name, facts) in topics.iter_mut().filter(|(name, _)| ids[*name].id != 0) {
            facts.id = format!("{:032x}", ids[name].id);
        }
        Ok(())
    }

    /// With the broker's defaults. If it is not there afterwards, whoever writes to it finds out.
    pub(super) async fn try_to_create(&self, name: &str) {
        let topic =
            NewTopic::new(name, 1, TopicReplication::Fixed(-1)).set("cleanup.policy", "delete");
        let options = AdminOptions::new().operation_timeout(Some(REQUEST_TIMEOUT));
        let _ = self.admin.create_topics([&topic], &options).await;
    }

    pub(super) fn failure(&self, error: &KafkaError) -> Failure {
        let code = error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail);
        let own = Trouble::new(code, error.to_string());
        self.judge(self.complaints().last().filter(|_| !own.is_final()).unwrap_or(own))
    }

    fn judge(&self, trouble: Trouble) -> Failure {
        let (brokers, mut cause) = (self.kafka.brokers().to_owned(), trouble.text.clone());
        if trouble.is_final() {
            return Failure::Forbidden { brokers, cause };
        }
        // Settings that have worked are not to blame, whatever a broker says as it comes or goes.
        if !self.kafka.has_answered() {
            if trouble.is_refusal() {
                return Failure::Refused { brokers, cause: cause + trouble.hint() };
            }
            let protocol = self.kafka.security_protocol();
            if trouble.is_misunderstanding()
                && let Some(cause) = listener::mismatch(&brokers, &protocol)
            {
                return Failure::Refused { brokers, cause };
            }
            // Asking through TLS would take a login.
            if protocol == "SSL" && cause.contains("Disconnected") && cause.contains("state UP") {
                cause += "; if it expects SASL_SSL, change security.protocol";
            }
        }
        Failure::Unavailable { brokers, cause }
    }

    /// Also empties the clients' queues, which nothing else reads.
    fn complaints(&self) -> &Complaints {
        let queues = [Events::of(&self.client), Events::of_admin(self.admin.inner())];
        queues.into_iter().flatten().for_each(Events::drain);
        self.client.context()
    }
}

/// How long records are kept, and how long compaction keeps nulls.
fn retention(config: &ConfigResource) -> (Option<Duration>, Option<Duration>) {
    let setting = |name| config.get(name)?.value.as_deref();
    let millis = |name| setting(name)?.parse().ok().map(Duration::from_millis);
    let has_policy =
        |wanted| setting("cleanup.policy").is_some_and(|policy| policy.contains(wanted));
    // A segment is deleted whole, once its newest record has passed the retention.
    let kept = millis("retention.ms")
        .zip(millis("segment.ms"))
        .map(|(retention, segment)| retention.saturating_add(segment));
    // Some write the largest number to mean "for ever".
    let kept = kept.filter(|kept| has_policy("delete") && kept.as_secs() < 100 * 365 * 86_400);
    (kept, millis("delete.retention.ms").filter(|_| has_policy("compact")))
}
