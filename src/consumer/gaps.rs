//! What it means when a compacted topic lacks some offsets.
//!
//! Transaction markers leave gaps too, and cannot be told apart. But compaction takes time, so the
//! rules apply only to a consumer that is behind.

use std::ops::Range;
use std::time::Duration;

use ifnewer_connectors::Advice;

use super::assignment::AssignedPartition;
use crate::group::offsets::recovery_steps;
use crate::runtime::clock::{millis, now_ms};
use crate::view::recovery::UnreadGap;

/// This is longer than an idle consumer goes without an answer from Kafka.
const KEEPING_UP_MS: i64 = 5000;

/// Stops the partition if `gap` may have held deletes, and otherwise records an unread gap if the
/// consumer is behind. The topic keeps its nulls for `deletes_kept`.
pub(crate) fn judge(
    assigned: &AssignedPartition,
    gap: Range<u64>,
    deletes_kept: Duration,
    advice: &Advice,
) {
    let partition = &assigned.partition;
    let behind = now_ms().saturating_sub(partition.fresh_ms());
    if behind > millis(deletes_kept) {
        partition.stop(format_args!(
            "the offsets from {} up to {} were compacted away while the consumer was {} s behind, \
             which is more than the topic's delete.retention.ms, so deletes may have been missed. \
             {}",
            gap.start,
            gap.end,
            behind / 1000,
            recovery_steps(advice)
        ));
    } else if (gap.end < assigned.known_end || behind > KEEPING_UP_MS) && assigned.behind_since > 0
    {
        // A row from before the consumer fell behind may have missed a change in the gap. A later
        // one has not: compaction would have removed its own record too.
        let open = partition.unread_gap().filter(|unread_gap| gap.start < unread_gap.until);
        let new = UnreadGap { before: assigned.behind_since, from: gap.end, until: u64::MAX };
        partition.set_unread_gap(open.or(Some(new)));
    }
}

/// Ends the unread gap at the `end` that the consumer has reached, because nothing after that was
/// compacted.
pub(crate) fn close(assigned: &mut AssignedPartition, end: u64) {
    assigned.behind_since = end;
    let partition = &assigned.partition;
    let closed = partition.unread_gap().map(|gap| UnreadGap { until: gap.until.min(end), ..gap });
    partition.set_unread_gap(closed);
}
