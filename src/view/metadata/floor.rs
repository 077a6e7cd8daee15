//! An entity's floor: the TRUNCATE, the prune and the cut below which no row is alive.
//!
//! It is kept in Redis, because each of them concerns all partitions. A writer reads it after every
//! batch, so the entity's other pressing facts are read along with it.

use std::num::NonZero;

use anyhow::Result;
use ifnewer_store::metadata::{HoldTable, Kind};
use ifnewer_store::{ChangeVersion, Condition, Entry, Keyspace, Outcome, Write};
use serde::de::DeserializeOwned;

use super::Metadata;
use super::cut::{Cut, CutFloor};
use super::holds::HoldCounts;
use super::loss::{Loss, LossCause};
use super::repair::RepairRequest;
use super::truncate::Truncate;
use crate::runtime::clock::now_ms;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Floor {
    pub(crate) truncate: Option<Truncate>,
    /// Rows whose last record has an earlier Kafka timestamp than this are pruned.
    pub(crate) pruned_before_ms: Option<i64>,
    pub(crate) cut: CutFloor,
    /// Until this time a replay or a repair may write old rows, so no tombstone expires before it.
    pub(crate) held_until_ms: Option<i64>,
    /// Why the entity is incomplete, if it is.
    pub(crate) loss: Option<Loss>,
    pub(crate) holds: HoldCounts,
    pub(crate) repair: RepairRequest,
}

fn document<T: DeserializeOwned>(entry: &Option<Entry>) -> Option<T> {
    serde_json::from_str(entry.as_ref()?.value.as_ref()?).ok()
}

impl Floor {
    fn keys(keyspace: &Keyspace) -> [String; 7] {
        [
            Kind::Truncated.key(keyspace),
            Kind::Pruned.key(keyspace),
            Kind::Cut.key(keyspace),
            Kind::Held.key(keyspace),
            Kind::Incomplete.key(keyspace),
            HoldTable::of(keyspace).counts_key(),
            Kind::Repair.key(keyspace),
        ]
    }

    pub(crate) async fn read(metadata: &Metadata, keyspace: &Keyspace) -> Result<Self> {
        Ok(Self::read_all(metadata, &[keyspace]).await?.remove(0))
    }

    pub(crate) async fn read_all(
        metadata: &Metadata,
        keyspaces: &[&Keyspace],
    ) -> Result<Vec<Self>> {
        let keys: Vec<_> = keyspaces.iter().flat_map(|keyspace| Self::keys(keyspace)).collect();
        let entries = metadata.read(&keys).await?;
        Ok(entries.as_chunks().0.iter().map(Self::from_entries).collect())
    }

    fn from_entries(
        [truncated, pruned, cut, held, lost, holds, repair]: &[Option<Entry>; 7],
    ) -> Self {
        let place = truncated.as_ref().and_then(|entry| entry.origin);
        let time = |entry: &Option<Entry>| entry.as_ref()?.version.number();
        let mut floor = Self {
            truncate: place
                .zip(document(truncated))
                .map(|(place, state)| Truncate { place, state }),
            pruned_before_ms: time(pruned),
            cut: document(cut).unwrap_or_default(),
            held_until_ms: time(held),
            loss: None,
            holds: HoldCounts::from_entry(holds.as_ref()),
            repair: document(repair).unwrap_or_default(),
        };
        floor.loss = lost.as_ref().and_then(Loss::from_entry).filter(|loss| !floor.ends(loss));
        floor
    }

    /// Whether every row has been sent again since `loss`, and the others have been removed.
    fn ends(&self, loss: &Loss) -> bool {
        if loss.lost.is_empty() {
            return self.is_pruned_since(loss.since_ms);
        }
        self.cut.swept.reaches(&loss.lost) || self.pruned_before_ms >= Some(loss.since_ms)
    }

    pub(crate) fn is_pruned_since(&self, time_ms: i64) -> bool {
        let is_cut = self.cut.noted_ms >= time_ms && self.cut.swept == self.cut.offsets;
        is_cut || self.pruned_before_ms >= Some(time_ms)
    }

