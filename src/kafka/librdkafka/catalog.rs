//! What Kafka says about topics.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use rdkafka::admin::{
    AdminClient, AdminOptions, ConfigResource, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::metadata::Metadata as ClusterMetadata;
use rdkafka::{Offset, TopicPartitionList};

use super::admin::{Rights, describe_topics};
use super::factory::{ClientFactory, ErrorLog, NativeConsumer, REQUEST_TIMEOUT};
use super::queue::EventQueue;
use super::{admin, first_record, listener, lists};
use crate::config::dead_letter_topics::DeadLetterTopics;
use crate::kafka::api::{
    Catalog, CommittedOffset, GroupDescription, OffsetAt, Offsets, TopicFacts, TopicPartition,
    Topics,
};
use crate::kafka::error::{ClientError, RequestError};
use crate::projection::topics::Selector;
use crate::runtime::lock;

/// The timeout of the first request is short, because a request waits for its whole timeout even if
/// the connection is refused at once.
const FIRST_TIMEOUT: Duration = Duration::from_secs(1);

/// Asks on connections of its own, where no fetch is waiting for records.
pub(crate) struct AdminCatalog {
    /// This client has the projection's group id, but never joins the group.
    client: NativeConsumer,
    admin: AdminClient<ErrorLog>,
    /// The client that describes the group. It is made on demand, and again after each failure.
    describer: Mutex<Option<AdminClient<ErrorLog>>>,
    kafka: ClientFactory,
    group: String,
    is_new: AtomicBool,
    /// Whether a topic holds dead letters, by topic id. It has the topics whose first record has
    /// been read.
    holds_letters: Mutex<HashMap<String, bool>>,
}

impl AdminCatalog {
    pub(crate) fn new(kafka: &ClientFactory, group: &str) -> Result<Self> {
        Ok(Self {
            client: kafka.outsider(group)?,
            admin: kafka.client(&[])?,
            describer: Mutex::default(),
            kafka: kafka.clone(),
            group: group.to_owned(),
            is_new: true.into(),
            holds_letters: Mutex::default(),
        })
    }

