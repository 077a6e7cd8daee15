//! Decides where a partition's reading begins, from its commit and its checkpoint in Redis. This
//! module does no I/O.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use ifnewer_store::consumer::Checkpoint;

use super::offsets::{PartitionOffsets, StartRefusal};
use crate::projection::Projection;
use crate::runtime::clock::{millis, now_ms};
use crate::view::recovery::{Backfill, RecoveryState, UnreadGap};

/// What is known of a partition.
pub(crate) struct Facts<'a> {
    pub offsets: &'a PartitionOffsets,
    pub checkpoint: Option<Checkpoint>,
    /// Some group has written the partition to these keys.
    pub has_rows: bool,
    pub evictions: u64,
    pub key_versions: &'a BTreeSet<u32>,
    /// The checkpoint of the backfill that [`PartitionOffsets::backfill`] returns.
    pub backfill_checkpoint: Option<Checkpoint>,
    /// If the topic is compacted, how long it keeps a null.
    pub deletes_kept: Option<Duration>,
    pub is_cache: bool,
    pub folds: bool,
    pub allow_partial_view: bool,
    pub now_ms: i64,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Plan {
    pub start: Checkpoint,
    pub recovery: RecoveryState,
    /// The records have been written before, and their tombstones may be gone.
    pub deletes_first: bool,
    pub loss: Option<Loss>,
}

/// Redis lacks what the group has consumed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Loss {
    pub from: u64,
    pub until: u64,
    /// The topic no longer has all the records that are needed to restore it.
    pub is_for_good: bool,
}

impl PartitionOffsets {
    /// Returns the backfill that these key versions still need according to the commit, or else the
    /// last one that finished.
    pub(crate) fn backfill(&self, key_versions: &BTreeSet<u32>) -> Option<Backfill> {
        let recovery = &self.commit_metadata.as_ref()?.recovery;
        let committed = self.committed?;
        let last = recovery.backfill.as_ref();
        let mut versions = key_versions - &recovery.key_versions;
        if versions.is_empty() && last?.versions.is_subset(key_versions) {
            return last.cloned();
        }
        let unfinished = last.filter(|it| !it.is_done()).map(|it| it.versions.clone());
        let unfinished = unfinished.unwrap_or_default();
        versions.extend(&unfinished & key_versions);
        let from = &recovery.key_versions - &unfinished;
        (!versions.is_empty()).then_some(Backfill { versions, from, next: 0, until: committed })
    }
}

impl<'a> Facts<'a> {
    /// The facts that decide whether and where the partition starts. A consumer and `status` both
    /// take them from here. The other facts are those of an empty Redis.
    pub(crate) fn new(
        projection: &Projection,
        key_versions: &'a BTreeSet<u32>,
        offsets: &'a PartitionOffsets,
        checkpoint: Option<Checkpoint>,
        deletes_kept: Option<Duration>,
    ) -> Self {
        // The name of a checkpoint does not say which attribute was written.
        let written =
            offsets.commit_metadata.as_ref().and_then(|metadata| metadata.recovery.identity);
        let has_same_keys = written.is_none_or(|digest| digest == projection.identity.digest());
        Self {
            offsets,
            checkpoint: checkpoint.filter(|_| has_same_keys),
            has_rows: false,
            evictions: 0,
            key_versions,
            backfill_checkpoint: None,
            deletes_kept,
            is_cache: projection.settings.is_cache(),
            folds: projection.folds,
            allow_partial_view: projection.settings.allow_partial_view,
            now_ms: now_ms(),
        }
    }

