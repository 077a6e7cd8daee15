//! Finds out whether Redis would have refused a change that a later change of its batch replaces.
//!
//! Only the last change of each key is sent, so the guard never checks the earlier ones. They count
//! as written, which is right unless they are repeats. Where there is a sign of repeats, a probe
//! goes ahead of the key's write, in the same request, and returns the version that was stored.

use std::time::Duration;

use foldhash::HashMap;
use ifnewer_store::{ChangeVersion, Condition, Log, Version, Write};

use super::batch::{Batch, Chain};
use super::key_state::ChangeOutcome;
use crate::view::partition::Pass;

/// The signs of repeated changes that a run has seen.
#[derive(Default)]
pub(crate) struct RepeatSigns {
    /// Redis has accepted every change of the last batch. At the start there is no such batch.
    was_all_new: bool,
    /// For each partition, the last change that was not behind an earlier one in the database's
    /// log.
    furthest: HashMap<Log, ChangeVersion>,
}

impl RepeatSigns {
    /// Whether `batch` may hold changes that are older than what Redis has.
    pub(crate) fn show_in(&mut self, batch: &Batch<'_>) -> bool {
        let mut has_sign = !self.was_all_new || has_stale(batch);
        for steps in batch.steps.chunk_by(|a, b| a.partition.log == b.partition.log) {
            let first = &steps[0];
            let furthest = self.furthest.entry(first.partition.log).or_insert(first.item.origin);
            let mut newest = &*furthest;
            for step in steps {
                if step.item.origin.is_repeat_before(newest) {
                    has_sign = true;
                } else {
                    newest = &step.item.origin;
                }
            }
            *furthest = *newest;
        }
        has_sign
    }

    /// Records whether Redis has accepted every change of `batch`.
    pub(crate) fn learn(&mut self, batch: &Batch<'_>) {
        // A pass of deletes says nothing about the rows that follow it.
        if batch.steps.iter().any(|step| step.partition.pass == Pass::Whole) {
            self.was_all_new = !has_stale(batch);
        }
    }
}

fn has_stale(batch: &Batch<'_>) -> bool {
    batch
        .steps
        .iter()
        .any(|step| matches!(step.outcome, Some(ChangeOutcome::Stale(_) | ChangeOutcome::Restated)))
}

/// Whether some of the key's changes are neither sent nor compared with its stored version.
pub(crate) fn hides_changes(chain: &Chain) -> bool {
    !chain.needs_stored && chain.first != chain.last
}

/// Returns a version that no key has, because no topic has this name and Kafka has no such offset.
pub(crate) fn impossible_version() -> Version {
    ChangeVersion::new(Log::new(b"no topic", 0), u64::MAX, 0).into()
}

/// A write that is always refused. The refusal names the stored version, and carries no value.
pub(crate) fn probe<'a>(key: &'a str, impossible: &'a Version) -> Write<'a> {
    let condition = Condition::Unchanged(Some(impossible));
    Write { condition, ..Write::delete(key, *impossible, Duration::ZERO) }
}

/// Marks the changes before the `sent` one that the guard would have refused over `stored`.
pub(crate) fn mark_refused(batch: &mut Batch<'_>, chain: &Chain, sent: usize, stored: Version) {
    let mut at = Some(chain.first);
    while let Some(index) = at.filter(|&index| index != sent) {
        let step = &mut batch.steps[index];
        if step.item.version.is_newer_than(&stored) == Ok(false) {
            step.outcome = Some(ChangeOutcome::Stale(stored));
        }
        at = step.next;
    }
}
