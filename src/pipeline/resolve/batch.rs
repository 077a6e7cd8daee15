//! The changes of some decoded records, in order and grouped by key. This module does no I/O.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMapExt;
use foldhash::{HashMap, HashSet};
use ifnewer_connectors::Merge;
use ifnewer_store::{ChangeVersion, Conflict, Keyspace};

use super::key_state::{ChangeOutcome, KeyState};
use super::refusal::Refusal;
use crate::pipeline::decode::chunk::{Chunk, Decoded, Item, Kind, Role, Run};
use crate::pipeline::summary::Summary;
use crate::view::metadata::floor::Floor;
use crate::view::metadata::hold::{HoldReason, Unapplied, UnappliedRole};
use crate::view::partition::{Partition, Pass};

/// One change.
pub(crate) struct Step<'a> {
    pub item: &'a Item,
    pub key: &'a str,
    pub value: &'a str,
    pub record: &'a Decoded,
    pub partition: &'a Arc<Partition>,
    pub(crate) is_below_floor: bool,
    /// The key already has this change's version, but perhaps not the value that the record gives
    /// it.
    pub(crate) has_tied: bool,
    held_until_ms: Option<i64>,
    pub(crate) outcome: Option<ChangeOutcome>,
    /// Why its key must be held, until that has been stored.
    pub(crate) held: Option<Box<(Unapplied, Refusal)>>,
    /// It is stale, because its key has had a later record from another partition.
    pub(crate) is_overtaken: bool,
    /// The result of a merge. It is kept only if there is an observer.
    pub(crate) merged: Option<Box<str>>,
    /// The next step of the same key.
    pub(crate) next: Option<usize>,
}

impl<'a> Step<'a> {
    pub(crate) fn keyspace(&self) -> &'a Keyspace {
        &self.partition.topic.keyspaces[self.item.keyspace]
    }

    /// Whether the step's key version only receives removals. Such a key version must not block the
    /// others.
    pub(crate) fn is_left_behind(&self) -> bool {
        !self.partition.topic.outputs[self.item.keyspace].key_version.takes_rows()
    }

    /// Returns when the step is written, relative to the other key versions. The newest has stage
    /// 0.
    ///
    /// Deletes go oldest first, so that a reader who finds no new key finds no old one either. Rows
    /// go newest first, so that a reader who moves to the new keys does not see an older row.
    pub(crate) fn stage(&self, has_value: bool) -> isize {
        let age = (self.partition.topic.keyspaces.len() - 1 - self.item.keyspace).cast_signed();
        if has_value || self.item.follows_row { age } else { -age }
    }

    /// Whether the step writes its tombstone again if the key already has it.
    pub(crate) fn renews(&self) -> bool {
        self.item.kind == Kind::Delete
            && (self.partition.pass != Pass::Whole || self.held_until_ms.is_some())
    }

    /// Whether a backfill replaces a stored entry that has the step's own version. That entry may
    /// be a copy of the old key, a reader's upgrade of it, or a removal that was meant for another
    /// key version.
    pub(crate) fn rewrites(&self, state: &KeyState<'_>, now_ms: i64) -> bool {
        self.partition.is_filling()
            && state.origin.is_none_or(|origin| origin == self.item.origin)
            && match (self.item.kind, &state.value) {
                (Kind::Put | Kind::Delete, Some(_)) => true,
                (Kind::Put | Kind::Merge(Merge::Columns), None) => !self.item.has_expired(now_ms),
                _ => false,
            }
    }

    pub(crate) fn tombstone_ttl(&self, now_ms: i64) -> Duration {
        let held_ms = self.held_until_ms.and_then(|until| u64::try_from(until - now_ms).ok());
        self.partition.tombstone_ttl().max(Duration::from_millis(held_ms.unwrap_or(0)))
    }

    pub(crate) fn hold(&mut self, unapplied: Unapplied, refusal: Refusal) {
        self.outcome = Some(ChangeOutcome::Held(unapplied.reason));
        self.held = Some(Box::new((unapplied, refusal)));
    }

    /// Whether the key now has this change, or a later one.
    pub(crate) fn is_settled(&self) -> bool {
        match self.outcome {
            None | Some(ChangeOutcome::Held(_)) => false,
            Some(ChangeOutcome::Stale(_)) => !self.partition.pass.is_ahead(self.record.offset),
            Some(_) => true,
        }
    }

    pub(crate) fn fault(&self, refusal: Refusal) -> Fault<'a> {
        let refusal = match refusal {
            Refusal::Conflict(conflict) => Refusal::KeyConflict(self.key.to_owned(), conflict),
            other => other,
        };
        Fault { partition: self.partition, record: self.record, refusal }
    }
}

