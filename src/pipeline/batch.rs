//! The changes of some decoded records, in order and key by key. It does no I/O.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashMapExt, HashSet};
use ifnewer_connectors::Merge;
use ifnewer_store::{ChangeVersion, Conflict, Keyspace};

use super::chunk::{Chunk, Decoded, Item, Kind, Role, Run};
use super::{Fate, Floor, KeyState, Partition, Pass, Refusal, Summary};

/// One change.
pub(crate) struct Step<'a> {
    pub item: &'a Item,
    pub key: &'a str,
    pub value: &'a str,
    pub record: &'a Decoded,
    pub partition: &'a Arc<Partition>,
    pub(super) is_below_floor: bool,
    /// Its key has its version already, and perhaps not what the record makes of it.
    pub(super) has_tied: bool,
    held_until_ms: Option<i64>,
    pub(super) fate: Option<Fate>,
    /// What a merge made, kept only for a witness.
    pub(super) merged: Option<Box<str>>,
    /// The next step of the same key.
    pub(super) next: Option<usize>,
}

impl<'a> Step<'a> {
    pub(super) fn keyspace(&self) -> &'a Keyspace {
        &self.partition.topic.keyspaces[self.item.keyspace]
    }

    /// Whether its key version is there for removals only, which must not hold up the others.
    pub(super) fn is_left_behind(&self) -> bool {
        !self.partition.topic.lanes[self.item.keyspace].generation.takes_rows()
    }

    /// When it is written among the key versions, of which the newest has stage 0.
    ///
    /// Deletes go oldest first, so that a reader who finds no new key finds no old one either. Rows
    /// go newest first, so that a reader who moves to the new keys does not step back.
    pub(super) fn stage(&self, has_value: bool) -> isize {
        let age = (self.partition.topic.keyspaces.len() - 1 - self.item.keyspace).cast_signed();
        if has_value || self.item.follows_row { age } else { -age }
    }

    /// Whether it writes its tombstone again if that is there already.
    pub(super) fn renews(&self) -> bool {
        self.item.kind == Kind::Delete
            && (self.partition.pass != Pass::Whole || self.held_until_ms.is_some())
    }

    /// Whether a backfill replaces what has its own version. That may be a copy of the old key, a
    /// reader's upgrade of it, or a removal that was meant for another key version.
    pub(super) fn rewrites(&self, state: &KeyState<'_>, now_ms: i64) -> bool {
        self.partition.is_filling()
            && state.origin.is_none_or(|origin| origin == self.item.origin)
            && match (self.item.kind, &state.value) {
                (Kind::Put | Kind::Delete, Some(_)) => true,
                (Kind::Put | Kind::Merge(Merge::Columns), None) => !self.item.has_expired(now_ms),
                _ => false,
            }
    }

    pub(super) fn tombstone_ttl(&self, now_ms: i64) -> Duration {
        let held_ms = self.held_until_ms.and_then(|until| u64::try_from(until - now_ms).ok());
        self.partition.tombstone_ttl().max(Duration::from_millis(held_ms.unwrap_or(0)))
    }

    pub(super) fn fault(&self, refusal: Refusal) -> Fault<'a> {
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
    /// The bad records that are yet to be dealt with.
    pub faults: Vec<Fault<'a>>,
    /// The record at which each partition stops, if any. Nothing after it is written.
    stops: Vec<Fault<'a>>,
    pub summary: Summary,
    runs: Vec<(&'a Chunk, &'a Run)>,
}

/// How far a batch has brought a partition, and why no further.
pub(super) struct Reached {
    pub partition: Arc<Partition>,
    pub next_offset: u64,
    /// The time of the last record before that.
    pub timestamp_ms: Option<i64>,
    pub refusal: Option<Refusal>,
}

/// The steps of one key.
pub(super) struct Chain {
    pub first: usize,
    pub last: usize,
    /// The stored version alone is not enough to apply them.
    pub needs_stored: bool,
    /// One of them that is a merge.
    pub merge: Option<usize>,
}

impl<'a> Batch<'a> {
    pub(crate) fn admit(chunks: impl Iterator<Item = &'a Chunk> + Clone) -> Self {
        let steps = Vec::with_capacity(chunks.clone().map(|chunk| chunk.items.len()).sum());
        let (faults, stops, summary, runs) = Default::default();
        let mut batch = Self { steps, faults, stops, summary, runs };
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
        let (mut just_deleted, counts) =
            (partition.just_deleted(), u64::from(partition.pass == Pass::Whole));
        for record in &chunk.records[records] {
            let follows_its_delete = record.role == Role::Null
                && just_deleted.is_some()
                && *just_deleted == record.key_hash;
            *just_deleted = record.key_hash.filter(|_| record.role == Role::Delete);
            if record.offset < partition.start {
                continue;
            }
            self.summary.records += counts;
            match &record.fault {
                Some(cause) if !follows_its_delete => {
                    self.faults.push(Fault {
                        partition,
                        record,
                        refusal: Refusal::Bad(cause.to_string()),
                    });
                }
                _ if follows_its_delete || record.items.is_empty() => {
                    self.summary.passed_over += counts
                }
                _ => self.steps.extend(chunk.items[record.items.clone()].iter().map(|placed| {
                    let (item, key, value) = (
                        &placed.item,
                        &chunk.text[placed.key.clone()],
                        &chunk.text[placed.value.clone()],
                    );
                    Step {
                        item,
                        key,
                        value,
                        record,
                        partition,
                        is_below_floor: false,
                        has_tied: false,
                        held_until_ms: None,
                        fate: None,
                        merged: None,
                        next: None,
                    }
                })),
            }
        }
    }

