//! What each key should hold, by the same rules that the writer follows.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;

use anyhow::{Context as _, Result, bail};
use foldhash::HashMap;
use ifnewer_connectors::Connector;
use ifnewer_store::{Keyspace, Log};

use super::compare::Comparison;
use super::spill::{Share, Spill, Spilled, hash};
use crate::pipeline::decode::chunk::Item;
use crate::pipeline::resolve::key_state::{ChangeOutcome, Input, KeyState};
use crate::pipeline::resolve::refusal::Refusal;
use crate::pipeline::write::row_writer::RowWriter;
use crate::pipeline::write::sweep::Sweeper;
use crate::view::metadata::floor::Floor;
use crate::view::partition::Partition;

/// A share that needs more memory than this is taken in parts.
const MAX_BYTES: usize = 32 << 20;

pub(crate) struct Expected<'s> {
    /// The last change that was applied to the key.
    pub item: Item,
    pub value: Option<String>,
    pub partition: &'s Partition,
    /// A later change could not be applied, so the value is not known.
    pub is_unknown: bool,
    /// If both of these hold, the order in which the logs were read matters.
    has_merge: bool,
    spans_logs: bool,
    /// Its value has been merged since the key came back to a log that it had left. A consumer may
    /// have done that without the changes in between.
    pub has_returned: bool,
}

pub(crate) type Keys<'s> = HashMap<Box<str>, Expected<'s>>;

pub(crate) struct Expectation<'s> {
    writer: &'s RowWriter,
    spill: &'s Spill,
    connector: Mutex<Box<dyn Connector>>,
    /// The floors in Redis, raised by the topic's TRUNCATEs.
    floors: HashMap<&'s Keyspace, Floor>,
}

impl<'s> Expectation<'s> {
    pub(crate) async fn new(writer: &'s RowWriter, spill: &'s Spill) -> Result<Self> {
        let keyspaces: Vec<_> =
            spill.partitions.values().flat_map(|partition| &partition.topic.keyspaces).collect();
        let floors = Floor::read_all(writer.view.metadata(), &keyspaces).await?;
        let mut floors: HashMap<_, _> = keyspaces.into_iter().zip(floors).collect();
        // What the consumers have missed says nothing about the records that were read here.
        for floor in floors.values_mut() {
            floor.loss = None;
        }
        for (partition, keyspace, truncate) in &spill.truncates {
            floors.entry(&partition.topic.keyspaces[*keyspace]).or_default().raise(*truncate);
        }
        Ok(Self {
            writer,
            spill,
            connector: Mutex::new((writer.view.projection.connector)()?),
            floors,
        })
    }

    pub(crate) async fn compare_share(
        &self,
        share: &Share,
        comparison: &mut Comparison<'_>,
    ) -> Result<()> {
        // A part is the keys whose hashes begin with these bits.
        let mut parts = vec![(0_u32, 0_u64)];
        while let Some((bits, prefix)) = parts.pop() {
            let mut keys = Keys::default();
            let mut bytes = 0_usize;
            let fits = share.read(|change| {
                if hash(change.key).checked_shr(64 - bits).unwrap_or(0) == prefix {
                    bytes = bytes.saturating_add_signed(self.apply(&change, &mut keys)?);
                }
                Ok(bytes <= MAX_BYTES || keys.len() == 1)
            })?;
            if fits && self.apply_moved_in_order(share, &mut keys)? {
                self.writer.in_time(comparison.check(&keys)).await?;
            } else {
                parts.extend((0..4).map(|quarter| (bits + 2, prefix << 2 | quarter)));
            }
        }
        Ok(())
    }

    /// Works the keys out again that have merges and have moved between logs, with their changes in
    /// order. It returns false if those changes do not fit in memory.
    fn apply_moved_in_order(&self, share: &Share, keys: &mut Keys<'s>) -> Result<bool> {
        let moved = keys.extract_if(|_, expected| expected.has_merge && expected.spans_logs);
        let mut logs: HashMap<_, BTreeMap<Log, VecDeque<_>>> =
            moved.map(|(key, _)| (key, BTreeMap::new())).collect();
        let mut size = 0;
        let is_one_key = logs.len() == 1;
        let fits = logs.is_empty()
            || share.read_bytes(|bytes| {
                let change: Spilled<'_> = postcard::from_bytes(bytes)?;
                if let Some((logs, item)) = logs.get_mut(change.key).zip(change.item()) {
                    size += bytes.len() + size_of::<Item>();
                    logs.entry(item.origin.log()).or_default().push_back((item, bytes.to_vec()));
                }
                Ok(size <= MAX_BYTES || is_one_key)
            })?;
        for (key, mut logs) in logs.into_iter().filter(|_| fits) {
            let mut visited = Vec::new();
            let mut has_returned = false;
            while let Some((item, bytes)) = pop_oldest(&mut logs) {
                self.apply(&postcard::from_bytes(&bytes)?, keys)?;
                let log = item.origin.log();
                if visited.last() != Some(&log) {
                    has_returned |= visited.contains(&log);
                    visited.push(log);
                }
                has_returned &= item.is_merge();
            }
            if let Some(expected) = keys.get_mut(&key) {
                expected.has_returned = has_returned;
            }
        }
        Ok(fits)
    }

