//! What it means when a compacted topic lacks some offsets.
//!
//! Transaction markers leave gaps too, and cannot be told apart. But compaction takes time, so the
//! rules apply only to a consumer that is behind.

use std::ops::Range;
use std::time::Duration;

use super::assignment::AssignedPartition;
use crate::group::offsets::recovery_steps;
use crate::projection::Projection;
use crate::runtime::clock::{millis, now_ms};
use crate::view::metadata::loss::LossCause;
use crate::view::recovery::UnreadGap;

/// Judges a `gap` that compaction has made. The topic keeps its nulls for `deletes_kept`.
///
/// If the gap may have held deletes, the view is incomplete, or else the partition stops. If it may
/// have held other changes, no partial change is merged over it.
pub(crate) fn judge(
    assigned: &AssignedPartition,
    gap: Range<u64>,
    deletes_kept: Duration,
    projection: &Projection,
) {
    let partition = &assigned.partition;
    let behind = now_ms().saturating_sub(partition.fresh_ms());
    let mut recovery = partition.recovery();
    let is_rebuilding = recovery.rebuild_until > Some(gap.start);
    // A later gap must not move the loss again, so it reaches to the partition's end.
    let lost_before = assigned.known_end.max(gap.end);
    if behind > millis(deletes_kept) && projection.can_be_incomplete() {
        recovery.lose(lost_before, LossCause::CompactedDeletes);
    } else if behind > millis(deletes_kept) {
        partition.stop(format_args!(
            "the offsets from {} up to {} were compacted away while the consumer was {} s behind, \
             which is more than the topic's delete.retention.ms, so deletes may have been missed. \
             {}",
            gap.start,
            gap.end,
            behind / 1000,
            recovery_steps(&projection.advice)
        ));
    } else if is_rebuilding && partition.topic.keeps_moved_rows() {
        recovery.lose(lost_before, LossCause::MovedKeys);
    }
    // A row from before the consumer fell behind may have missed a change in the gap, and so may a
    // row from another partition. A later one has not: compaction would have removed its record too.
    let open = recovery.unread_gap.filter(|unread_gap| gap.start < unread_gap.until);
    let new = UnreadGap { before: assigned.behind_since, from: gap.end, until: u64::MAX };
    recovery.unread_gap = Some(match open {
        Some(open) => UnreadGap { until: u64::MAX, ..open },
        None => new,
    });
}

/// Ends the unread gap at the `end` that the consumer has reached, because nothing after that was
/// compacted.
pub(crate) fn close(assigned: &mut AssignedPartition, end: u64) {
    assigned.behind_since = end;
    let partition = &assigned.partition;
    let closed = partition.unread_gap().map(|gap| UnreadGap { until: gap.until.min(end), ..gap });
    partition.set_unread_gap(closed);
}
