//! An offset for each of some logs, which divides their records without asking any clock.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use ifnewer_store::metadata::Kind;
use ifnewer_store::{ChangeVersion, Keyspace, Log};
use serde::{Deserialize, Serialize};

use super::Metadata;

/// Clones share the offsets.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "BTreeMap<String, u64>", into = "BTreeMap<String, u64>")]
pub(crate) struct Cut(Arc<BTreeMap<Log, u64>>);

impl Cut {
    /// The offset of a log that no longer exists. All of its records are before it.
    pub(crate) const FORMER: u64 = u64::MAX;

    pub(crate) fn offset(&self, log: Log) -> Option<u64> {
        self.0.get(&log).copied()
    }

    pub(crate) fn logs(&self) -> impl Iterator<Item = Log> {
        self.0.keys().copied()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether `record` is before the cut. No record of a log that the cut lacks is.
    pub(crate) fn covers(&self, record: &ChangeVersion) -> bool {
        self.offset(record.log()).is_some_and(|offset| record.offset() < offset)
    }

    /// Whether it has every log of `other`, at the same offset or a later one.
    pub(crate) fn reaches(&self, other: &Self) -> bool {
        other.0.iter().all(|(&log, &offset)| self.offset(log) >= Some(offset))
    }

    /// The later offset of the two cuts, for each log that either has.
    pub(crate) fn joined(&self, other: &Self) -> Self {
        self.0.iter().chain(other.0.iter()).map(|(&log, &offset)| (log, offset)).collect()
    }
}

impl FromIterator<(Log, u64)> for Cut {
    /// A log that occurs twice gets the later of its offsets.
    fn from_iter<I: IntoIterator<Item = (Log, u64)>>(offsets: I) -> Self {
        let mut latest = BTreeMap::new();
        for (log, offset) in offsets {
            let known = latest.entry(log).or_insert(offset);
            *known = offset.max(*known);
        }
        Self(Arc::new(latest))
    }
}

impl From<BTreeMap<String, u64>> for Cut {
    fn from(stored: BTreeMap<String, u64>) -> Self {
        stored.into_iter().filter_map(|(log, offset)| Some((Log::parse(&log)?, offset))).collect()
    }
}

impl From<Cut> for BTreeMap<String, u64> {
    fn from(cut: Cut) -> Self {
        cut.0.iter().map(|(log, offset)| (log.to_string(), *offset)).collect()
    }
}

/// The part of an entity's floor that a resync or a prune has set. Every row that exists has a
/// record after it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct CutFloor {
    pub offsets: Cut,
    /// When those offsets were noted. It only orders the cut against a change of the mapping.
    pub noted_ms: i64,
    /// The offsets for which a sweep has been finished.
    pub swept: Cut,
    /// How often a sweep was asked for. `sweeps_done` is the last request that was completed.
    pub sweeps_requested: u64,
    sweeps_done: u64,
}

impl CutFloor {
    /// Whether Redis may still hold rows from before the cut.
    pub(crate) fn needs_sweep(&self) -> bool {
        self.sweeps_done < self.sweeps_requested
    }

    /// A floor at `offsets`, which were noted at `noted_ms`.
    pub(crate) fn at(offsets: Cut, noted_ms: i64) -> Self {
        Self { offsets, noted_ms, ..Self::default() }
    }

    /// The floor of one log, as its commit remembers it.
    pub(crate) fn remembered(log: Log, offset: u64) -> Self {
        let offsets = Cut::from_iter([(log, offset)]);
        Self { swept: offsets.clone(), ..Self::at(offsets, 0) }
    }
}

impl Metadata {
    /// Raises the keyspace's cut, and asks for a sweep.
    pub(crate) async fn raise_cut(&self, keyspace: &Keyspace, to: &CutFloor) -> Result<()> {
        let raise = |floor: &mut CutFloor| {
            floor.offsets = floor.offsets.joined(&to.offsets);
            floor.swept = floor.swept.joined(&to.swept);
            floor.noted_ms = floor.noted_ms.max(to.noted_ms);
            floor.sweeps_requested += 1;
        };
        self.update(&Kind::Cut.key(keyspace), raise).await.map(drop)
    }

    /// Records that a sweep which began at the floor `swept` has ended.
    pub(crate) async fn finish_cut(&self, keyspace: &Keyspace, swept: &CutFloor) -> Result<()> {
        let finish = |floor: &mut CutFloor| {
            // Redis may have lost the floor meanwhile, and with it some of the sweep.
            if floor.offsets.reaches(&swept.offsets)
                && floor.sweeps_requested >= swept.sweeps_requested
            {
                floor.swept = floor.swept.joined(&swept.offsets);
                floor.sweeps_done = floor.sweeps_done.max(swept.sweeps_requested);
            }
        };
        self.update(&Kind::Cut.key(keyspace), finish).await.map(drop)
    }
}
