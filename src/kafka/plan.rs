//! Where a partition's reading begins, given its commit and what Redis remembers. It does no I/O.

use std::collections::BTreeSet;
use std::time::Duration;

use ifnewer_store::Checkpoint;

use super::start::{Refusal, Span};
use crate::lifetime::millis;
use crate::pipeline::{Backfill, Doubt, Memo};

/// What is known of a partition.
pub(super) struct Facts<'a> {
    pub span: &'a Span,
    pub checkpoint: Option<Checkpoint>,
    /// Some group has written the partition to these keys.
    pub has_rows: bool,
    pub evictions: u64,
    pub key_versions: &'a BTreeSet<u32>,
    /// That of [`Span::backfill`].
    pub backfill_checkpoint: Option<Checkpoint>,
    /// If the topic is compacted, how long it keeps a null.
    pub deletes_kept: Option<Duration>,
    pub is_cache: bool,
    pub folds: bool,
    pub allow_partial_view: bool,
    pub now_ms: i64,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Plan {
    pub start: Checkpoint,
    pub memo: Memo,
    /// The records have been written before, and their tombstones may be gone.
    pub deletes_first: bool,
    pub loss: Option<Loss>,
}

/// Redis lacks what the group has consumed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Loss {
    pub from: u64,
    pub until: u64,
    /// The topic no longer has all of it.
    pub is_for_good: bool,
}

impl Span {
    /// What the commit leaves to be filled of these key versions, or was filled last.
    pub(super) fn backfill(&self, key_versions: &BTreeSet<u32>) -> Option<Backfill> {
        let (memo, committed) = (&self.note.as_ref()?.memo, self.committed?);
        let last = memo.backfill.as_ref();
        let mut versions = key_versions - &memo.key_versions;
        if versions.is_empty() && last?.versions.is_subset(key_versions) {
            return last.cloned();
        }
        let unfinished = last.filter(|it| !it.is_done()).map(|it| it.versions.clone());
        let unfinished = unfinished.unwrap_or_default();
        versions.extend(&unfinished & key_versions);
        let from = &memo.key_versions - &unfinished;
        (!versions.is_empty()).then_some(Backfill { versions, from, next: 0, until: committed })
    }
}

