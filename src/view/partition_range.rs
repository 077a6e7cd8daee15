//! A partition's offsets at one moment.

use std::ops::Range;
use std::sync::Arc;

use super::partition::{Partition, Pass};
use super::recovery::{RecoveryState, UnreadGap};
use super::topic::Topic;

/// A partition, and its offsets.
pub(crate) struct PartitionRange {
    pub topic: Arc<Topic>,
    pub number: i32,
    pub earliest: u64,
    /// The group's committed offset.
    pub committed: Option<u64>,
    pub end: u64,
    /// The recovery state in the consumers' last commit.
    pub recovery: Option<RecoveryState>,
}

impl PartitionRange {
    pub(crate) fn topic_partition(&self) -> (String, i32) {
        (self.topic.name.clone(), self.number)
    }

    /// Creates a reading of `range`. The records before the range count as an unread gap.
    pub(crate) fn reading(&self, range: &Range<u64>, pass: Pass) -> Arc<Partition> {
        let partition = Partition::new(self.topic.clone(), self.number, range.start, pass);
        partition.set_unread_gap((range.start > 0).then_some(UnreadGap::before(range.start)));
        partition
    }
}
