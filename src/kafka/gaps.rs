//! What it means when a compacted topic lacks some offsets.
//!
//! Transaction markers leave gaps too, and cannot be told apart. But compaction takes time, so the
//! rules apply only to a consumer that is behind.

use std::ops::Range;
use std::time::Duration;

use super::assignment::Held;
use super::start::RECOVERY;
use crate::lifetime::{millis, now_ms};
use crate::pipeline::Doubt;

/// Longer than an idle consumer goes without news of Kafka.
const KEEPING_UP_MS: i64 = 5000;

/// `gap` was found in a topic that keeps its nulls for `deletes_kept`.
pub(super) fn judge(held: &Held, gap: Range<u64>, deletes_kept: Duration) {
    let partition = &held.partition;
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
    } else if (gap.end < held.known_end || behind > KEEPING_UP_MS) && held.behind_since > 0 {
        // A row from before the consumer fell behind may have missed a change in the gap. A later
        // one has not: compaction would have removed its own record too.
        let open = partition.doubt().filter(|doubt| gap.start < doubt.until);
        let new = Doubt { before: held.behind_since, from: gap.end, until: u64::MAX };
        partition.set_doubt(open.or(Some(new)));
    }
}

/// Nothing after the `end` that a consumer has reached was compacted.
pub(super) fn close(held: &mut Held, end: u64) {
    held.behind_since = end;
    let partition = &held.partition;
    partition
        .set_doubt(partition.doubt().map(|doubt| Doubt { until: doubt.until.min(end), ..doubt }));
}