impl Facts<'_> {
    pub(super) fn plan(&self) -> Result<Plan, Refusal> {
        let Span { earliest, end, note, .. } = self.span;
        let fresh = Memo { evictions: self.evictions, ..Memo::default() };
        let mut memo = note.as_ref().map_or(fresh, |note| note.memo.clone());
        let loss = self.loss();
        let start = match (self.span.start(self.allow_partial_view), loss) {
            (_, Some(Loss { is_for_good: true, .. })) if self.folds => {
                return Err(Refusal::Unfoldable);
            }
            (Err(Refusal::Missed { .. }), Some(loss)) if loss.until >= *earliest => *earliest,
            (start, loss) => start?.min(loss.map_or(u64::MAX, |loss| loss.from.max(*earliest))),
        };
        let mut time_ms = note.as_ref().map_or(self.now_ms, |note| note.fresh_ms);
        if let Some(Loss { from, until, is_for_good }) = loss {
            time_ms = self.now_ms;
            memo.rebuild_until = Some(until);
            memo.doubt = match is_for_good {
                true => Some(Doubt { until, ..Doubt::before(start) }),
                false => memo.doubt.filter(|_| from > 0),
            };
        }
        memo.skipped.retain(|offset| offset >= earliest);
        memo.key_versions.clone_from(self.key_versions);
        memo.backfill = self.span.backfill(self.key_versions).map(|backfill| {
            let kept = self.backfill_checkpoint.map(|checkpoint| checkpoint.offset);
            let kept = kept.unwrap_or(if self.is_cache { u64::MAX } else { 0 });
            // A reading from the very beginning leaves only what the old keys alone have.
            let until = if start == 0 { 0 } else { backfill.until };
            Backfill { next: backfill.next.min(kept), until, ..backfill }
        });

        let is_again = match note {
            Some(note) => note.deletes_first || loss.is_some() || self.has_evicted(&memo),
            // Someone has reset the offset, or this is a new group on keys that exist.
            None => self.has_rows,
        };
        let (start, deletes_first) =
            (Checkpoint { offset: start, time_ms }, is_again && start < *end);
        Ok(Plan { start, memo, deletes_first, loss })
    }

    fn has_evicted(&self, memo: &Memo) -> bool {
        self.evictions > 0 && self.evictions != memo.evictions
    }

    /// An offset that another tool has set is taken as the operator's word.
    fn loss(&self) -> Option<Loss> {
        let (memo, committed) = (&self.span.note.as_ref()?.memo, self.span.committed?);
        let kept = self.checkpoint;
        if kept.is_none() && self.is_cache {
            return None;
        }
        let from = kept.map_or(0, |kept| kept.offset).min(committed);
        let until = committed.max(memo.rebuild_until.unwrap_or(0));
        let has_expired = from < self.span.earliest;
        let lacks_deletes = kept.zip(self.deletes_kept).is_some_and(|(kept, deletes_kept)| {
            kept.offset > 0 && self.now_ms - kept.time_ms > millis(deletes_kept)
        });
        // Retention can also overtake a rebuild that is under way.
        (from < committed || has_expired && from < until).then_some(Loss {
            from,
            until,
            is_for_good: has_expired || lacks_deletes,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::offsets::Note;
    use super::*;

    const NOW_MS: i64 = 1 << 40;

    /// The start, whether deletes go first, and whether there is a loss that is for good.
    fn outcome(
        (earliest, committed): (u64, u64),
        checkpoint: Option<u64>,
        change: impl FnOnce(&mut Facts<'_>, &mut Note),
    ) -> Result<(u64, bool, Option<bool>), Refusal> {
        let mut span = Span { earliest, committed: Some(committed), note: None, end: 100 };
        let (blank, mut note) = (span.clone(), Note::default());
        let mut facts = Facts {
            span: &blank,
            checkpoint: checkpoint.map(|offset| Checkpoint { offset, time_ms: NOW_MS - 5000 }),
            has_rows: true,
            evictions: 0,
            key_versions: &BTreeSet::new(),
            backfill_checkpoint: None,
            deletes_kept: None,
            is_cache: false,
            folds: false,
            allow_partial_view: false,
            now_ms: NOW_MS,
        };
        change(&mut facts, &mut note);
        span.note = Some(note);
        let plan = Facts { span: &span, ..facts }.plan()?;
        Ok((plan.start.offset, plan.deletes_first, plan.loss.map(|loss| loss.is_for_good)))
    }

    #[test]
    fn a_reading_starts_from_the_lower_of_checkpoint_and_commit() {
        for (offsets, checkpoint, expected) in [
            ((0, 50), Some(60), (50, false, None)),
            ((0, 50), Some(50), (50, false, None)),
            ((0, 50), Some(20), (20, true, Some(false))),
            ((0, 50), None, (0, true, Some(false))),
            ((0, 0), None, (0, false, None)),
            ((30, 50), Some(20), (30, true, Some(true))),
            ((100, 100), None, (100, false, Some(true))),
        ] {
            assert_eq!(outcome(offsets, checkpoint, |_, _| {}), Ok(expected), "{offsets:?}");
        }
    }

    #[test]
    fn records_that_were_never_written_are_not_excused_by_a_loss() {
        let missed = Err(Refusal::Missed { next: 20, earliest: 30 });
        assert_eq!(outcome((30, 20), None, |_, _| {}), missed);
        let rebuilding =
            |until| outcome((30, 20), Some(20), |_, note| note.memo.rebuild_until = until);
        assert_eq!(rebuilding(Some(25)), missed);
        assert_eq!(rebuilding(Some(50)), Ok((30, true, Some(true))));
    }

    #[test]
    fn caches_folds_compaction_and_evictions_each_have_their_rule() {
        let cache = |checkpoint| outcome((0, 50), checkpoint, |facts, _| facts.is_cache = true);
        assert_eq!(cache(None), Ok((50, false, None)));
        assert_eq!(cache(Some(20)), Ok((20, true, Some(false))));
        assert_eq!(outcome((5, 50), None, |facts, _| facts.folds = true), Err(Refusal::Unfoldable));
        for (seconds, is_for_good) in [(1, true), (60, false)] {
            let kept = Some(Duration::from_secs(seconds));
            let outcome = outcome((0, 50), Some(20), |facts, _| facts.deletes_kept = kept);
            assert_eq!(outcome, Ok((20, true, Some(is_for_good))));
        }
        let evicted = outcome((0, 50), Some(50), |facts, _| facts.evictions = 3);
        assert_eq!(evicted, Ok((50, true, None)));
    }
}