/// A bad record.
pub(crate) struct Fault<'a> {
    pub partition: &'a Arc<Partition>,
    pub record: &'a Decoded,
    pub refusal: Refusal,
}

impl Fault<'_> {
    pub(crate) fn place(&self) -> ChangeVersion {
        ChangeVersion::new(self.partition.log, self.record.offset, self.record.timestamp_ms)
    }
}

pub(crate) struct Batch<'a> {
    pub steps: Vec<Step<'a>>,
    /// The bad records that have not been handled yet.
    pub faults: Vec<Fault<'a>>,
    /// The record at which each partition stops, if any. Nothing after it is written.
    stops: Vec<Fault<'a>>,
    pub summary: Summary,
    /// The records whose schema must be checked against that of earlier records.
    pub(crate) schema_news: Vec<(&'a Arc<Partition>, &'a Decoded)>,
    /// The floor of each keyspace that has one.
    floors: Vec<(Keyspace, Floor)>,
    runs: Vec<(&'a Chunk, &'a Run)>,
}

/// How far a batch has advanced a partition, and why the partition stops there, if it does.
pub(crate) struct Reached {
    pub partition: Arc<Partition>,
    pub next_offset: u64,
    /// The time of the last record before `next_offset`.
    pub timestamp_ms: Option<i64>,
    pub refusal: Option<Refusal>,
}

/// The steps of one key.
pub(crate) struct Chain {
    pub first: usize,
    pub last: usize,
    /// The stored version alone is not enough to apply the steps.
    pub needs_stored: bool,
    /// A step passes the stored value on, so that value must have had every earlier record.
    pub needs_base: bool,
}

impl<'a> Batch<'a> {
    pub(crate) fn admit(chunks: impl Iterator<Item = &'a Chunk> + Clone) -> Self {
        let steps = Vec::with_capacity(chunks.clone().map(|chunk| chunk.items.len()).sum());
        let mut batch = Self {
            steps,
            faults: Vec::new(),
            stops: Vec::new(),
            summary: Summary::default(),
            schema_news: Vec::new(),
            floors: Vec::new(),
            runs: Vec::new(),
        };
        for chunk in chunks {
            for run in chunk.runs.iter().filter(|run| run.partition.is_active()) {
                batch.runs.push((chunk, run));
                batch.admit_run(chunk, &run.partition, run.records.clone());
            }
        }
        batch
    }

    fn admit_run(
        &mut self,
        chunk: &'a Chunk,
        partition: &'a Arc<Partition>,
        records: Range<usize>,
    ) {
        let mut just_deleted = partition.just_deleted();
        for record in &chunk.records[records] {
            let follows_its_delete = record.role == Role::Null
                && just_deleted.is_some()
                && *just_deleted == record.key_hash;
            *just_deleted = record.key_hash.filter(|_| record.role == Role::Delete);
            if record.offset < partition.start {
                continue;
            }
            let counts = u64::from(partition.is_responsible_for(record.offset));
            self.summary.records += counts;
            if !record.schema_news.is_empty() && !follows_its_delete {
                self.schema_news.push((partition, record));
            }
            match &record.fault {
                Some(bad) if !follows_its_delete => {
                    self.faults.push(Fault {
                        partition,
                        record,
                        refusal: Refusal::Bad(bad.cause.clone()),
                    });
                }
                _ if follows_its_delete || record.items.is_empty() => {
                    self.summary.passed_over += counts
                }
                _ => {
                    self.steps.extend(chunk.items[record.items.clone()].iter().map(|placed| Step {
                        item: &placed.item,
                        key: &chunk.text[placed.key.clone()],
                        value: &chunk.text[placed.value.clone()],
                        record,
                        partition,
                        is_below_floor: false,
                        has_tied: false,
                        held_until_ms: None,
                        outcome: None,
                        held: None,
                        is_overtaken: false,
                        merged: None,
                        next: None,
                    }))
                }
            }
        }
    }

