//! Applies one batch to the store.

use std::sync::Mutex;

use anyhow::Result;
use foldhash::HashMap;
use ifnewer_connectors::{Connector, DecodeError};
use ifnewer_store::{Condition, Entry, Keyspace, Version};
use tokio::time::Instant;

use super::bases::Bases;
use super::schema_check::check_schemas;
use super::schemes::Schemes;
use super::send::{KeyWrite, send};
use super::sweep::Sweeper;
use super::{bad_records, holding};
use crate::pipeline::Pipeline;
use crate::pipeline::decode::chunk::Kind;
use crate::pipeline::resolve::batch::{Batch, Chain, Fault, Step};
use crate::pipeline::resolve::key_state::{ChangeOutcome, Input, KeyState};
use crate::pipeline::resolve::refusal::Refusal;
use crate::runtime::clock::now_ms;
use crate::runtime::lock;
use crate::runtime::retry::Outage;
use crate::view::checkpoint_claims::check_claims;
use crate::view::metadata::floor::Floor;
use crate::view::metadata::former_row::former_row_key;
use crate::view::metadata::known_schema::KnownSchema;
use crate::view::metadata::repair::RepairCause;
use crate::view::metadata::snapshot;

pub(crate) struct BatchWriter<'p> {
    pipeline: &'p Pipeline,

    /// The connector that applies folds.
    connector: Mutex<Box<dyn Connector>>,
    schemes: Schemes,
    floors: Mutex<HashMap<Keyspace, Floor>>,
}

impl<'p> BatchWriter<'p> {
    pub(crate) fn new(pipeline: &'p Pipeline) -> Result<Self> {
        let connector = Mutex::new((pipeline.view().projection.connector)()?);
        Ok(Self { pipeline, connector, schemes: Schemes::default(), floors: Mutex::default() })
    }

    pub(crate) async fn apply(&self, batch: &mut Batch<'_>) -> Result<()> {
        let began = Instant::now();
        self.deal_with_bad_records(batch).await?;
        let keyspaces = batch.keyspaces();
        let has_truncated = self.prepare(batch).await?;
        if has_truncated {
            // Another consumer may have met a second table meanwhile, which ends a sweep early.
            self.deal_with_bad_records(batch).await?;
        }
        let known_floors = self.known_floors(&keyspaces).filter(|_| !has_truncated);
        let mut floors = match known_floors {
            Some(floors) => floors,
            None => self.read_floors(&keyspaces).await?,
        };
        // Another consumer may raise a floor and sweep, or a replay may begin, just before these
        // writes arrive. So the floors are read again afterwards, and the batch is repeated if they
        // have risen.
        loop {
            batch.sink_below(&keyspaces, &floors);
            self.write(batch).await?;
            let now = self.read_floors(&keyspaces).await?;
            let is_news = |(now, then): (&Floor, &Floor)| {
                now.is_above(then) || now.held_until_ms > then.held_until_ms
            };
            let has_risen = now.iter().zip(&floors).any(is_news);
            floors = now;
            if !has_risen {
                break;
            }
            for step in &mut batch.steps {
                step.outcome = None;
            }
        }
        let view = self.pipeline.view();
        holding::release_settled(view, batch, &keyspaces, &floors).await?;
        holding::hold_ties(view, batch).await?;
        self.drop_former_rows(batch).await?;
        self.request_repairs(batch).await?;
        for step in &batch.steps {
            // One topic's snapshot says nothing about the rows of another.
            if let Kind::Snapshot(edge) = step.item.kind
                && !view.projection.merges_topics()
                && !step.partition.is_filling()
                && step.keyspace() == step.partition.topic.newest()
            {
                let target = view.projection.target_of(&step.partition.topic.name);
                snapshot::note(view.metadata(), step.keyspace(), edge, &step.item.origin, &target)
                    .await?;
            }
        }
        if !self.pipeline.writer.is_dry_run() {
            self.schemes.note(&self.pipeline.view().store, batch, &keyspaces).await?;
        }
        super::recent_rows::offer(batch);
        self.pipeline.tally.add_batch(batch, began.elapsed());
        Ok(())
    }

    async fn deal_with_bad_records(&self, batch: &mut Batch<'_>) -> Result<()> {
        check_schemas(self.pipeline.view(), batch).await?;
        bad_records::dispose(self.pipeline, batch).await
    }

    /// Records new logs and applies any TRUNCATE, before the rows are written. Returns whether
    /// there was a TRUNCATE.
    async fn prepare(&self, batch: &Batch<'_>) -> Result<bool> {
        let new: Vec<_> = batch.partitions().filter(|partition| partition.needs_noting()).collect();
        if !new.is_empty() {
            // The start of a reading may have changed the floors.
            lock(&self.floors).clear();
        }
        self.pipeline.view().metadata().add_logs(new.into_iter()).await?;
        let truncates = batch.steps.iter().filter_map(|step| Some((step, step.item.truncate()?)));
        let mut truncates: Vec<_> = truncates.collect();
        truncates.sort_by_key(|(step, _)| step.stage(false));
        for (step, truncate) in &truncates {
            let sweeper = Sweeper::new(
                &self.pipeline.writer,
                step.keyspace(),
                step.partition.tombstone_ttl(),
            );
            if !step.partition.is_members() {
                sweeper.truncate(*truncate).await?;
            } else if sweeper.raise_truncate(*truncate).await? {
                step.partition.defer_sweep(step.record.offset);
            }
        }
        Ok(!truncates.is_empty())
    }