    pub(super) fn partitions(&self) -> impl Iterator<Item = &'a Partition> {
        self.runs.iter().filter(|(_, run)| !run.records.is_empty()).map(|(_, run)| &*run.partition)
    }

    /// Those that it writes to.
    pub(super) fn keyspaces(&self) -> Vec<&'a Keyspace> {
        let mut keyspaces: Vec<_> =
            self.partitions().flat_map(|partition| &partition.topic.keyspaces).collect();
        keyspaces.sort_unstable_by_key(|keyspace| std::ptr::from_ref(*keyspace));
        keyspaces.dedup_by_key(|keyspace| std::ptr::from_ref(*keyspace));
        keyspaces
    }

    fn stop_of(&self, partition: &Arc<Partition>) -> Option<&Fault<'a>> {
        self.stops.iter().find(|stop| Arc::ptr_eq(stop.partition, partition))
    }

    /// Whether its partition stops at or before it.
    pub(super) fn is_cut_off(&self, fault: &Fault<'_>) -> bool {
        self.stop_of(fault.partition).is_some_and(|stop| stop.record.offset <= fault.record.offset)
    }

    /// Drops the bad record and all after it in its partition.
    pub(super) fn stop_at(&mut self, fault: Fault<'a>) {
        let is_there = |partition| Arc::ptr_eq(partition, fault.partition);
        self.steps
            .retain(|step| !is_there(step.partition) || step.record.offset < fault.record.offset);
        self.summary.bad += u64::from(self.stop_of(fault.partition).is_none());
        self.stops.retain(|stop| !is_there(stop.partition));
        self.stops.push(fault);
    }

    /// Drops the work of the partitions that are to be read anew, and says whether there was any.
    pub(super) fn drop_abandoned(&mut self) -> bool {
        let before = self.steps.len();
        self.steps.retain(|step| !step.partition.is_void() && !step.partition.is_revoked());
        self.steps.len() < before
    }

    /// Drops the bad records alone, and says how many they are.
    pub(super) fn drop_records(&mut self, faults: &[Fault<'_>]) -> u64 {
        let records: HashSet<_> =
            faults.iter().map(|fault| std::ptr::from_ref(fault.record)).collect();
        if !records.is_empty() {
            self.steps.retain(|step| !records.contains(&std::ptr::from_ref(step.record)));
        }
        records.len() as u64
    }

    pub(super) fn reached(&self) -> Vec<Reached> {
        let reached = self.runs.iter().map(|(chunk, run)| {
            let (partition, stop) = (run.partition.clone(), self.stop_of(&run.partition));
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

    /// Tells each step what its keyspace's floor means for it.
    pub(super) fn sink_below(&mut self, keyspaces: &[&Keyspace], floors: &[Floor]) {
        for (&keyspace, floor) in
            keyspaces.iter().zip(floors).filter(|(_, floor)| **floor != Floor::default())
        {
            for step in self.steps.iter_mut().filter(|step| std::ptr::eq(step.keyspace(), keyspace))
            {
                step.held_until_ms = floor.held_until_ms;
                step.is_below_floor =
                    step.item.kind != Kind::Delete && floor.covers(&step.item.origin);
            }
        }
    }

    /// Links the steps that have no fate yet, key by key.
    pub(super) fn chains(&mut self, all_need_stored: bool) -> Vec<Chain> {
        let mut chains: Vec<Chain> = Vec::with_capacity(self.steps.len());
        let mut by_key = HashMap::with_capacity(self.steps.len());
        for index in 0..self.steps.len() {
            let step = &mut self.steps[index];
            if step.fate.is_some()
                || matches!(step.item.kind, Kind::Truncate { .. } | Kind::Snapshot(_))
            {
                continue;
            }
            step.next = None;
            let needs_stored = all_need_stored
                || step.is_below_floor
                || !step.item.is_simple()
                || step.renews()
                || step.has_tied;
            let merge = step.item.is_merge().then_some(index);
            let at = *by_key.entry(step.key).or_insert(chains.len());
            match chains.get_mut(at) {
                Some(chain) => {
                    self.steps[chain.last].next = Some(index);
                    (chain.last, chain.needs_stored, chain.merge) =
                        (index, chain.needs_stored || needs_stored, chain.merge.or(merge));
                }
                None => chains.push(Chain { first: index, last: index, needs_stored, merge }),
            }
        }
        chains
    }

    /// The key's content cannot be ordered against its steps.
    pub(super) fn refuse(&mut self, chain: &Chain, conflict: Conflict) {
        let step = &self.steps[chain.first];
        let fate = step.is_left_behind().then_some(Fate::Stale(step.item.version));
        self.faults.extend(fate.is_none().then(|| step.fault(Refusal::Conflict(conflict))));
        self.settle(chain, fate);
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
