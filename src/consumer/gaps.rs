//! What it means when a compacted topic lacks some offsets.
//!
//! Transaction markers and aborted records leave gaps too, so Kafka is asked what has made each one.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;

use super::assignment::AssignedPartition;
use super::subscription::Subscription;
use crate::group::offsets::recovery_steps;
use crate::kafka::api::Consumer;
use crate::kafka::was_compacted;
use crate::projection::Projection;
use crate::runtime::clock::{millis, now_ms};
use crate::runtime::shutdown::Shutdown;
use crate::view::metadata::loss::LossCause;
use crate::view::partition::Partition;
use crate::view::recovery::UnreadGap;

/// Finds the gaps that compaction has made among the offsets that a consumer was not given.
pub(crate) struct GapCheck<'a> {
    pub consumer: &'a dyn Consumer,
    pub subscription: &'a Subscription,
    pub projection: &'a Projection,
    pub shutdown: &'a Shutdown,
}

impl GapCheck<'_> {
    /// Checks the offsets that were never delivered, from the last delivered one up to `offset`.
    pub(crate) async fn pass(&self, assigned: &AssignedPartition, offset: u64) -> Result<()> {
        let partition = &assigned.partition;
        let gap = assigned.next.max(partition.start)..offset;
        let facts = self.subscription.facts.get(&partition.topic.name);
        let Some(deletes_kept) = facts.and_then(|facts| facts.assumed_deletes_kept()) else {
            return Ok(());
        };
        if gap.is_empty() {
            return Ok(());
        }
        let place = partition.topic_partition();
        // A shutdown must not end the session with an error while Kafka is there.
        let is_compacted = match self.consumer.was_compacted(&place, gap.clone()) {
            Ok(answer) => answer,
            Err(_) => self.shutdown.interrupt(was_compacted(self.consumer, &place, &gap)).await?,
        };
        if is_compacted {
            judge(assigned, gap, deletes_kept, self.projection);
        }
        Ok(())
    }
}

/// Judges a `gap` that compaction has made. The topic keeps its nulls for `deletes_kept`.
///
/// If the gap may have held deletes, the view is incomplete, or else the partition stops. If it may
/// have held other changes, no partial change is merged over it.
fn judge(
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
    // Any earlier row may have missed a change in the gap. Compaction removes that row's record too,
    // but it may have done so only after the record was read.
    let open = recovery.unread_gap.filter(|unread_gap| gap.start < unread_gap.until);
    let new = UnreadGap::before(gap.end);
    recovery.unread_gap = Some(match open {
        Some(open) => {
            UnreadGap { before: open.before.max(gap.end), from: open.from.min(gap.end), ..new }
        }
        None => new,
    });
}

/// Ends the unread gap at the `end` that the consumer has reached, because nothing after that was
/// compacted.
pub(crate) fn close(partition: &Partition, end: u64) {
    let closed = partition.unread_gap().map(|gap| UnreadGap { until: gap.until.min(end), ..gap });
    partition.set_unread_gap(closed);
}
