//! Decides where a partition's reading begins, from its commit and its checkpoint in Redis. This
//! module does no I/O.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use ifnewer_store::consumer::Checkpoint;

use super::commit::CommitMetadata;
use super::offsets::{PartitionOffsets, StartRefusal};
use super::stored_facts::StoredFacts;
use crate::projection::Projection;
use crate::runtime::clock::{millis, now_ms};
use crate::view::metadata::loss::LossCause;
use crate::view::recovery::{Backfill, RecoveryState, UnreadGap};

/// What is known of a partition.
#[derive(Clone, Copy)]
pub(crate) struct Facts<'a> {
    pub offsets: &'a PartitionOffsets,
    pub stored: &'a StoredFacts,
    /// The stored checkpoint, unless it is about other keys.
    pub checkpoint: Option<Checkpoint>,
    pub evictions: u64,
    pub key_versions: &'a BTreeSet<u32>,
    /// If the topic is compacted, how long it keeps a null.
    pub deletes_kept: Option<Duration>,
    pub is_cache: bool,
    pub folds: bool,
    pub allow_partial_view: bool,
    pub has_resync: bool,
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

impl Plan {
    /// Whether Redis lacks a prune or a cut that the partition's commit remembers.
    pub(crate) fn lacks_floor(&self, stored: &StoredFacts) -> bool {
        let pruned_before_ms = stored.floors.last().and_then(|floor| floor.pruned_before_ms);
        self.recovery.cut_before > stored.cut_before
            || self.recovery.pruned_before_ms > pruned_before_ms
    }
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
    /// A consumer and `status` both take the facts from here. Redis is taken to have evicted nothing.
    pub(crate) fn new(
        projection: &Projection,
        key_versions: &'a BTreeSet<u32>,
        offsets: &'a PartitionOffsets,
        stored: &'a StoredFacts,
        deletes_kept: Option<Duration>,
    ) -> Self {
        // The name of a checkpoint does not say which attribute was written.
        let recovery = offsets.commit_metadata.as_ref().map(|metadata| &metadata.recovery);
        let has_same_keys = match recovery {
            Some(RecoveryState { identity: Some(digest), .. }) => {
                *digest == projection.identity.digest()
            }
            // A commit of the first release does not name its keys.
            Some(recovery) => stored.has_rows || recovery.key_versions.is_disjoint(key_versions),
            None => stored.has_rows,
        };
        Self {
            offsets,
            stored,
            checkpoint: stored.checkpoint.filter(|_| has_same_keys),
            evictions: 0,
            key_versions,
            deletes_kept,
            is_cache: projection.settings.is_cache(),
            folds: projection.folds,
            allow_partial_view: projection.settings.allow_partial_view,
            has_resync: projection.settings.resync.is_some(),
            now_ms: now_ms(),
        }
    }

    fn can_be_incomplete(&self) -> bool {
        !self.is_cache && !self.folds
    }

    pub(crate) fn plan(&self) -> Result<Plan, StartRefusal> {
        let (None, Some(checkpoint)) = (self.offsets.committed, self.checkpoint) else {
            return self.plan_by_commit();
        };
        // The group's offsets have expired or were deleted, so the checkpoint takes their place.
        let offset = checkpoint.offset;
        // Only the commits knew which evictions were repaired, so none counts as that.
        let mut recovery = RecoveryState::default();
        recovery.key_versions.clone_from(self.key_versions);
        if self.deletes_kept.is_some() && offset < self.offsets.end {
            recovery.unread_gap = Some(UnreadGap::before(offset));
        }
        let offsets = &PartitionOffsets {
            committed: Some(offset),
            commit_metadata: Some(CommitMetadata::of_checkpoint(checkpoint.time_ms, recovery)),
            ..self.offsets.clone()
        };
        // Only the commits knew whether a backfill was finished.
        let is_filled = self.key_versions.len() <= 1 && self.stored.has_all_versions;
        Facts { offsets, checkpoint: self.checkpoint.filter(|_| is_filled), ..*self }
            .plan_by_commit()
    }

    fn fresh_recovery(&self) -> RecoveryState {
        RecoveryState { evictions: self.evictions, ..RecoveryState::default() }
    }

