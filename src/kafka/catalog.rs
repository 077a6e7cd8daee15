//! What Kafka says about topics.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use rdkafka::admin::{
    AdminClient, AdminOptions, ConfigResource, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use super::Kafka;
use super::client::{Complaints, Consumer, REQUEST_TIMEOUT};
use super::topic_ids::topic_ids;
use crate::topics::Selector;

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
    #[error(
        "Kafka at {brokers} refused the request: {cause}; check kafka.properties and this user's ACLs"
    )]
    Refused { brokers: String, cause: String },
}

/// Asks on connections of its own, where no fetch is waiting for records.
pub(crate) struct Catalog {
    /// It has the projection's group, but never joins it.
    pub(super) client: Consumer,
    admin: AdminClient<Complaints>,
    brokers: String,
}

impl Catalog {
    pub(crate) fn new(kafka: &Kafka, projection: &str) -> Result<Self> {
        Ok(Self {
            client: kafka.consumer(projection)?,
            admin: kafka.client(&[])?,
            brokers: kafka.brokers().to_owned(),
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
            let listed = self
                .client
                .fetch_metadata(name, REQUEST_TIMEOUT)
                .map_err(|error| self.failure(&error))?;
            for topic in listed.topics().iter().filter(|topic| selector.matches(topic.name())) {
                match topic.error().map(RDKafkaErrorCode::from) {
                    None => {}
                    Some(RDKafkaErrorCode::UnknownTopicOrPartition) => continue,
                    Some(code) => return Err(self.failure(&KafkaError::MetadataFetch(code))),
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
        self.complaint();
        let cluster = self.client.client().fetch_cluster_id(REQUEST_TIMEOUT).unwrap_or_default();
        topics.iter_mut().for_each(|(name, facts)| facts.id = format!("{cluster}/{name}"));
        // librdkafka's embedded broker answers neither of the two requests.
        if !topics.is_empty() && !cluster.starts_with("mockCluster") {
            self.describe(&mut topics).map_err(|error| self.failure(&error))?;
        }
        Ok(topics)
    }

    fn describe(&self, topics: &mut Topics) -> Result<(), KafkaError> {
        let names: Vec<_> = topics.keys().map(String::as_str).collect();
        let ids = topic_ids(self.admin.inner(), &names)?;
        let resources: Vec<_> = names.iter().map(|name| ResourceSpecifier::Topic(name)).collect();
        let options = AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT));
        let configs =
            futures_executor::block_on(self.admin.describe_configs(&resources, &options))?;
        for (facts, config) in topics.values_mut().zip(configs) {
            facts.is_unreadable = config.as_ref().map_or(true, |config| config.entries.is_empty());
            (facts.kept, facts.deletes_kept) = config.as_ref().map(retention).unwrap_or_default();
        }
        topics.retain(|name, _| ids.contains_key(name));
        for (name, facts) in topics.iter_mut().filter(|(name, _)| ids[*name] != 0) {
            facts.id = format!("{:032x}", ids[name]);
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
        use RDKafkaErrorCode as Code;
        let own = (error.rdkafka_error_code().unwrap_or(Code::Fail), error.to_string());
        let ((code, cause), brokers) = (self.complaint().unwrap_or(own), self.brokers.clone());
        match code {
            Code::Authentication
            | Code::SSL
            | Code::SaslAuthenticationFailed
            | Code::TopicAuthorizationFailed
            | Code::GroupAuthorizationFailed
            | Code::ClusterAuthorizationFailed => Failure::Refused { brokers, cause },
            _ => Failure::Unavailable { brokers, cause },
        }
    }

    /// Also empties the client's queue, which nothing else reads.
    fn complaint(&self) -> Option<(RDKafkaErrorCode, String)> {
        while self.client.poll(Duration::from_millis(1)).is_some() {}
        self.client.context().take()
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