    /// Applies one change to `keys`, and returns by how many bytes they have grown.
    fn apply(&self, change: &Spilled<'_>, keys: &mut Keys<'s>) -> Result<isize> {
        let item = change.item().context("a temporary file is damaged")?;
        let partition = &*self.spill.partitions[&item.origin.log()];
        let known = keys.get_mut(change.key);
        let size = |value: Option<&str>| {
            (2 * size_of::<Expected<'_>>() + change.key.len() + value.map_or(0, str::len))
                .cast_signed()
        };
        let before = known.as_ref().map_or(0, |known| size(known.value.as_deref()));

        let key_hash = change.key_hash.filter(|_| self.writer.view.projection.records_misses);
        let bad = key_hash.and_then(|hash| self.spill.missed.get(&hash)).into_iter().flatten();
        let mut state = KeyState {
            version: known.as_ref().map(|known| known.item.version),
            origin: known.as_ref().map(|known| known.item.origin),
            value: known.as_ref().and_then(|known| known.value.as_deref()).map(Into::into),
            missed: bad.copied().collect(),
            ..KeyState::default()
        };
        let floor = &self.floors[&partition.topic.keyspaces[item.keyspace]];
        let is_below_floor = item.is_below(floor);
        let has_merge = item.is_merge() || known.as_ref().is_some_and(|known| known.has_merge);
        let spans_logs = known
            .as_ref()
            .is_some_and(|known| known.spans_logs || known.item.origin.log() != item.origin.log());
        let is_merge_onto_unknown = known.as_ref().is_some_and(|known| known.is_unknown)
            && item.is_merge()
            && !is_below_floor;
        let input = Input {
            item: &item,
            value: change.value.into(),
            partition,
            is_below_floor,
            floor: Some(floor),
            renews: false,
            rewrites: false,
            former_row: None,
        };
        let is_unknown = match state.apply(input, &self.connector) {
            Ok(ChangeOutcome::Stale(_)) => {
                drop(state);
                if let Some(known) = known {
                    known.has_merge = has_merge;
                    known.spans_logs = spans_logs;
                }
                return Ok(0);
            }
            Ok(ChangeOutcome::Restated) => known.as_ref().is_some_and(|known| known.is_unknown),
            Ok(_) => is_merge_onto_unknown,
            Err(Refusal::Unavailable(what)) => bail!(what),
            Err(_) => true,
        };
        let item =
            Item { version: state.version.filter(|_| !is_unknown).unwrap_or(item.version), ..item };
        let value = state.value.map(Into::into);
        let expected = Expected {
            item,
            value,
            partition,
            is_unknown,
            has_merge,
            spans_logs,
            has_returned: false,
        };
        let after = size(expected.value.as_deref());
        match known {
            Some(known) => *known = expected,
            None => _ = keys.insert(change.key.into(), expected),
        }
        Ok(after - before)
    }

    /// Makes sure that Redis knows the topic's TRUNCATEs, and sweeps again if one came meanwhile.
    pub(crate) async fn enforce_floors(&self) -> Result<()> {
        let sweeper = |partition: &'s Partition, keyspace| {
            Sweeper::new(self.writer, keyspace, partition.tombstone_ttl())
        };
        for (partition, keyspace, truncate) in self.spill.truncates.iter().rev() {
            sweeper(partition, &partition.topic.keyspaces[*keyspace]).truncate(*truncate).await?;
        }
        for (&keyspace, known) in &self.floors {
            let floor = Floor::read(self.writer.view.metadata(), keyspace).await?;
            let partition = self
                .spill
                .partitions
                .values()
                .find(|partition| partition.topic.keyspaces.contains(keyspace));
            if let Some(partition) = partition.filter(|_| floor.is_above(known)) {
                sweeper(partition, keyspace).sweep(&floor).await?;
            }
        }
        Ok(())
    }
}

/// Takes the oldest of the changes that are next in each log.
fn pop_oldest<T>(logs: &mut BTreeMap<Log, VecDeque<(Item, T)>>) -> Option<(Item, T)> {
    let heads = logs.values_mut().filter_map(|log| Some((log.front()?.0.version, log)));
    let oldest = heads.reduce(|a, b| if a.0.is_newer_than(&b.0) == Ok(true) { b } else { a });
    oldest?.1.pop_front()
}
