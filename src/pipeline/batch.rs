//! Works out what a batch of decoded records asks of Redis. It does no I/O.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use foldhash::{HashMap, HashMapExt};
use ifnewer_connectors::{Connector, DecodeError};
use ifnewer_store::{Condition, Conflict, Entry, Keyspace, Version, Write};

use super::chunk::{Chunk, Item, Kind, Role, Run};
use super::floor::Floor;
use super::{Fate, Partition, Summary};
use crate::lock;

/// One change, in the order of the batch.
pub(super) struct Step<'a> {
    pub item: &'a Item,
    pub key: &'a str,
    pub value: &'a str,
    pub partition: &'a Partition,
    /// What it does, which for a row below the floor is to delete.
    pub kind: Kind,
    pub fate: Option<Fate>,
    /// The next step of the same key.
    next: Option<usize>,
}

impl<'a> Step<'a> {
    pub(super) fn keyspace(&self) -> &'a Keyspace {
        &self.partition.topic.keyspaces[self.item.keyspace]
    }

    pub(super) fn fault(&self, cause: impl std::fmt::Display) -> Fault<'a> {
        Fault {
            partition: self.partition,
            offset: self.item.origin.offset(),
            cause: cause.to_string(),
        }
    }

    pub(super) fn conflict(&self, conflict: Conflict) -> Fault<'a> {
        self.fault(format_args!(
            "its key under {} cannot be written: {conflict}",
            self.keyspace().prefix()
        ))
    }

    /// Whether the stored version alone is not enough to apply it.
    fn needs_stored(&self) -> bool {
        let is_below_floor = self.kind != self.item.kind;
        is_below_floor
            || matches!(self.kind, Kind::Merge(_))
            || self.kind == Kind::Delete && self.item.follows_origin
    }

    /// The write that leaves the key at this step with `value`.
    pub(super) fn write<'w>(&self, value: Option<&'w str>, condition: Condition<'w>) -> Write<'w>
    where
        'a: 'w,
    {
        let ttl = value.is_none().then(|| self.partition.topic.tombstone_ttl());
        Write {
            key: self.key,
            value,
            version: self.item.version,
            origin: Some(&self.item.origin),
            ttl,
            condition,
        }
    }
}

/// A bad record.
pub(super) struct Fault<'a> {
    pub partition: &'a Partition,
    pub offset: u64,
    pub cause: String,
}

pub(super) struct Batch<'a> {
    pub steps: Vec<Step<'a>>,
    /// The first bad record of each partition that has one. Nothing after it is written.
    pub faults: Vec<Fault<'a>>,
    pub summary: Summary,
    runs: Vec<&'a Run>,
}

/// How far a batch has brought a partition, and why no further.
pub(super) struct Reached {
    pub partition: Arc<Partition>,
    pub next_offset: u64,
    pub fault: Option<String>,
}

/// The steps of one key.
pub(super) struct Chain {
    pub first: usize,
    last: usize,
    pub needs_stored: bool,
}

/// What a key should hold after its steps.
pub(super) struct Target<'a> {
    pub step: usize,
    pub value: Option<Cow<'a, str>>,
}

impl<'a> Batch<'a> {
    pub(super) fn admit(chunks: impl Iterator<Item = &'a Chunk> + Clone) -> Self {
        let steps = Vec::with_capacity(chunks.clone().map(|chunk| chunk.items.len()).sum());
        let mut batch =
            Self { steps, faults: Vec::new(), summary: Summary::default(), runs: Vec::new() };
        for chunk in chunks {
            for run in &chunk.runs {
                if run.partition.is_active() && batch.fault_of(&run.partition).is_none() {
                    batch.runs.push(run);
                    batch.admit_run(chunk, &run.partition, run.records.clone());
                }
            }
        }
        batch
    }

    fn admit_run(&mut self, chunk: &'a Chunk, partition: &'a Partition, records: Range<usize>) {
        let mut just_deleted = partition.just_deleted();
        for record in &chunk.records[records] {
            let follows_its_delete = just_deleted.is_some_and(|key| record.role == Role::Null(key));
            *just_deleted = if let Role::Delete(key) = record.role { Some(key) } else { None };
            if record.offset < partition.start {
                continue;
            }
            self.summary.records += 1;
            if let (Some(cause), false) = (&record.fault, follows_its_delete) {
                return self.faults.push(Fault {
                    partition,
                    offset: record.offset,
                    cause: cause.to_string(),
                });
            }
            if follows_its_delete || record.items.is_empty() {
                self.summary.passed_over += 1;
                continue;
            }
            self.steps.extend(chunk.items[record.items.clone()].iter().map(|item| {
                let (key, value) = (&chunk.text[item.key.clone()], &chunk.text[item.value.clone()]);
                Step { item, key, value, partition, kind: item.kind, fate: None, next: None }
            }));
        }
    }

