//! What it means when a compacted topic lacks some offsets.

use std::ops::Range;
use std::time::Duration;

use super::start::RECOVERY;
use crate::lifetime::{millis, now_ms};
use crate::pipeline::{Doubt, Partition};

/// `gap` was found in a topic that keeps its nulls for `deletes_kept`. `known_end` is where the
/// partition ended when this reading began.
///
/// Transaction markers leave gaps too, and cannot be told apart. So both rules apply only to a
/// consumer that is behind.
pub(super) fn judge(
    partition: &Partition,
    gap: Range<u64>,
    deletes_kept: Duration,
    known_end: u64,
) {
    let behind = now_ms().saturating_sub(partition.fresh_ms());
    if behind > millis(deletes_kept) {
        partition.stop(format_args!(
            "the offsets from {} up to {} were compacted away while the consumer was {} s behind, \
             which is more than the topic's delete.retention.ms, so deletes may have been missed. \
             {RECOVERY}",
            gap.start,
            gap.end,
            behind / 1000
        ));
    } else if gap.end < known_end && partition.start > 0 {
        // A row that was written by an earlier reading may have missed a change in the gap. One
        // from this reading has not: compaction would have removed its record too.
        let from = partition.doubt().map_or(gap.end, |doubt| doubt.from);
        partition.set_doubt(Some(Doubt {
            before: partition.start.min(from),
            from,
            until: known_end,
        }));
    }
}