    pub(crate) fn plan(&self) -> Result<Plan, StartRefusal> {
        let PartitionOffsets { earliest, end, commit_metadata, .. } = self.offsets;
        let fresh = RecoveryState { evictions: self.evictions, ..RecoveryState::default() };
        let mut recovery =
            commit_metadata.as_ref().map_or(fresh, |metadata| metadata.recovery.clone());
        let loss = self.loss();
        let start = match (self.offsets.start(self.allow_partial_view), loss) {
            // A cache evicts a value that it cannot fold, and its loader brings it back.
            (_, Some(Loss { is_for_good: true, .. })) if self.folds && !self.is_cache => {
                return Err(StartRefusal::Unfoldable);
            }
            (Err(StartRefusal::Missed { .. }), Some(loss)) if loss.until >= *earliest => *earliest,
            (start, loss) => start?.min(loss.map_or(u64::MAX, |loss| loss.from.max(*earliest))),
        };
        let mut time_ms =
            commit_metadata.as_ref().map_or(self.now_ms, |metadata| metadata.fresh_ms);
        if let Some(Loss { from, until, is_for_good }) = loss {
            time_ms = self.now_ms;
            recovery.rebuild_until = Some(until);
            recovery.unread_gap = match is_for_good {
                true => Some(UnreadGap { until, ..UnreadGap::before(start) }),
                false => recovery.unread_gap.filter(|_| from > 0),
            };
        }
        recovery.skipped.retain(|offset| offset >= earliest);
        recovery.key_versions.clone_from(self.key_versions);
        recovery.backfill = self.offsets.backfill(self.key_versions).map(|backfill| {
            let kept = self.backfill_checkpoint.map(|checkpoint| checkpoint.offset);
            let kept = kept.unwrap_or(if self.is_cache { u64::MAX } else { 0 });
            // A reading from offset 0 writes every record to the new keys. The backfill then only
            // has to copy the rows that exist in the old keys alone.
            let until = if start == 0 { 0 } else { backfill.until };
            Backfill { next: backfill.next.min(kept), until, ..backfill }
        });

        let was_written_before = match commit_metadata {
            Some(commit_metadata) => {
                commit_metadata.deletes_first || loss.is_some() || self.has_evicted(&recovery)
            }
            // Someone has reset the offset, or this is a new group on keys that exist.
            None => self.has_rows,
        };
        let deletes_first = was_written_before && start < *end;
        let start = Checkpoint { offset: start, time_ms };
        Ok(Plan { start, recovery, deletes_first, loss })
    }

    fn has_evicted(&self, recovery: &RecoveryState) -> bool {
        self.evictions > 0 && self.evictions != recovery.evictions
    }

    /// Returns what Redis has lost. An offset that another tool has set is trusted as the
    /// operator's decision, so it never shows a loss.
    fn loss(&self) -> Option<Loss> {
        let recovery = &self.offsets.commit_metadata.as_ref()?.recovery;
        let committed = self.offsets.committed?;
        let kept = self.checkpoint;
        if kept.is_none() && self.is_cache {
            return None;
        }
        let from = kept.map_or(0, |kept| kept.offset).min(committed);
        let until = committed.max(recovery.rebuild_until.unwrap_or(0));
        let has_expired = from < self.offsets.earliest;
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
    use super::*;
    use crate::group::commit::CommitMetadata;

    const NOW_MS: i64 = 1 << 40;

    /// Returns the start, whether deletes go first, and whether a loss is permanent.
    fn outcome(
        (earliest, committed): (u64, u64),
        checkpoint: Option<u64>,
        change: impl FnOnce(&mut Facts<'_>, &mut CommitMetadata),
    ) -> Result<(u64, bool, Option<bool>), StartRefusal> {
        let mut offsets = PartitionOffsets {
            earliest,
            committed: Some(committed),
            commit_metadata: None,
            end: 100,
        };
        let (blank, mut commit_metadata) = (offsets.clone(), CommitMetadata::default());
        let mut facts = Facts {
            offsets: &blank,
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
        change(&mut facts, &mut commit_metadata);
        offsets.commit_metadata = Some(commit_metadata);
        let plan = Facts { offsets: &offsets, ..facts }.plan()?;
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
        let missed = Err(StartRefusal::Missed { next: 20, earliest: 30 });
        assert_eq!(outcome((30, 20), None, |_, _| {}), missed);
        let rebuilding = |until| {
            outcome((30, 20), Some(20), |_, commit_metadata| {
                commit_metadata.recovery.rebuild_until = until
            })
        };
        assert_eq!(rebuilding(Some(25)), missed);
        assert_eq!(rebuilding(Some(50)), Ok((30, true, Some(true))));
    }

    #[test]
    fn caches_folds_compaction_and_evictions_each_have_their_rule() {
        let cache = |checkpoint| outcome((0, 50), checkpoint, |facts, _| facts.is_cache = true);
        assert_eq!(cache(None), Ok((50, false, None)));
        assert_eq!(cache(Some(20)), Ok((20, true, Some(false))));
        assert_eq!(
            outcome((5, 50), None, |facts, _| facts.folds = true),
            Err(StartRefusal::Unfoldable)
        );
        for (seconds, is_for_good) in [(1, true), (60, false)] {
            let kept = Some(Duration::from_secs(seconds));
            let outcome = outcome((0, 50), Some(20), |facts, _| facts.deletes_kept = kept);
            assert_eq!(outcome, Ok((20, true, Some(is_for_good))));
        }
        let evicted = outcome((0, 50), Some(50), |facts, _| facts.evictions = 3);
        assert_eq!(evicted, Ok((50, true, None)));
    }
}
