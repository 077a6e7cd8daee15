//! Makes partitions take turns while there is a backlog.
//!
//! A fetch is filled in the order of the partitions, and librdkafka starts that order again
//! whenever its queue was full. Without turns, the first few partitions would keep the rest waiting
//! for ever.

use super::assignment::AssignedPartition;
use crate::kafka::api::Offsets;

/// A partition's part in the current round.
#[derive(Default)]
pub(crate) struct Turn {
    /// The partition's next offset at the last review.
    seen_at: Option<u64>,
    /// The end offset that the partition had then, if it has been waiting since.
    waits_for: Option<u64>,
    /// The partition is paused until the others have had their turn.
    pub is_resting: bool,
}

/// Reviews the turns. It is called every few seconds with the partitions' end offsets. If a
/// partition has a backlog and got no records, the partitions with a backlog that did get some are
/// paused.
pub(crate) fn review(all: &mut [AssignedPartition], ends: &Offsets) {
    for assigned in all.iter_mut() {
        let end = ends
            .get(&assigned.partition.topic_partition())
            .copied()
            .filter(|&end| assigned.next < end);
        let was_served = assigned.turn.seen_at.replace(assigned.next) != Some(assigned.next)
            || assigned.turn.is_resting;
        assigned.turn.waits_for = end.filter(|_| !was_served);
        assigned.turn.is_resting = end.is_some() && was_served;
    }
    end_if_served(all);
}

/// Ends the round once those that waited have caught up.
pub(crate) fn end_if_served(all: &mut [AssignedPartition]) {
    if !all.iter().any(is_waiting) {
        for assigned in all {
            assigned.turn.is_resting = false;
        }
    }
}

fn is_waiting(assigned: &AssignedPartition) -> bool {
    assigned.is_reading()
        && !assigned.awaits_backfill
        && assigned.turn.waits_for.is_some_and(|end| assigned.next < end)
}
