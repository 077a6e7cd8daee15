//! What ifnewer asks of Kafka. librdkafka implements these traits, and so does the simulation.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::LocalBoxFuture;

use super::error::{ClientError, RequestError};
use crate::pipeline::decode::Incoming;
use crate::projection::topics::Selector;
use crate::runtime::clock::DAY;

/// A topic's name and a partition's number.
pub(crate) type TopicPartition = (String, i32);
pub(crate) type Offsets = BTreeMap<TopicPartition, u64>;
pub(crate) type Topics = BTreeMap<String, TopicFacts>;

/// A Kafka cluster, as one projection sees it. It makes that projection's clients.
pub(crate) trait Kafka: Send + Sync {
    /// The name of the projection's consumer group.
    fn group(&self) -> &str;

    fn catalog(&self) -> Result<Arc<dyn Catalog>>;

    /// A consumer that joins the group when it subscribes. Dropping it leaves the group.
    fn member(&self) -> Result<Box<dyn Consumer>>;

    /// A consumer that never joins the group, and reads the partitions that it is assigned.
    fn reader(&self) -> Result<Box<dyn Consumer>>;

    /// Appends a record to partition 0 of a signal topic, and waits for Kafka to confirm it.
    fn send_signal<'a>(
        &'a self,
        topic: &'a str,
        key: &'a str,
        value: &'a str,
    ) -> LocalBoxFuture<'a, Result<()>>;
}

/// Asks about topics, offsets and the projection's group. Its calls block until Kafka answers.
pub(crate) trait Catalog: Send + Sync {
    /// The topics that exist and are selected.
    fn topics(&self, selector: &Selector) -> Result<Topics, RequestError>;

    /// A partition is left out if it has no record from the given time on.
    fn offsets(&self, partitions: &[TopicPartition], at: OffsetAt)
    -> Result<Offsets, RequestError>;

    /// A partition is left out if the group has no offset for it.
    fn committed(
        &self,
        partitions: &[TopicPartition],
    ) -> Result<BTreeMap<TopicPartition, CommittedOffset>, RequestError>;

    /// Moves the group's offsets. Kafka refuses that while the group has members.
    fn commit(&self, offsets: &[(TopicPartition, CommittedOffset)]) -> Result<()>;

    fn describe_group(&self) -> Result<GroupDescription, RequestError>;
}

/// Reads committed records. The records of one partition come in the order of their offsets.
pub(crate) trait Consumer {
    /// Returns the next event, if one is waiting.
    fn poll(&self) -> Option<Event<'_>>;

    /// Waits for the next event for at most `timeout`.
    fn wait(&self, timeout: Duration) -> LocalBoxFuture<'_, Option<Event<'_>>>;

    /// Whether the log lacks any offset of `gap`, which ends at the last event. If not, the gap holds
    /// only transaction markers and aborted records. It may block until Kafka answers.
    fn was_compacted(&self, place: &TopicPartition, gap: Range<u64>) -> Result<bool, ClientError>;

    /// Joins the group for these topics, in place of any earlier ones.
    fn subscribe(&self, topics: &[&str]) -> Result<()>;

    /// Starts to fetch these partitions from these offsets, in addition to those that it has.
    fn assign(&self, offsets: &Offsets) -> Result<()>;

    fn unassign(&self, partitions: &[TopicPartition]) -> Result<()>;

    /// Stops fetching these partitions, and drops what was prefetched of them.
    fn pause(&self, partitions: &[TopicPartition]) -> Result<()>;

    /// Fetches paused partitions again, from these offsets.
    fn resume(&self, offsets: &Offsets) -> Result<()>;

    fn commit(&self, offsets: &[(TopicPartition, CommittedOffset)], mode: CommitMode)
    -> Result<()>;

    /// Whether the group has dropped this member, so that it can no longer commit.
    fn is_assignment_lost(&self) -> bool;

    /// Whether it has joined its group although it got no [`Event::Assign`]. The newer group
    /// protocol sends none to a member without partitions.
    fn has_joined_silently(&self) -> bool;
}

/// A fetched record.
pub(crate) trait Message: Incoming {
    fn topic(&self) -> &str;
    fn partition(&self) -> i32;
    fn offset(&self) -> u64;
    /// Returns the size of the record's key and value, in bytes.
    fn size(&self) -> usize;
}

/// A fetched record, which borrows the fetch buffer of its consumer.
pub(crate) type Fetched<'c> = Box<dyn Message + 'c>;

pub(crate) enum Event<'c> {
    Record(Fetched<'c>),
    /// The partition has nothing more before this offset. It comes each time that the consumer
    /// reaches the end, also after it has resumed there.
    End(TopicPartition, u64),
    /// It must be answered with [`Consumer::assign`].
    Assign(Vec<TopicPartition>),
    /// It must be answered with [`Consumer::unassign`].
    Revoke(Vec<TopicPartition>),
    Error(ClientError),
    /// Nothing that needs an answer.
    Other,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct TopicFacts {
    pub id: String,
    /// The broker gives topics ids. Otherwise `id` is made from the topic's name.
    pub has_id: bool,
    pub partitions: i32,
    /// The longest that a record stays, if there is a limit and it can be read.
    pub kept: Option<Duration>,
    /// If the topic is compacted, how long it keeps a null.
    pub deletes_kept: Option<Duration>,
    /// Kafka would not say how the topic is configured.
    pub is_unreadable: bool,
}

impl TopicFacts {
    /// How long a null is kept, if the topic may be compacted. Where its settings cannot be read,
    /// that is Kafka's default.
    pub(crate) fn assumed_deletes_kept(&self) -> Option<Duration> {
        self.deletes_kept.or(self.is_unreadable.then_some(DAY))
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum OffsetAt {
    Beginning,
    /// The offset after the last committed record.
    End,
    /// The first record with this timestamp in milliseconds, or a later one.
    Time(i64),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct CommittedOffset {
    pub offset: u64,
    pub metadata: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CommitMode {
    /// Returns at once. Nobody is told if the commit fails.
    Async,
    Sync,
}

pub(crate) struct GroupDescription {
    pub members: usize,
    pub assigned: BTreeSet<TopicPartition>,
    /// Whether this user may join it.
    pub may_join: bool,
}

/// Every partition of `topics`.
pub(crate) fn partitions_of(topics: &Topics) -> Vec<TopicPartition> {
    let mut partitions = Vec::new();
    for (name, facts) in topics {
        partitions.extend((0..facts.partitions).map(|number| (name.clone(), number)));
    }
    partitions
}