    /// Drops the former rows that their new keys have taken, or did not need.
    async fn drop_former_rows(&self, batch: &Batch<'_>) -> Result<()> {
        let arrived =
            batch.steps.iter().filter(|step| step.item.needs_free_id && step.is_settled());
        let keys = arrived.filter_map(|step| former_row_key(step.keyspace(), &step.item.origin));
        self.pipeline.view().metadata().drop_former_rows(&keys.collect::<Vec<_>>()).await
    }

    /// Asks for a repair where a partial change may have been merged onto an outdated row.
    async fn request_repairs(&self, batch: &Batch<'_>) -> Result<()> {
        let metadata = self.pipeline.view().metadata();
        let mut requests = Vec::new();
        for step in &batch.steps {
            let is_replayed =
                self.pipeline.is_replay && step.outcome == Some(ChangeOutcome::Written);
            let cause = match (is_replayed, is_overtaken(step)) {
                (true, _) => RepairCause::Replayed,
                (_, true) => RepairCause::Overtaken,
                _ => continue,
            };
            if !requests.contains(&(step.keyspace(), cause)) && !step.is_left_behind() {
                requests.push((step.keyspace(), cause));
            }
        }
        for (keyspace, cause) in requests {
            if KnownSchema::read(metadata, keyspace).await?.has_merges {
                metadata.request_repair(keyspace, cause).await?;
            }
        }
        Ok(())
    }

    fn known_floors(&self, keyspaces: &[&Keyspace]) -> Option<Vec<Floor>> {
        let known = lock(&self.floors);
        keyspaces.iter().map(|&keyspace| known.get(keyspace).cloned()).collect()
    }

    async fn read_floors(&self, keyspaces: &[&Keyspace]) -> Result<Vec<Floor>> {
        let floors = Floor::read_all(self.pipeline.view().metadata(), keyspaces).await?;
        lock(&self.floors).extend(keyspaces.iter().copied().cloned().zip(floors.iter().cloned()));
        Ok(floors)
    }

    /// Writes in rounds until every step has an outcome. A key that has changed since it was read
    /// is tried again.
    ///
    /// Each round takes only as many keys as their stored values leave room for.
    async fn write(&self, batch: &mut Batch<'_>) -> Result<()> {
        let view = self.pipeline.view();
        let mut outage = Outage::default();
        let mut most_reads = usize::MAX;
        loop {
            let (mut chains, has_all_steps) = batch.chains(self.pipeline.writer.is_dry_run());
            let all = chains.len();
            if chains.iter().any(|chain| chain.needs_stored) {
                // The rounds must keep the order in which key versions are written.
                chains.sort_by_key(|chain| {
                    let last = &batch.steps[chain.last];
                    last.stage(last.item.kind != Kind::Delete)
                });
                keep_reads(&mut chains, most_reads);
            }
            let wanted: Vec<_> = chains
                .iter()
                .filter(|chain| chain.needs_stored)
                .map(|chain| batch.steps[chain.first].key)
                .collect();
            let (entries, mut bases) = tokio::try_join!(
                biased;
                view.first_entries(&wanted),
                Bases::read(view, batch, &chains)
            )?;
            keep_reads(&mut chains, entries.len());
            if chains.len() < all {
                most_reads = 2 * entries.len();
            }
            // A merge onto a value that Redis has just lost would stay wrong permanently.
            if chains.iter().any(|chain| chain.needs_base) {
                check_claims(batch.partitions()).await?;
                if batch.drop_abandoned() {
                    continue;
                }
            }

            let mut entries = entries.iter();
            let mut targets = Vec::with_capacity(chains.len());
            let now_ms = now_ms();
            // Another writer has stored these versions, and may not have published its
            // invalidation.
            let mut repeats = Vec::new();
            let mut former_rows = Vec::new();
            for chain in &chains {
                let entry = if chain.needs_stored { entries.next() } else { None };
                match entry.unwrap_or(&Ok(None)) {
                    Ok(stored) => {
                        let last = &batch.steps[chain.last];
                        let is_repeat = |entry: &&Entry| entry.version == last.item.version;
                        repeats.extend(stored.as_ref().filter(is_repeat).map(|_| last.key));
                        let stored = stored.as_ref();
                        targets.extend(self.resolve(
                            batch,
                            chain,
                            stored,
                            &mut bases,
                            &mut former_rows,
                            now_ms,
                        ))
                    }
                    Err(conflict) => batch.refuse(chain, *conflict, view.projection.folds),
                }
            }
            let is_done = if batch.faults.is_empty() {
                view.metadata().keep_former_rows(&former_rows).await?;
                send(self.pipeline, batch, targets, &repeats, now_ms).await?
            } else {
                for chain in &chains {
                    batch.settle(chain, None);
                }
                false
            };
            let is_unavailable =
                |fault: &&Fault<'_>| matches!(fault.refusal, Refusal::Unavailable(_));
            if let Some(fault) = batch.faults.iter().find(is_unavailable) {
                let error = DecodeError::Unavailable(fault.refusal.to_string());
                tokio::time::sleep(outage.failed(&error)).await;
                batch.faults.clear();
            }
            holding::hold_refused(view, batch).await?;
            bad_records::dispose(self.pipeline, batch).await?;
            if is_done && chains.len() == all && has_all_steps {
                return Ok(());
            }
        }
    }

