//! Makes partitions take turns while there is a backlog.
//!
//! A fetch is filled in the order of the partitions, and librdkafka starts that order anew whenever
//! its queue was full. Left alone, the first few would keep the rest waiting for good.

use super::Offsets;
use super::assignment::Held;
use super::offsets::place;

/// A partition's part in the current round.
#[derive(Default)]
pub(super) struct Turn {
    /// Its next offset when it was last looked at.
    seen_at: Option<u64>,
    /// The end that it had then, if it has been waiting since.
    waits_for: Option<u64>,
    /// It is paused until the others have had their turn.
    pub is_resting: bool,
}

/// Called every few seconds with the partitions' ends. If one has records and got none, those with
/// a backlog that did get some rest.
pub(super) fn review(all: &mut [Held], ends: &Offsets) {
    for held in all.iter_mut() {
        let end = ends.get(&place(&held.partition)).copied().filter(|&end| held.next < end);
        let was_served =
            held.turn.seen_at.replace(held.next) != Some(held.next) || held.turn.is_resting;
        (held.turn.waits_for, held.turn.is_resting) =
            (end.filter(|_| !was_served), end.is_some() && was_served);
    }
    end_if_served(all);
}

/// Ends the round once those that waited have caught up.
pub(super) fn end_if_served(all: &mut [Held]) {
    if !all.iter().any(is_waiting) {
        all.iter_mut().for_each(|held| held.turn.is_resting = false);
    }
}

fn is_waiting(held: &Held) -> bool {
    held.is_reading()
        && !held.awaits_backfill
        && held.turn.waits_for.is_some_and(|end| held.next < end)
}
