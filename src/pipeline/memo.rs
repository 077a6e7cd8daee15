//! What a partition's commits keep in Kafka, where it survives whatever Redis forgets.

use std::collections::BTreeSet;

use ifnewer_store::Log;
use serde::{Deserialize, Serialize};

/// A commit holds 4 KB by default.
const MAX_SKIPPED: usize = 100;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Memo {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub doubt: Option<Doubt>,
    /// The records before this offset had been written once, and Redis has forgotten them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rebuild_until: Option<u64>,
    /// The bad records that `ifnewer skip` has named.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub skipped: BTreeSet<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pruned_before_ms: Option<i64>,
    /// How many keys Redis had evicted when the tombstones were last known to be whole.
    pub evictions: u64,
    /// The key versions that are written.
    pub key_versions: BTreeSet<u32>,
    /// The last of them to be added, and how far they are filled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backfill: Option<Backfill>,
}

/// The records that new key versions have yet to get.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Backfill {
    pub versions: BTreeSet<u32>,
    /// The key versions that were whole and up to date when it began.
    pub from: BTreeSet<u32>,
    pub next: u64,
    pub until: u64,
}

impl Backfill {
    /// Above every offset, and exact in a script.
    const DONE: u64 = 1 << 52;

    pub(crate) fn is_done(&self) -> bool {
        self.next >= Self::DONE
    }

    /// It has a checkpoint of its own, as Redis can forget its writes while the partition is idle.
    pub(crate) fn log(&self, of: Log) -> Log {
        Log::new(format!("{of} {:?}", self.versions).as_bytes(), of.partition())
    }
}

/// Records that were never read, because the log has lost them or a replay starts after them. A
/// key that was last written before them may have missed one, so nothing is merged onto it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Doubt {
    /// Keys last written before this offset are in doubt,
    pub before: u64,
    /// for the records from this offset
    pub from: u64,
    /// up to this one.
    pub until: u64,
}

impl Doubt {
    /// About all that was written before `offset`, for every record from there on.
    pub(crate) fn before(offset: u64) -> Self {
        Self { before: offset, from: offset, until: u64::MAX }
    }
}

impl Memo {
    pub(super) fn skip(&mut self, offset: u64) {
        self.skipped.insert(offset);
        if self.skipped.len() > MAX_SKIPPED {
            self.skipped.pop_first();
        }
    }

    pub(crate) fn is_backfilling(&self) -> bool {
        self.backfill.as_ref().is_some_and(|backfill| !backfill.is_done())
    }

    pub(crate) fn fill_to(&mut self, next: u64) {
        self.backfill.iter_mut().for_each(|backfill| backfill.next = backfill.next.max(next));
    }

    /// Ends a backfill that has nothing left to read.
    pub(crate) fn finish_backfill(&mut self) {
        let due = self.backfill.as_mut().filter(|it| it.next >= it.until);
        due.into_iter().for_each(|backfill| backfill.next = Backfill::DONE);
    }

    /// What is still of use to a reading from `offset` on.
    pub(crate) fn at(&self, offset: u64) -> Self {
        Self {
            doubt: self.doubt.filter(|doubt| offset < doubt.until),
            rebuild_until: self.rebuild_until.filter(|&until| offset < until),
            ..self.clone()
        }
    }
}
