//! Applies one batch to the store.

use std::sync::Mutex;

use anyhow::Result;
use foldhash::HashMap;
use ifnewer_connectors::{Connector, DecodeError};
use ifnewer_store::{ChangeVersion, Condition, Entry, Keyspace};
use tokio::time::Instant;

use super::bad_records;
use super::bad_records::{OnBad, Reported};
use super::schema_check::check_schemas;
use super::schemes::Schemes;
use super::send::{KeyWrite, send};
use super::sweep::Sweeper;
use crate::pipeline::Pipeline;
use crate::pipeline::decode::chunk::Kind;
use crate::pipeline::resolve::batch::{Batch, Chain, Fault};
use crate::pipeline::resolve::key_state::{ChangeOutcome, Input, KeyState, Refusal};
use crate::runtime::clock::now_ms;
use crate::runtime::lock;
use crate::runtime::retry::Outage;
use crate::view::checkpoint_claims::check_claims;
use crate::view::metadata::floor::Floor;
use crate::view::metadata::snapshot;

pub(crate) struct BatchWriter<'p> {
    pipeline: &'p Pipeline,

    /// The connector that applies folds.
    connector: Mutex<Box<dyn Connector>>,
    reported: Mutex<Reported>,
    schemes: Schemes,
    floors: Mutex<HashMap<Keyspace, Floor>>,
}

impl<'p> BatchWriter<'p> {
    pub(crate) fn new(pipeline: &'p Pipeline) -> Result<Self> {
        let connector = Mutex::new((pipeline.view().projection.connector)()?);
        Ok(Self {
            pipeline,

            connector,
            reported: Mutex::default(),
            schemes: Schemes::default(),
            floors: Mutex::default(),
        })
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
            let is_written = self.write(batch, &keyspaces, &floors).await?;
            let now = self.read_floors(&keyspaces).await?;
            let is_news = |(now, then): (&Floor, &Floor)| {
                now.is_above(then) || now.held_until_ms > then.held_until_ms
            };
            if is_written && !now.iter().zip(&floors).any(is_news) {
                break;
            }
            floors = now;
            for step in &mut batch.steps {
                step.outcome = None;
            }
        }
        let view = self.pipeline.view();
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
        if !matches!(self.pipeline.on_bad, OnBad::Report) {
            lock(&self.reported).clear();
        }
        super::recent_rows::offer(batch);
        self.pipeline.tally.add_batch(batch, began.elapsed());
        Ok(())
    }

    async fn deal_with_bad_records(&self, batch: &mut Batch<'_>) -> Result<()> {
        check_schemas(self.pipeline.view(), batch).await?;
        bad_records::dispose(self.pipeline, batch, &self.reported).await
    }

    /// Records new logs and applies any TRUNCATE, before the rows are written. Returns whether
    /// there was a TRUNCATE.
    async fn prepare(&self, batch: &Batch<'_>) -> Result<bool> {
        let new: Vec<_> = batch.partitions().filter(|partition| partition.needs_noting()).collect();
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
            sweeper.truncate(*truncate).await?;
        }
        Ok(!truncates.is_empty())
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
    ///
    /// It returns `false` if it gives up because `floors` are outdated.
    async fn write(
        &self,
        batch: &mut Batch<'_>,
        keyspaces: &[&Keyspace],
        floors: &[Floor],
    ) -> Result<bool> {
        let mut outage = Outage::default();
        let mut most_reads = usize::MAX;
        loop {
            let mut chains = batch.chains(self.pipeline.writer.is_dry_run());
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
            let merges = chains.iter().filter_map(|chain| Some(&batch.steps[chain.merge?]));
            let merges: Vec<_> =
                merges.map(|step| (step.keyspace(), step.record.key_hash.unwrap_or(0))).collect();
            let (entries, missed) = tokio::join!(
                self.pipeline.view().first_entries(&wanted),
                self.pipeline.view().metadata().missed(merges.into_iter())
            );
            let entries = entries?;
            let mut missed = missed?.into_iter();
            keep_reads(&mut chains, entries.len());
            if chains.len() < all {
                most_reads = 2 * entries.len();
            }
            // A merge onto a value that Redis has just lost would stay wrong permanently.
            if chains.iter().any(|chain| chain.merge.is_some()) {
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
            for chain in &chains {
                let mut missed = Vec::from_iter(chain.merge.and_then(|_| missed.next()).flatten());
                if let Some(hash) = chain.merge.and_then(|merge| batch.steps[merge].record.key_hash)
                {
                    missed.extend(lock(&self.reported).get(&hash).into_iter().flatten());
                }
                let entry = if chain.needs_stored { entries.next() } else { None };
                match entry.unwrap_or(&Ok(None)) {
                    Ok(stored) => {
                        let last = &batch.steps[chain.last];
                        let is_repeat = |entry: &&Entry| entry.version == last.item.version;
                        repeats.extend(stored.as_ref().filter(is_repeat).map(|_| last.key));
                        targets.extend(self.resolve(batch, chain, stored.as_ref(), missed, now_ms))
                    }
                    Err(conflict) => batch.refuse(chain, *conflict),
                }
            }
            let is_done = if batch.faults.is_empty() {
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
            // Another consumer's sweep may have removed the row that a partial change needs. Such a
            // change lies below the new floor, and is not bad.
            if batch.faults.iter().any(|fault| matches!(fault.refusal, Refusal::Baseless(_))) {
                let now = self.read_floors(keyspaces).await?;
                if now.iter().zip(floors).any(|(now, then)| now.is_above(then)) {
                    batch.faults.clear();
                    return Ok(false);
                }
            }
            bad_records::dispose(self.pipeline, batch, &self.reported).await?;
            if is_done && chains.len() == all {
                return Ok(true);
            }
        }
    }

    /// Applies a key's steps to `stored`, and gives each step its outcome or its fault. `stored` is
    /// also `None` if the chain does not need it. Returns `None` if no step changes the key.
    fn resolve<'a: 's, 's>(
        &self,
        batch: &mut Batch<'a>,
        chain: &'s Chain,
        stored: Option<&'s Entry>,
        missed: Vec<ChangeVersion>,
        now_ms: i64,
    ) -> Option<KeyWrite<'s>> {
        let mut state = KeyState {
            missed,
            is_cache: self.pipeline.view().projection.settings.is_cache(),
            ..KeyState::stored(stored)
        };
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
            };
            match state.apply(input, &self.connector) {
                Ok(stale @ ChangeOutcome::Stale(_)) => step.outcome = Some(stale),
                Ok(outcome) => {
                    let has_expired =
                        outcome == ChangeOutcome::Written && step.item.has_expired(now_ms);
                    step.outcome = Some(if has_expired { ChangeOutcome::Deleted } else { outcome });
                    let is_observed = self.pipeline.tally.is_observed();
                    step.merged = state.value.as_deref().filter(|_| is_observed).map(Box::from);
                    winner = Some(index);
                }
                Err(refusal) => {
                    let fault = step.fault(refusal);
                    if !matches!(fault.refusal, Refusal::Missed(_)) {
                        state.missed.push(fault.place());
                    }
                    batch.faults.push(fault);
                }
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

/// Cuts `chains` off where more than `count` of them would need their stored entries.
fn keep_reads(chains: &mut Vec<Chain>, count: usize) {
    let mut reads = chains.iter().enumerate().filter(|(_, chain)| chain.needs_stored);
    if let Some((first_unread, _)) = reads.nth(count) {
        chains.truncate(first_unread);
    }
}
