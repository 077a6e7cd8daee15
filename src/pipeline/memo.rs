//! What a partition's commits keep in Kafka, where it survives whatever Redis forgets.

use std::collections::BTreeSet;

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
    /// The key versions that have had the records.
    pub key_versions: BTreeSet<u32>,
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

    /// What is still of use to a reading from `offset` on.
    pub(crate) fn at(&self, offset: u64) -> Self {
        Self {
            doubt: self.doubt.filter(|doubt| offset < doubt.until),
            rebuild_until: self.rebuild_until.filter(|&until| offset < until),
            ..self.clone()
        }
    }
}
