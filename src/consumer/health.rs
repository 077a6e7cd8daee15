//! The state of a projection's consumer, for metrics and health probes.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use crate::group::partition_status::PartitionStatus;
use crate::kafka::api::{Offsets, TopicPartition};
use crate::runtime::clock::age;
use crate::runtime::lock;
use crate::view::partition::Partition;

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
    }

    pub(crate) fn learn_ends(&self, ends: Offsets) {
        lock(&self.0).ends.extend(ends);
    }

    /// Called when the poll loop ends.
    pub(crate) fn clear(&self) {
        *lock(&self.0) = Seen::default();
    }

    /// Returns how long ago the poll loop last reported, if it is running.
    pub(crate) fn standstill(&self) -> Option<Duration> {
        lock(&self.0).at.map(|at| at.elapsed())
    }

    pub(crate) fn membership(&self) -> Membership {
        lock(&self.0).membership
    }

    /// Returns the current state of each partition, even if the poll loop is waiting.
    pub(crate) fn partitions(&self) -> Vec<PartitionHealth> {
        let seen = lock(&self.0);
        let assigned = seen.assigned.iter().filter(|(partition, _)| !partition.is_revoked());
        let progress = assigned.map(|(partition, known)| {
            let place = partition.topic_partition();
            let end = seen.ends.get(&place).map_or(*known, |end| *end.max(known));
            let lag_records = end.saturating_sub(partition.confirmed());
            let since =
                [partition.reached_ms(), partition.fresh_ms()].into_iter().find(|&ms| ms > 0);
            let lag = since.filter(|_| lag_records > 0).map(age).unwrap_or_default();
            let state = PartitionStatus::among([
                (PartitionStatus::CatchingUp, lag_records > 0 && !partition.is_live()),
                (
                    PartitionStatus::Rebuilding,
                    partition.is_rebuilding() || partition.topic.needs_masks(),
                ),
                (
                    PartitionStatus::Incomplete,
                    partition.topic.floors().iter().any(|it| it.loss.is_some()),
                ),
                (PartitionStatus::Incomplete, partition.topic.has_other_mapping()),
                (PartitionStatus::Stopped, partition.is_stopped()),
            ]);
            PartitionHealth { place, state, lag_records, lag }
        });
        progress.collect()
    }
}