    pub(crate) fn partitions(&self) -> impl Iterator<Item = &'a Partition> {
        self.runs.iter().filter(|(_, run)| !run.records.is_empty()).map(|(_, run)| &*run.partition)
    }

    /// Returns the keyspaces that the batch writes to.
    pub(crate) fn keyspaces(&self) -> Vec<&'a Keyspace> {
        let mut keyspaces: Vec<_> =
            self.partitions().flat_map(|partition| &partition.topic.keyspaces).collect();
        keyspaces.sort_unstable_by_key(|keyspace| std::ptr::from_ref(*keyspace));
        keyspaces.dedup_by_key(|keyspace| std::ptr::from_ref(*keyspace));
        keyspaces
    }

    fn stop_of(&self, partition: &Arc<Partition>) -> Option<&Fault<'a>> {
        self.stops.iter().find(|stop| Arc::ptr_eq(stop.partition, partition))
    }

    /// Whether the partition of `fault` stops at or before that record.
    pub(crate) fn is_cut_off(&self, fault: &Fault<'_>) -> bool {
        self.stop_of(fault.partition).is_some_and(|stop| stop.record.offset <= fault.record.offset)
    }

    /// Drops the bad record and all later records of its partition.
    pub(crate) fn stop_at(&mut self, fault: Fault<'a>) {
        let is_there = |partition| Arc::ptr_eq(partition, fault.partition);
        self.steps
            .retain(|step| !is_there(step.partition) || step.record.offset < fault.record.offset);
        self.schema_news.retain(|(partition, record)| {
            !is_there(partition) || record.offset < fault.record.offset
        });
        self.summary.bad += u64::from(self.stop_of(fault.partition).is_none());
        self.stops.retain(|stop| !is_there(stop.partition));
        self.stops.push(fault);
    }

    /// Drops the steps of the partitions that are revoked or must be read again. Returns whether
    /// there were any.
    pub(crate) fn drop_abandoned(&mut self) -> bool {
        let before = self.steps.len();
        self.steps.retain(|step| !step.partition.is_void() && !step.partition.is_revoked());
        self.steps.len() < before
    }

    /// Treats these records as bad, although they were decoded. Their steps are still there.
    pub(crate) fn reject(&mut self, mut faults: Vec<Fault<'a>>) {
        // Each key version can find the same record bad.
        let mut records = HashSet::default();
        faults.retain(|fault| records.insert(std::ptr::from_ref(fault.record)));
        self.schema_news.retain(|(_, record)| !records.contains(&std::ptr::from_ref(*record)));
        self.faults.append(&mut faults);
    }

    /// Drops only the steps of these bad records, and returns them.
    pub(crate) fn drop_records(&mut self, faults: &[Fault<'_>]) -> Vec<Step<'a>> {
        let records: HashSet<_> =
            faults.iter().map(|fault| std::ptr::from_ref(fault.record)).collect();
        if records.is_empty() {
            return Vec::new();
        }
        let is_bad = |step: &mut Step<'_>| records.contains(&std::ptr::from_ref(step.record));
        self.steps.extract_if(.., is_bad).collect()
    }

    /// Drops the steps of all `faults`, for a reader that only reports those.
    pub(crate) fn drop_bad_records(&mut self) {
        let faults = std::mem::take(&mut self.faults);
        self.drop_records(&faults);
        self.faults = faults;
    }

    pub(crate) fn reached(&self) -> Vec<Reached> {
        let reached = self.runs.iter().map(|(chunk, run)| {
            let partition = run.partition.clone();
            let stop = self.stop_of(&run.partition);
            let last = chunk.records[run.records.clone()].last().filter(|_| stop.is_none());
            let next_offset = stop.map_or(run.next_offset, |stop| stop.record.offset);
            Reached {
                partition,
                next_offset,
                timestamp_ms: last.map(|last| last.timestamp_ms),
                refusal: stop.map(|stop| stop.refusal.clone()),
            }
        });
        reached.collect()
    }

    /// Marks the steps that are below their keyspace's floor, and tells each step how long
    /// tombstones are held.
    pub(crate) fn sink_below(&mut self, keyspaces: &[&Keyspace], floors: &[Floor]) {
        self.floors.clear();
        for (&keyspace, floor) in keyspaces.iter().zip(floors) {
            if *floor == Floor::default() {
                continue;
            }
            self.floors.push((keyspace.clone(), floor.clone()));
            for step in self.steps.iter_mut().filter(|step| std::ptr::eq(step.keyspace(), keyspace))
            {
                step.held_until_ms = floor.held_until_ms;
                step.is_below_floor = step.item.kind != Kind::Delete && step.item.is_below(floor);
            }
        }
    }

    pub(crate) fn floor_of(&self, chain: &Chain) -> Option<Floor> {
        let keyspace = self.steps[chain.first].keyspace();
        self.floors.iter().find(|(own, _)| own == keyspace).map(|(_, floor)| floor.clone())
    }

    /// Links the steps that have no outcome yet into one chain for each key, and says whether that
    /// were all of them. A step that needs a former row waits until the steps before it are written.
    pub(crate) fn chains(&mut self, all_need_stored: bool) -> (Vec<Chain>, bool) {
        let mut has_moved_row = false;
        let mut chains: Vec<Chain> = Vec::with_capacity(self.steps.len());
        let mut by_key = HashMap::with_capacity(self.steps.len());
        for index in 0..self.steps.len() {
            let step = &mut self.steps[index];
            if step.outcome.is_some()
                || matches!(step.item.kind, Kind::Truncate { .. } | Kind::Snapshot(_))
            {
                continue;
            }
            if has_moved_row && step.item.needs_former_row() {
                return (chains, false);
            }
            has_moved_row |= step.item.keeps_row || step.item.needs_former_row();
            step.next = None;
            let needs_stored = all_need_stored
                || step.is_below_floor
                || !step.item.is_simple()
                || step.renews()
                || step.has_tied;
            let needs_base = step.item.is_merge() || step.item.keeps_row;
            let at = *by_key.entry(step.key).or_insert(chains.len());
            match chains.get_mut(at) {
                Some(chain) => {
                    self.steps[chain.last].next = Some(index);
                    chain.last = index;
                    chain.needs_stored |= needs_stored;
                    chain.needs_base |= needs_base;
                }
                None => chains.push(Chain { first: index, last: index, needs_stored, needs_base }),
            }
        }
        (chains, true)
    }

    /// The indexes of the steps of one key, in order.
    pub(crate) fn steps_of(&self, chain: &Chain) -> Vec<usize> {
        std::iter::successors(Some(chain.first), |&index| self.steps[index].next).collect()
    }

    /// Handles a key whose content cannot be ordered against its steps. Another program's data
    /// holds the key. Anything else is a bad record, and so is that in a projection that `folds`.
    pub(crate) fn refuse(&mut self, chain: &Chain, conflict: Conflict, folds: bool) {
        let step = &self.steps[chain.first];
        if step.is_left_behind() {
            return self.settle(chain, Some(ChangeOutcome::Stale(step.item.version)));
        }
        if conflict != Conflict::Foreign || folds || step.partition.pass != Pass::Whole {
            self.faults.push(step.fault(Refusal::Conflict(conflict)));
            return self.settle(chain, None);
        }
        for index in self.steps_of(chain) {
            let step = &mut self.steps[index];
            let role =
                if step.item.is_merge() { UnappliedRole::Follower } else { UnappliedRole::First };
            let unapplied =
                Unapplied { place: step.item.origin, reason: HoldReason::Foreign, role };
            step.hold(unapplied, Refusal::Conflict(conflict));
        }
    }

    /// Gives every step of a key this outcome. `None` clears their outcomes, so that they are tried
    /// again.
    pub(crate) fn settle(&mut self, chain: &Chain, outcome: Option<ChangeOutcome>) {
        let mut at = Some(chain.first);
        while let Some(index) = at {
            let step = &mut self.steps[index];
            step.outcome = outcome;
            step.held = None;
            at = step.next;
        }
    }
}

/// The keys whose stored rows the changes of `chunk` need.
pub(crate) fn merged_keys(chunk: &Chunk) -> Vec<&str> {
    let merges = chunk.items.iter().filter(|placed| placed.item.is_merge());
    merges.map(|placed| &chunk.text[placed.key.clone()]).collect()
}
