//! The state that a partition's commits keep in Kafka, where it survives any loss of data in Redis.

use std::collections::BTreeSet;

use ifnewer_store::Log;
use serde::{Deserialize, Serialize};

use super::View;
use super::metadata::floor::Floor;
use super::metadata::known_schema::KnownSchema;
use super::metadata::loss::{LossCause, LostRecords};
use super::partition::LIVE_WITHIN;
use super::topic::Topic;
use crate::runtime::clock::age;

/// The list is limited because Kafka allows 4 KB of metadata in a commit by default.
const MAX_SKIPPED: usize = 100;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RecoveryState {
    #[serde(rename = "doubt", skip_serializing_if = "Option::is_none")]
    pub unread_gap: Option<UnreadGap>,
    /// The records before this offset were written once, and Redis has lost those writes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rebuild_until: Option<u64>,
    /// The bad records that `ifnewer skip` has named.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub skipped: BTreeSet<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pruned_before_ms: Option<i64>,
    /// The partition's offset in the entity's cut.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cut_before: Option<u64>,
    /// What makes the entity incomplete until its cut reaches that far.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost: Option<LostRecords>,
    /// The number of partitions with which every row's last record was written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settled_partitions: Option<i32>,
    /// The offset and the timestamp of the last record that was written. If that offset has another
    /// timestamp later, Kafka has lost records and used their offsets again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_record: Option<(u64, i64)>,
    /// How many keys Redis had evicted when the tombstones were last known to be complete.
    pub evictions: u64,
    /// Since when Redis may have lacked tombstones that it has evicted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evicted_since_ms: Option<i64>,
    /// The key versions that are written.
    pub key_versions: BTreeSet<u32>,
    /// The key versions that were added last, and how far they are filled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backfill: Option<Backfill>,
    /// The digest of the projection's identity, which says under which keys the records were
    /// written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identity: Option<u64>,
    /// The key versions that are written, each with the digest of its mapping. It is a list,
    /// because the numbers would be read back as text from a map that is flattened into the commit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mappings: Vec<(u32, u64)>,
    /// What the topic's records have shown. It is restored from here if Redis loses it.
    #[serde(skip_serializing_if = "KnownSchema::is_empty")]
    pub schema: KnownSchema,
}

/// The records that new key versions have yet to get.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Backfill {
    pub versions: BTreeSet<u32>,
    /// The key versions that were complete and up to date when the backfill began.
    pub from: BTreeSet<u32>,
    pub next: u64,
    pub until: u64,
}

impl Backfill {
    /// The value of `next` in a finished backfill. It is above every offset, and a Lua number holds
    /// it exactly.
    const DONE: u64 = 1 << 52;

    pub(crate) fn is_done(&self) -> bool {
        self.next >= Self::DONE
    }

    /// Returns the log under which the backfill saves its checkpoint. It needs its own, because
    /// Redis can lose the backfill's writes while the partition is idle.
    pub(crate) fn log(&self, of: Log) -> Log {
        Log::new(format!("{of} {:?}", self.versions).as_bytes(), of.partition())
    }
}

/// Records that were never read, because the log has lost them or a replay starts after them. A
/// key that was last written before them may have missed one, so nothing is merged onto it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct UnreadGap {
    /// A key that was last written before this offset may have missed a record.
    pub before: u64,
    /// The first offset to which the gap applies.
    pub from: u64,
    /// The offset from which the gap no longer applies.
    pub until: u64,
}

impl UnreadGap {
    /// Creates a gap that concerns every key written before `offset`, and every record from there
    /// on.
    pub(crate) fn before(offset: u64) -> Self {
        Self { before: offset, from: offset, until: u64::MAX }
    }
}

impl RecoveryState {
    /// Records which keys `view` writes for `topic`, and with which mapping.
    pub(crate) fn describe_writer(&mut self, view: &View, topic: &Topic) {
        self.key_versions = view.key_versions.written();
        self.identity = Some(view.projection.identity.digest());
        self.mappings = view.mapping_digests(topic);
    }

    /// Records that the records before an offset do not give every row, unless a cut has made up
    /// for them.
    pub(crate) fn lose(&mut self, before: u64, cause: LossCause) {
        let known = self.lost.map(|lost| lost.before).max(self.cut_before);
        if known < Some(before) {
            self.lost = Some(LostRecords { before, cause });
        }
    }

    /// Records the partition's offset in a cut whose sweep is finished.
    pub(crate) fn reach_cut(&mut self, offset: Option<u64>) {
        self.cut_before = self.cut_before.max(offset);
        self.lost = self.lost.filter(|lost| self.cut_before < Some(lost.before));
    }

    /// Copies the part of `floors` that concerns `log`. They are those of the written key versions,
    /// oldest first.
    pub(crate) fn remember(&mut self, log: Log, floors: &[Floor]) {
        let Some(newest) = floors.last() else { return };
        self.pruned_before_ms = self.pruned_before_ms.max(newest.pruned_before_ms);
        self.reach_cut(newest.cut.swept.offset(log));
        // What only a new key version lacks must not be restored to the older ones.
        if let Some(loss) = &floors[0].loss
            && let Some(before) = loss.lost.offset(log)
        {
            self.lose(before, loss.cause);
        }
    }

    /// Notes that Redis has evicted `evictions` keys in all, the latest of them since `since_ms`.
    pub(crate) fn notice_evictions(&mut self, evictions: u64, since_ms: i64) {
        // Another server has taken over, and has evicted nothing.
        if evictions == 0 {
            self.evictions = 0;
        }
        if evictions != self.evictions {
            self.evicted_since_ms.get_or_insert(since_ms);
        }
    }

    /// Whether evicted tombstones have been missing for too long for the partition to be live.
    pub(crate) fn has_overdue_evictions(&self) -> bool {
        self.evicted_since_ms.is_some_and(|since_ms| age(since_ms) > LIVE_WITHIN)
    }

    pub(crate) fn skip(&mut self, offset: u64) {
        self.skipped.insert(offset);
        if self.skipped.len() > MAX_SKIPPED {
            self.skipped.pop_first();
        }
    }

    pub(crate) fn is_backfilling(&self) -> bool {
        self.backfill.as_ref().is_some_and(|backfill| !backfill.is_done())
    }

    pub(crate) fn fill_to(&mut self, next: u64) {
        if let Some(backfill) = &mut self.backfill {
            backfill.next = backfill.next.max(next);
        }
    }

    /// Ends a backfill that has nothing left to read.
    pub(crate) fn finish_backfill(&mut self) {
        if let Some(backfill) = &mut self.backfill
            && backfill.next >= backfill.until
        {
            backfill.next = Backfill::DONE;
        }
    }

    /// Returns the state without the parts that no longer matter from `offset` on.
    pub(crate) fn at(&self, offset: u64) -> Self {
        Self {
            unread_gap: self.unread_gap.filter(|unread_gap| offset < unread_gap.until),
            rebuild_until: self.rebuild_until.filter(|&until| offset < until),
            ..self.clone()
        }
    }
}