    /// The topics that exist and are selected.
    fn selected_topics(&self, selector: &Selector) -> Result<Topics, RequestError> {
        // A cluster can have very many topics, so all are listed only if one or two requests are
        // not enough.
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
            self.error_log().settle();
            for topic in listed.topics().iter().filter(|topic| selector.matches(topic.name())) {
                match topic.error().map(RDKafkaErrorCode::from) {
                    None => {}
                    Some(RDKafkaErrorCode::UnknownTopicOrPartition) => continue,
                    Some(code) => {
                        let text = format!("topic {}: {code}", topic.name());
                        return Err(self.classify(ClientError::new(code, text)));
                    }
                }
                let partitions = topic.partitions().len().try_into().unwrap_or(i32::MAX);
                topics.insert(
                    topic.name().to_owned(),
                    TopicFacts {
                        id: String::new(),
                        has_id: false,
                        partitions,
                        kept: None,
                        deletes_kept: None,
                        is_unreadable: false,
                    },
                );
            }
        }
        let cluster = self.client.client().fetch_cluster_id(REQUEST_TIMEOUT).unwrap_or_default();
        for (name, facts) in &mut topics {
            facts.id = format!("{cluster}/{name}");
        }
        // librdkafka's embedded broker answers neither of the two requests.
        if !topics.is_empty() && !cluster.starts_with("mockCluster") {
            self.describe(&mut topics).map_err(|error| self.failure(&error))?;
        }
        let mut selected = Topics::new();
        for (name, facts) in topics {
            if selector.is_named(&name) || !self.is_for_dead_letters(&name, &facts)? {
                selected.insert(name, facts);
            }
        }
        Ok(selected)
    }

    /// Whether the topic is another configuration's dead-letter topic with a default name. A table
    /// can have such a name too, so the records decide. An empty topic counts as a dead-letter
    /// topic.
    fn is_for_dead_letters(&self, name: &str, facts: &TopicFacts) -> Result<bool, RequestError> {
        if !name.ends_with(DeadLetterTopics::DEFAULT_ENDING) {
            return Ok(false);
        }
        if let Some(&known) = lock(&self.holds_letters).get(&facts.id) {
            return Ok(known);
        }
        let partitions: Vec<_> =
            (0..facts.partitions).map(|number| (name.to_owned(), number)).collect();
        if self.offsets(&partitions, OffsetAt::Beginning)?
            == self.offsets(&partitions, OffsetAt::End)?
        {
            return Ok(true);
        }
        let found = first_record::is_dead_letter(&self.kafka, &self.group, &partitions);
        let Some(is_letter) = found.map_err(|error| self.classify(error))? else {
            return Ok(true);
        };
        lock(&self.holds_letters).insert(facts.id.clone(), is_letter);
        Ok(is_letter)
    }

    /// What this user may do with the topic, if it exists.
    pub(crate) fn rights_on(&self, topic: &str) -> Result<Option<Rights>> {
        let described = describe_topics(self.admin.inner(), &[topic], true)?;
        Ok(described.get(topic).map(|topic| topic.rights))
    }

    /// Sends a request that takes and returns a list of offsets.
    fn ask(
        &self,
        partitions: &[TopicPartition],
        at: Offset,
        request: impl FnOnce(TopicPartitionList) -> KafkaResult<TopicPartitionList>,
    ) -> Result<BTreeMap<TopicPartition, CommittedOffset>, RequestError> {
        let mut offsets = BTreeMap::new();
        if partitions.is_empty() {
            return Ok(offsets);
        }
        let answers = lists::all_at(partitions, at)
            .and_then(request)
            .map_err(|error| self.failure(&error))?;
        for answer in answers.elements() {
            answer.error().map_err(|error| self.failure(&error))?;
            if let Offset::Offset(offset) = answer.offset() {
                let found = CommittedOffset {
                    offset: offset.cast_unsigned(),
                    metadata: answer.metadata().to_owned(),
                };
                offsets.insert((answer.topic().to_owned(), answer.partition()), found);
            }
        }
        Ok(offsets)
    }

    fn metadata(&self, topic: Option<&str>) -> Result<ClusterMetadata, KafkaError> {
        if self.is_new.swap(false, Ordering::Relaxed) {
            let answer = self.client.fetch_metadata(topic, FIRST_TIMEOUT);
            if answer.is_ok() || self.error_log().last().is_some() {
                return answer;
            }
        }
        self.client.fetch_metadata(topic, REQUEST_TIMEOUT)
    }

    /// Returns a function that says whether a broker answers. Once it knows one of the selected
    /// topics, it asks only about that topic. Such a request is small, and the user is allowed to
    /// make it.
    pub(crate) fn prober(&self, selector: &Selector) -> impl FnMut() -> bool {
        let mut topic = selector.names().first().cloned();
        move || {
            let answer = self.client.fetch_metadata(topic.as_deref(), REQUEST_TIMEOUT);
            self.error_log();
            let mut listed =
                answer.iter().flat_map(ClusterMetadata::topics).map(|topic| topic.name());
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
            facts.has_id = true;
        }
        Ok(())
    }

    /// Tries to create a topic with the broker's defaults. A failure is ignored here, because the
    /// producer then reports that the topic is missing.
    pub(crate) async fn try_to_create(&self, name: &str) {
        let topic =
            NewTopic::new(name, 1, TopicReplication::Fixed(-1)).set("cleanup.policy", "delete");
        let options = AdminOptions::new().operation_timeout(Some(REQUEST_TIMEOUT));
        let _ = self.admin.create_topics([&topic], &options).await;
    }

    pub(crate) fn failure(&self, error: &KafkaError) -> RequestError {
        let code = error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail);
        let own = ClientError::new(code, error.to_string());
        self.classify(self.error_log().last().filter(|_| !own.is_final()).unwrap_or(own))
    }

    fn classify(&self, error: ClientError) -> RequestError {
        let brokers = self.kafka.brokers().to_owned();
        let mut cause = error.text.clone();
        if error.is_final() {
            return RequestError::Forbidden { brokers, cause };
        }
        // Settings that have worked are not to blame, whatever a broker says while it starts or
        // stops.
        if !self.kafka.has_answered() {
            if error.is_refusal() {
                return RequestError::Refused { brokers, cause: cause + error.hint() };
            }
            let protocol = self.kafka.security_protocol();
            if error.is_misunderstanding()
                && let Some(cause) = listener::mismatch(&brokers, &protocol)
            {
                return RequestError::Refused { brokers, cause };
            }
            // The listener cannot be probed through TLS without a login, so this is only a hint.
            if protocol == "SSL" && cause.contains("state UP") {
                cause += "; if it expects SASL_SSL, change security.protocol";
            }
        }
        RequestError::Unavailable { brokers, cause }
    }

    /// Returns the log of errors. It first empties the clients' queues, which nothing else reads.
    fn error_log(&self) -> &ErrorLog {
        let queues = [EventQueue::of_idle(&self.client), EventQueue::of_admin(self.admin.inner())];
        for queue in queues.into_iter().flatten() {
            queue.drain();
        }
        self.client.context()
    }
}

impl Catalog for AdminCatalog {
    fn topics(&self, selector: &Selector) -> Result<Topics, RequestError> {
        self.selected_topics(selector)
    }

    fn offsets(
        &self,
        partitions: &[TopicPartition],
        at: OffsetAt,
    ) -> Result<Offsets, RequestError> {
        let at = match at {
            OffsetAt::Beginning => Offset::Beginning,
            OffsetAt::End => Offset::End,
            OffsetAt::Time(time_ms) => Offset::Offset(time_ms.max(0)),
        };
        let answers =
            self.ask(partitions, at, |list| self.client.offsets_for_times(list, REQUEST_TIMEOUT))?;
        Ok(answers.into_iter().map(|(partition, found)| (partition, found.offset)).collect())
    }

    fn committed(
        &self,
        partitions: &[TopicPartition],
    ) -> Result<BTreeMap<TopicPartition, CommittedOffset>, RequestError> {
        self.ask(partitions, Offset::Invalid, |list| {
            self.client.committed_offsets(list, REQUEST_TIMEOUT)
        })
    }

    fn commit(&self, offsets: &[(TopicPartition, CommittedOffset)]) -> Result<()> {
        Ok(self.client.commit(&lists::of_commits(offsets)?, rdkafka::consumer::CommitMode::Sync)?)
    }

    fn describe_group(&self) -> Result<GroupDescription, RequestError> {
        let known = lock(&self.describer).take();
        let describer = known.map_or_else(|| self.kafka.client(&[]), Ok);
        let describer = describer
            .map_err(|error| self.failure(&KafkaError::ClientCreation(format!("{error:#}"))))?;
        let group = admin::describe_group(describer.inner(), &self.group);
        let group = group.map_err(|error| self.failure(&error))?;
        *lock(&self.describer) = Some(describer);
        Ok(group)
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