    fn plan_by_commit(&self) -> Result<Plan, StartRefusal> {
        let PartitionOffsets { earliest, end, commit_metadata, .. } = self.offsets;
        let mut recovery = match commit_metadata {
            Some(metadata) => metadata.recovery.clone(),
            None => self.fresh_recovery(),
        };
        recovery.reach_cut(self.stored.cut_before);
        let loss = self.loss();
        // A cache evicts a value that it cannot fold, and its loader brings it back.
        let lacks_events =
            |loss: Loss| loss.is_for_good || loss.from == 0 && recovery.lost.is_some();
        if self.folds && !self.is_cache && loss.is_some_and(lacks_events) {
            return Err(StartRefusal::Unfoldable);
        }
        let mut start = self.first_unread(loss, &mut recovery)?;
        let mut time_ms = match (commit_metadata, self.checkpoint) {
            (Some(metadata), _) => metadata.fresh_ms,
            (None, Some(checkpoint)) => checkpoint.time_ms,
            // Nothing says until when the stored rows were kept up to date.
            (None, None) if self.stored.has_rows && self.deletes_kept.is_some() => 0,
            (None, None) => self.now_ms,
        };
        if let Some(Loss { from, until, is_for_good }) = loss {
            start = start.min(from.max(*earliest));
            time_ms = self.now_ms;
            recovery.rebuild_until = Some(until);
            recovery.unread_gap = match is_for_good {
                true => Some(UnreadGap { until: until.max(*end), ..UnreadGap::before(start) }),
                false => recovery.unread_gap.filter(|_| from > 0),
            };
            if from < *earliest {
                recovery.lose(*earliest, LossCause::Forgotten);
            }
            if self.may_lack_deletes() {
                recovery.lose(*end, LossCause::CompactedDeletes);
            }
        }
        recovery.skipped.retain(|offset| offset >= earliest);
        recovery.key_versions.clone_from(self.key_versions);
        recovery.backfill = self.offsets.backfill(self.key_versions).map(|backfill| {
            let kept = self.stored.backfill_checkpoint.map(|checkpoint| checkpoint.offset);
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
            None => self.stored.has_rows,
        };
        let deletes_first = was_written_before && start < *end;
        let start = Checkpoint { offset: start, time_ms };
        Ok(Plan { start, recovery, deletes_first, loss })
    }

    /// Returns the first offset that the group has yet to read. If it will never read some earlier
    /// records, `recovery` is told so.
    fn first_unread(
        &self,
        loss: Option<Loss>,
        recovery: &mut RecoveryState,
    ) -> Result<u64, StartRefusal> {
        let PartitionOffsets { earliest, ref commit_metadata, .. } = *self.offsets;
        let checkpointed = self.checkpoint.map(|checkpoint| checkpoint.offset);
        let (start, cause) = match self.offsets.start(false) {
            Ok(start) if commit_metadata.is_some() => (start, None),
            Ok(start) if self.offsets.committed.is_none() => {
                (start, self.stored.is_successor.then_some(LossCause::NewTopic))
            }
            Ok(start) => (start, self.cause_of_moved_offset(start)),
            Err(refusal @ StartRefusal::Partial(_)) => {
                let cause = if self.stored.is_successor {
                    Some(LossCause::NewTopic)
                } else if self.has_resync {
                    Some(LossCause::ExpiredBeginning)
                } else {
                    self.stored.has_rows.then_some(LossCause::UnknownGroup)
                };
                let is_mended = self.stored.is_successor
                    || self.has_resync
                    || recovery.cut_before >= Some(earliest);
                if !(self.allow_partial_view || is_mended && self.can_be_incomplete()) {
                    return Err(refusal);
                }
                recovery.unread_gap = Some(UnreadGap::before(earliest));
                (earliest, cause)
            }
            Err(refusal @ StartRefusal::Missed { .. }) => {
                let was_read = checkpointed.max(loss.map(|loss| loss.until)) >= Some(earliest);
                if !was_read && !self.can_be_incomplete() {
                    return Err(refusal);
                }
                (earliest, (!was_read).then_some(LossCause::ExpiredUnread))
            }
            Err(refusal) => return Err(refusal),
        };
        if let Some(cause) = cause {
            recovery.lose(start, cause);
        }
        Ok(start)
    }

    /// What is lost because another tool has set the group's offset to `start`.
    fn cause_of_moved_offset(&self, start: u64) -> Option<LossCause> {
        let is_ahead = match self.checkpoint {
            Some(checkpoint) => start > checkpoint.offset,
            None => start > 0 && (self.stored.has_rows || !self.allow_partial_view),
        };
        if is_ahead && self.can_be_incomplete() {
            return Some(LossCause::OffsetsMoved);
        }
        self.stored.is_successor.then_some(LossCause::NewTopic)
    }

    /// Whether compaction may have removed deletes of rows that Redis holds.
    fn may_lack_deletes(&self) -> bool {
        let fresh_ms = match self.checkpoint {
            Some(kept) if kept.offset > 0 => Some(kept.time_ms),
            // Rows can have been written after the last checkpoint.
            _ if self.stored.has_rows => {
                self.offsets.commit_metadata.as_ref().map(|it| it.fresh_ms)
            }
            _ => None,
        };
        let age_ms = fresh_ms.map(|fresh_ms| self.now_ms - fresh_ms);
        age_ms.zip(self.deletes_kept).is_some_and(|(age_ms, kept)| age_ms > millis(kept))
    }

    fn has_evicted(&self, recovery: &RecoveryState) -> bool {
        self.evictions > 0 && self.evictions != recovery.evictions
    }

    /// Returns what Redis has lost. An offset that another tool has set says nothing about that.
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
        // Retention can also overtake a rebuild that is under way.
        (from < committed || has_expired && from < until).then_some(Loss {
            from,
            until,
            is_for_good: has_expired || self.may_lack_deletes(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW_MS: i64 = 1 << 40;

    fn plan(
        (earliest, committed): (u64, Option<u64>),
        checkpoint: Option<u64>,
        change: impl FnOnce(&mut Facts<'_>, &mut Option<CommitMetadata>),
    ) -> Result<Plan, StartRefusal> {
        let mut offsets = PartitionOffsets { earliest, committed, end: 100, ..Default::default() };
        let mut commit_metadata = committed.map(|_| CommitMetadata::default());
        let mut facts = Facts {
            offsets: &PartitionOffsets::default(),
            stored: &StoredFacts { has_rows: true, has_all_versions: true, ..Default::default() },
            checkpoint: checkpoint.map(|offset| Checkpoint { offset, time_ms: NOW_MS - 5000 }),
            evictions: 0,
            key_versions: &BTreeSet::new(),
            deletes_kept: None,
            is_cache: false,
            folds: false,
            allow_partial_view: false,
            has_resync: false,
            now_ms: NOW_MS,
        };
        change(&mut facts, &mut commit_metadata);
        offsets.commit_metadata = commit_metadata;
        Facts { offsets: &offsets, ..facts }.plan()
    }

    /// Returns the start, whether deletes go first, and whether a loss is permanent.
    fn outcome(
        (earliest, committed): (u64, u64),
        checkpoint: Option<u64>,
        change: impl FnOnce(&mut Facts<'_>, &mut CommitMetadata),
    ) -> Result<(u64, bool, Option<bool>), StartRefusal> {
        let plan = plan((earliest, Some(committed)), checkpoint, |facts, commit_metadata| {
            change(facts, commit_metadata.as_mut().unwrap())
        })?;
        Ok((plan.start.offset, plan.deletes_first, plan.loss.map(|loss| loss.is_for_good)))
    }

    #[test]
    fn records_that_will_never_be_read_make_the_view_incomplete() {
        use LossCause::{ExpiredBeginning, ExpiredUnread, Forgotten, OffsetsMoved};
        type Change = fn(&mut Facts<'_>, &mut Option<CommitMetadata>);
        let nothing: Change = |_, _| {};
        let reset: Change = |_, commit_metadata| *commit_metadata = None;
        let cut: Change = |_, it| it.as_mut().unwrap().recovery.cut_before = Some(30);
        for (offsets, checkpoint, change, start, cause, what) in [
            ((30, Some(20)), Some(20), nothing, 30, Some(ExpiredUnread), "behind retention"),
            ((30, Some(20)), Some(30), nothing, 30, None, "only the commit is behind"),
            (
                (30, None),
                Some(20),
                nothing,
                30,
                Some(ExpiredUnread),
                "the offsets have expired too",
            ),
            ((30, None), Some(30), nothing, 30, None, "an idle table whose offsets have expired"),
            ((0, Some(50)), Some(20), reset, 50, Some(OffsetsMoved), "a reset to a later offset"),
            ((0, Some(10)), Some(20), reset, 10, None, "a reset to an earlier offset"),
            ((30, Some(50)), None, nothing, 30, Some(Forgotten), "a flush"),
            ((30, Some(50)), None, cut, 30, None, "a flush after a resync"),
            (
                (30, None),
                None,
                |it, _| it.has_resync = true,
                30,
                Some(ExpiredBeginning),
                "a first start",
            ),
        ] {
            let plan = plan(offsets, checkpoint, change).unwrap();
            let lost = plan.recovery.lost.map(|lost| lost.cause);
            assert_eq!((plan.start.offset, lost), (start, cause), "{what}");
        }
        assert_eq!(plan((30, None), None, nothing), Err(StartRefusal::Partial(30)));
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
        assert_eq!(outcome((30, 20), None, |facts, _| facts.is_cache = true), missed);
        let rebuilding = |until| {
            outcome((30, 20), Some(20), |facts, commit_metadata| {
                facts.is_cache = true;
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
        for (fresh_ms, is_for_good) in [(NOW_MS - 2000, true), (NOW_MS, false)] {
            let without_checkpoint = outcome((0, 50), None, |facts, commit_metadata| {
                facts.deletes_kept = Some(Duration::from_secs(1));
                commit_metadata.fresh_ms = fresh_ms;
            });
            assert_eq!(without_checkpoint, Ok((0, true, Some(is_for_good))));
        }
        let evicted = outcome((0, 50), Some(50), |facts, _| facts.evictions = 3);
        assert_eq!(evicted, Ok((50, true, None)));
    }
}