    /// Applies a key's steps to `stored`, and gives each step its outcome or its fault. `stored` is
    /// also `None` if the chain does not need it. Returns `None` if no step changes the key.
    ///
    /// A row that moves to another primary key is added to `former_rows`.
    fn resolve<'a: 's, 's>(
        &self,
        batch: &mut Batch<'a>,
        chain: &'s Chain,
        stored: Option<&'s Entry>,
        bases: &mut Bases,
        former_rows: &mut Vec<(String, String)>,
        now_ms: i64,
    ) -> Option<KeyWrite<'s>> {
        let projection = &self.pipeline.view().projection;
        let mut state =
            KeyState { is_cache: projection.settings.is_cache(), ..KeyState::stored(stored) };
        if chain.needs_base {
            state.hold = bases.take_hold(chain);
            state.missed = bases.take_missed(chain);
        }
        let floor = if chain.needs_stored { batch.floor_of(chain) } else { None };
        let mut winner = None;
        let mut at = Some(chain.first);
        while let Some(index) = at {
            let step = &mut batch.steps[index];
            at = step.next;
            let input = Input {
                item: step.item,
                value: step.value.into(),
                partition: step.partition,
                is_below_floor: step.is_below_floor,
                floor: floor.as_ref(),
                renews: step.renews(),
                rewrites: step.rewrites(&state, now_ms),
                former_row: if chain.needs_base { bases.former_row(index) } else { None },
            };
            let kept_row = if step.item.keeps_row { state.value_before(&input) } else { None };
            match state.apply(input, &self.connector) {
                Ok(stale @ ChangeOutcome::Stale(_)) => {
                    step.outcome = Some(stale);
                    step.is_overtaken =
                        state.origin.is_some_and(|it| it.log().is_sibling_of(&step.partition.log));
                }
                Ok(outcome) => {
                    if let Some(row) = kept_row {
                        let key = former_row_key(step.keyspace(), &step.item.origin);
                        former_rows.extend(key.map(|key| (key, row)));
                    }
                    let has_expired =
                        outcome == ChangeOutcome::Written && step.item.has_expired(now_ms);
                    step.outcome = Some(if has_expired { ChangeOutcome::Deleted } else { outcome });
                    let is_observed = self.pipeline.tally.is_observed();
                    step.merged = state.value.as_deref().filter(|_| is_observed).map(Box::from);
                    winner = Some(index);
                }
                Err(refusal) => match refusal.holds_key(step.item.origin, projection.folds) {
                    Some(unapplied) => {
                        state.hold.add(unapplied);
                        step.hold(unapplied, refusal);
                    }
                    None => {
                        let fault = step.fault(refusal);
                        state.missed.push(fault.place());
                        batch.faults.push(fault);
                    }
                },
            }
        }
        let condition = if chain.needs_stored {
            Condition::Unchanged(stored.map(|entry| &entry.version))
        } else {
            Condition::Newer
        };
        winner.zip(state.version).map(|(step, version)| KeyWrite {
            chain,
            step,
            version,
            value: state.value,
            evicts: state.is_evicted,
            condition,
        })
    }
}

/// Whether a member's record has come after a later one from another partition. That one may have
/// been merged without it, if the key had moved there and back, or is a fold's.
fn is_overtaken(step: &Step<'_>) -> bool {
    let is_late = match step.outcome {
        Some(ChangeOutcome::Stale(Version::Change(stored))) => {
            stored.log().is_sibling_of(&step.partition.log)
        }
        _ => step.is_overtaken,
    };
    is_late
        && step.partition.claim().is_some()
        && step.partition.is_responsible_for(step.record.offset)
}

/// Cuts `chains` off where more than `count` of them would need their stored entries.
fn keep_reads(chains: &mut Vec<Chain>, count: usize) {
    let mut reads = chains.iter().enumerate().filter(|(_, chain)| chain.needs_stored);
    if let Some((first_unread, _)) = reads.nth(count) {
        chains.truncate(first_unread);
    }
}