    /// Whether Redis may still hold rows that lie below the floor.
    pub(crate) fn needs_sweep(&self) -> bool {
        self.cut.needs_sweep() || self.truncate.is_some_and(|truncate| !truncate.state.swept)
    }

    /// Says what the consumers are mending by themselves, if anything.
    pub(crate) fn why_rebuilding(&self) -> Option<&'static str> {
        let sweep = "the rows of a TRUNCATE, a prune or a resync are being removed";
        self.repair.why().or(self.needs_sweep().then_some(sweep))
    }

    /// Whether this floor may cover rows that `earlier` did not.
    pub(crate) fn is_above(&self, earlier: &Self) -> bool {
        let place = |floor: &Self| floor.truncate.map(|truncate| truncate.place);
        place(self) != place(earlier)
            || self.pruned_before_ms != earlier.pruned_before_ms
            || self.cut.offsets != earlier.cut.offsets
    }

    /// Applies a TRUNCATE to this copy of the floor. Nothing is stored in Redis.
    pub(crate) fn raise(&mut self, truncate: Truncate) {
        if self.truncate.is_none_or(|known| !known.includes(&truncate.place)) {
            self.truncate = Some(truncate);
        }
    }

    /// Whether a row from `origin` has been removed. `table` is the hash of its table's name.
    pub(crate) fn removes(&self, origin: &ChangeVersion, table: Option<NonZero<u32>>) -> bool {
        let tables = self.truncate.and_then(|truncate| truncate.state.table).zip(table);
        if tables.is_some_and(|(truncated, own)| truncated != own) {
            return self.prunes(origin);
        }
        self.covers(origin)
    }

    /// Whether a prune or a cut has removed a row from `origin`.
    pub(crate) fn prunes(&self, origin: &ChangeVersion) -> bool {
        self.pruned_before_ms.is_some_and(|before| origin.timestamp_ms() < before)
            || self.cut.offsets.covers(origin)
    }

    /// Whether a row from `origin` has been removed, if it is of the truncated table.
    pub(crate) fn covers(&self, origin: &ChangeVersion) -> bool {
        self.prunes(origin) || self.truncate.is_some_and(|truncate| truncate.covers(origin))
    }
}

impl Metadata {
    /// Marks `keyspace` as incomplete, unless it has been mended since the `lost` offsets. `ends`
    /// are recent ends of its topic's partitions.
    pub(crate) async fn add_loss(
        &self,
        keyspace: &Keyspace,
        lost: &Cut,
        cause: LossCause,
        ends: &Cut,
    ) -> Result<()> {
        let keys = Floor::keys(keyspace);
        let key = Kind::Incomplete.key(keyspace);
        if self.is_read_only {
            return Ok(());
        }
        loop {
            let entries = self.read(&keys).await?;
            let floor = Floor::from_entries(&entries.as_chunks().0[0]);
            let entry = keys
                .iter()
                .zip(&entries)
                .find(|(own, _)| **own == key)
                .and_then(|it| it.1.as_ref());
            let is_known = entry.and_then(Loss::from_entry).is_some_and(|it| it.lost.reaches(lost));
            if is_known || floor.cut.swept.reaches(lost) {
                break;
            }
            // A prune with a later time than the loss would end it at once.
            let now_ms = now_ms().max(floor.pruned_before_ms.map_or(0, |time| time + 1));
            let loss = Loss::extended(floor.loss.as_ref(), lost, cause, ends, now_ms);
            let text = serde_json::to_string(&loss)?;
            let read = entry.map(|entry| entry.version);
            let next = read.and_then(|version| version.number()).map_or(0, |number| number + 1);
            // The version is a time, as the first release reads it.
            let write = Write::put(&key, &text, next.max(loss.since_ms).into());
            let write = Write { condition: Condition::Unchanged(read.as_ref()), ..write };
            if self.write(&[write]).await?[0] == Outcome::Written {
                break;
            }
        }
        Ok(())
    }
}