    pub(super) fn fault_of(&self, partition: &Partition) -> Option<&Fault<'a>> {
        self.faults.iter().find(|fault| std::ptr::eq(fault.partition, partition))
    }

    pub(super) fn reached(&self) -> Vec<Reached> {
        let reached = self.runs.iter().map(|run| {
            let fault = self.fault_of(&run.partition);
            let next_offset = fault.map_or(run.next_offset, |fault| fault.offset);
            Reached {
                partition: run.partition.clone(),
                next_offset,
                fault: fault.map(|fault| fault.cause.clone()),
            }
        });
        reached.collect()
    }

    /// Turns the rows below their keyspace's floor into deletes.
    pub(super) fn sink_below(&mut self, keyspaces: &[&Keyspace], floors: &[Floor]) {
        for (&keyspace, floor) in
            keyspaces.iter().zip(floors).filter(|(_, floor)| **floor != Floor::default())
        {
            for step in self.steps.iter_mut().filter(|step| std::ptr::eq(step.keyspace(), keyspace))
            {
                if matches!(step.kind, Kind::Put | Kind::Merge(_))
                    && floor.covers(&step.item.origin)
                {
                    step.kind = Kind::Delete;
                }
            }
        }
    }

    /// Drops the bad record and all after it in its partition.
    pub(super) fn cut(&mut self, fault: Fault<'a>) {
        if self.fault_of(fault.partition).is_none_or(|known| fault.offset < known.offset) {
            let is_there = |partition| std::ptr::eq(partition, fault.partition);
            self.steps.retain(|step| {
                !is_there(step.partition) || step.item.origin.offset() < fault.offset
            });
            self.faults.retain(|known| !is_there(known.partition));
            self.faults.push(fault);
        }
    }

    /// Links the steps that have no fate yet, key by key.
    pub(super) fn chains(&mut self) -> Vec<Chain> {
        let mut chains: Vec<Chain> = Vec::with_capacity(self.steps.len());
        let mut by_key = HashMap::with_capacity(self.steps.len());
        for index in 0..self.steps.len() {
            let step = &mut self.steps[index];
            if step.fate.is_some() || matches!(step.kind, Kind::Truncate { .. } | Kind::Snapshot(_))
            {
                continue;
            }
            step.next = None;
            let needs_stored = step.needs_stored();
            let at = *by_key.entry(step.key).or_insert(chains.len());
            match chains.get_mut(at) {
                Some(chain) => {
                    self.steps[chain.last].next = Some(index);
                    (chain.last, chain.needs_stored) = (index, chain.needs_stored || needs_stored);
                }
                None => chains.push(Chain { first: index, last: index, needs_stored }),
            }
        }
        chains
    }

    /// Runs a key's steps over `stored`, which is `None` also where the chain does not need it, and
    /// gives each its fate. There is no target if all are stale.
    pub(super) fn resolve<'s>(
        &mut self,
        chain: &Chain,
        stored: Option<&'s Entry>,
        connector: &Mutex<Box<dyn Connector>>,
    ) -> Result<Option<Target<'s>>, Unresolved<'a>>
    where
        'a: 's,
    {
        let mut version = stored.map(|entry| &entry.version);
        let mut origin = stored.and_then(|entry| entry.origin.as_ref());
        let mut value = stored.and_then(|entry| entry.value.as_deref()).map(Cow::Borrowed);
        let (mut winner, mut at) = (None, Some(chain.first));
        while let Some(index) = at {
            let step = &mut self.steps[index];
            let item = step.item;
            at = step.next;
            if let Some(current) = version {
                let is_newer = item
                    .version
                    .is_newer_than(current)
                    .map_err(|conflict| step.conflict(conflict))?;
                // It was written before the floor was known, and must now be taken back.
                let is_revoked =
                    step.kind != item.kind && item.version == *current && value.is_some();
                if !is_newer && !is_revoked {
                    let is_later = origin.is_some_and(|&origin| {
                        Version::from(item.origin).is_newer_than(&origin.into()) == Ok(true)
                    });
                    if item.kind == Kind::Delete
                        && item.follows_origin
                        && is_later
                        && value.is_some()
                    {
                        return Err(step.fault(UNDATED_DELETE).into());
                    }
                    step.fate = Some(Fate::Stale(*current));
                    continue;
                }
            }
            value = match step.kind {
                Kind::Merge(merge) => {
                    match merge.apply(value.as_deref(), step.value, &mut **lock(connector)) {
                        Ok(merged) => merged.map(Cow::Owned),
                        Err(DecodeError::Bad(cause)) => return Err(step.fault(cause).into()),
                        Err(DecodeError::Unavailable(what)) => {
                            return Err(Unresolved::Unavailable(what));
                        }
                    }
                }
                Kind::Put => Some(Cow::Borrowed(step.value)),
                _ => None,
            };
            step.fate = Some(if value.is_some() { Fate::Written } else { Fate::Deleted });
            (version, origin, winner) = (Some(&item.version), Some(&item.origin), Some(index));
        }
        Ok(winner.map(|step| Target { step, value }))
    }

    /// Gives every step of a key this fate, or takes their fates away to have them tried again.
    pub(super) fn settle(&mut self, chain: &Chain, fate: Option<Fate>) {
        let mut at = Some(chain.first);
        while let Some(index) = at {
            self.steps[index].fate = fate;
            at = self.steps[index].next;
        }
    }
}

const UNDATED_DELETE: &str = "the delete carries a lower version than the row that it deletes, so \
    it lacks the old row; run ALTER TABLE … REPLICA IDENTITY FULL";

pub(super) enum Unresolved<'a> {
    Bad(Fault<'a>),
    Unavailable(String),
}

impl<'a> From<Fault<'a>> for Unresolved<'a> {
    fn from(fault: Fault<'a>) -> Self {
        Self::Bad(fault)
    }
}
