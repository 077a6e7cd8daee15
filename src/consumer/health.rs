//! The state of a projection's consumer, for metrics and health probes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use crate::group::partition_status::PartitionStatus;
use crate::kafka::api::{Offsets, TopicPartition};
use crate::runtime::clock::age;
use crate::runtime::lock;
use crate::view::metadata::hold::HoldReason;
use crate::view::partition::Partition;

/// A consumer that has failed counts as failed until it has worked for this long.
const RECOVERED_AFTER: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Membership {
    #[default]
    Joining,
    /// None of its topics exists yet.
    WithoutTopics,
    Joined,
}

pub(crate) struct PartitionHealth {
    pub place: TopicPartition,
    pub state: PartitionStatus,
    pub lag_records: u64,
    pub lag: Duration,
}

#[derive(Default)]
pub(crate) struct ConsumerHealth(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    at: Option<Instant>,
    membership: Membership,
    /// Each assigned partition, with the highest offset that the poll loop knows of.
    assigned: Vec<(Arc<Partition>, u64)>,
    ends: Offsets,
    /// Partition 0 of the projection's first topic, if this member holds it.
    first_partition: Option<Arc<Partition>>,
    /// Why the consumer has failed, unless it has recovered since.
    failure: Option<String>,
    working_since: Option<Instant>,
    /// The topics that never get their partitioned table's changes.
    silent_topics: BTreeSet<String>,
}

impl ConsumerHealth {
    /// Stores the current state. The poll loop calls it regularly.
    pub(crate) fn show(
        &self,
        membership: Membership,
        assigned: impl Iterator<Item = (Arc<Partition>, u64)>,
    ) {
        let mut seen = lock(&self.0);
        seen.at = Some(Instant::now());
        seen.membership = membership;
        seen.assigned = assigned.collect();
        if membership != Membership::Joining {
            let working_for = seen.working_since.get_or_insert_with(Instant::now).elapsed();
            if working_for >= RECOVERED_AFTER && seen.failure.take().is_some() {
                tracing::info!("it works again");
            }
        }
    }

    pub(crate) fn set_first_partition(&self, partition: Option<Arc<Partition>>) {
        lock(&self.0).first_partition = partition;
    }

    pub(crate) fn first_partition(&self) -> Option<Arc<Partition>> {
        lock(&self.0).first_partition.clone()
    }

    pub(crate) fn set_silent_topics(&self, topics: BTreeSet<String>) {
        lock(&self.0).silent_topics = topics;
    }

    /// Called when the consumer has ended with an error.
    pub(crate) fn fail(&self, cause: String) {
        *lock(&self.0) = Seen { failure: Some(cause), ..Seen::default() };
    }

    pub(crate) fn failure(&self) -> Option<String> {
        lock(&self.0).failure.clone()
    }

    pub(crate) fn learn_ends(&self, ends: Offsets) {
        lock(&self.0).ends.extend(ends);
    }

    /// Called when the poll loop ends.
    pub(crate) fn clear(&self) {
        let mut seen = lock(&self.0);
        *seen = Seen { failure: seen.failure.take(), ..Seen::default() };
    }

    /// Returns how long ago the poll loop last reported, if it is running.
    pub(crate) fn standstill(&self) -> Option<Duration> {
        lock(&self.0).at.map(|at| at.elapsed())
    }

    pub(crate) fn membership(&self) -> Membership {
        lock(&self.0).membership
    }

    /// How many keys are held for each reason, in the topics whose partition 0 this member holds.
    /// So the members' counts add up to the projection's.
    pub(crate) fn held_keys(&self, reason: HoldReason) -> u64 {
        let seen = lock(&self.0);
        let firsts = seen.assigned.iter().filter(|(it, _)| it.number == 0 && !it.is_revoked());
        let counts = firsts.map(|(partition, _)| {
            let count = partition.topic.floors().iter().map(|floor| floor.holds.of(reason)).max();
            (partition.topic.newest().prefix(), count.unwrap_or(0))
        });
        counts.collect::<BTreeMap<_, _>>().values().sum()
    }

    /// Returns the current state of each partition, even if the poll loop is waiting.
    pub(crate) fn partitions(&self) -> Vec<PartitionHealth> {
        let seen = lock(&self.0);
        let assigned = seen.assigned.iter().filter(|(partition, _)| !partition.is_revoked());
        let progress = assigned.map(|(partition, known)| {
            let place = partition.topic_partition();
            let end = seen.ends.get(&place).map_or(*known, |end| *end.max(known));
            let lag_records =
                end.saturating_sub(partition.confirmed().max(partition.handled_until()));
            let since =
                [partition.reached_ms(), partition.fresh_ms()].into_iter().find(|&ms| ms > 0);
            let lag = since.filter(|_| lag_records > 0).map(age).unwrap_or_default();
            let of_floors = partition.topic.floors().iter().map(PartitionStatus::of_floor).max();
            let state = PartitionStatus::among([
                (PartitionStatus::CatchingUp, lag_records > 0 && !partition.is_live()),
                (
                    PartitionStatus::Rebuilding,
                    partition.is_rebuilding() || partition.topic.needs_masks(),
                ),
                (of_floors.unwrap_or(PartitionStatus::Live), true),
                (PartitionStatus::Incomplete, partition.topic.has_other_mapping()),
                (PartitionStatus::Rebuilding, partition.recovery().has_overdue_evictions()),
                (PartitionStatus::Incomplete, seen.silent_topics.contains(&place.0)),
                (PartitionStatus::Stopped, partition.is_stopped()),
            ]);
            PartitionHealth { place, state, lag_records, lag }
        });
        progress.collect()
    }
}
