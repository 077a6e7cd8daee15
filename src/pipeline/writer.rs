//! Applies one batch to the store.

use std::sync::Mutex;
use std::time::Instant;

use anyhow::Result;
use foldhash::HashMap;
use ifnewer_connectors::{Connector, DecodeError};
use ifnewer_store::{ChangeVersion, Condition, Entry, Keyspace};

use super::bad::Reported;
use super::batch::{Batch, Chain};
use super::certify::check_claims;
use super::schemes::Schemes;
use super::send::{Target, send};
use super::{Fate, Floor, Input, KeyState, Kind, Notes, OnBad, Refusal, Sweeper, bad, snapshot};
use crate::job::Job;
use crate::lifetime::now_ms;
use crate::lock;
use crate::outage::Outage;

pub(super) struct Writer<'j> {
    job: &'j Job,
    notes: Notes,
    /// For folds.
    connector: Mutex<Box<dyn Connector>>,
    reported: Mutex<Reported>,
    schemes: Schemes,
    floors: Mutex<HashMap<Keyspace, Floor>>,
}

impl<'j> Writer<'j> {
    pub(super) fn new(job: &'j Job) -> Result<Self> {
        let connector = Mutex::new((job.projection.connector)()?);
        Ok(Self {
            job,
            notes: job.notes(),
            connector,
            reported: Mutex::default(),
            schemes: Schemes::default(),
            floors: Mutex::default(),
        })
    }

    pub(super) async fn apply(&self, batch: &mut Batch<'_>) -> Result<()> {
        let began = Instant::now();
        bad::dispose(self.job, batch, &self.reported).await?;
        let keyspaces = batch.keyspaces();
        let has_truncated = !self.job.is_dry_run && self.prepare(batch).await?;
        let mut floors = match self.known_floors(&keyspaces).filter(|_| !has_truncated) {
            Some(floors) => floors,
            None => self.read_floors(&keyspaces).await?,
        };
        // Another consumer may raise a floor and sweep, or a replay begin, just before this arrives.
        loop {
            batch.sink_below(&keyspaces, &floors);
            self.write(batch).await?;
            let now = self.read_floors(&keyspaces).await?;
            let is_news = |(now, then): (&Floor, &Floor)| {
                now.is_above(then) || now.held_until_ms > then.held_until_ms
            };
            if !now.iter().zip(&floors).any(is_news) {
                break;
            }
            floors = now;
            batch.steps.iter_mut().for_each(|step| step.fate = None);
        }
        for step in batch.steps.iter().filter(|_| !self.job.is_dry_run) {
            // One topic's snapshot says nothing about the rows of another.
            if let Kind::Snapshot(edge) = step.item.kind
                && !self.job.projection.merges_topics()
                && !step.partition.is_filling()
                && step.keyspace() == step.partition.topic.newest()
            {
                let target = self.job.projection.target_of(&step.partition.topic.name);
                snapshot::note(&self.notes, step.keyspace(), edge, &step.item.origin, &target)
                    .await?;
            }
        }
        if !self.job.is_dry_run {
            self.schemes.note(&self.job.store, batch, &keyspaces).await?;
        }
        if !matches!(self.job.on_bad, OnBad::Report) {
            lock(&self.reported).clear();
        }
        self.job.tally.add_batch(batch, began.elapsed());
        Ok(())
    }

    /// Does what comes before the rows, and says whether that included a TRUNCATE.
    async fn prepare(&self, batch: &Batch<'_>) -> Result<bool> {
        let new: Vec<_> = batch.partitions().filter(|partition| partition.needs_noting()).collect();
        self.notes.add_logs(new.into_iter()).await?;
        let truncates = batch.steps.iter().filter_map(|step| match step.item.kind {
            Kind::Truncate { sent_us } => Some((step, sent_us)),
            _ => None,
        });
        let mut truncates: Vec<_> = truncates.collect();
        truncates.sort_by_key(|(step, _)| step.stage(false));
        for (step, sent_us) in &truncates {
            let sweeper = Sweeper::new(self.job, step.keyspace(), step.partition.tombstone_ttl());
            sweeper.truncate(step.item.origin, *sent_us).await?;
        }
        Ok(!truncates.is_empty())
    }

    fn known_floors(&self, keyspaces: &[&Keyspace]) -> Option<Vec<Floor>> {
        let known = lock(&self.floors);
        keyspaces.iter().map(|&keyspace| known.get(keyspace).copied()).collect()
    }

    async fn read_floors(&self, keyspaces: &[&Keyspace]) -> Result<Vec<Floor>> {
        let floors = Floor::read_all(&self.notes, keyspaces).await?;
        lock(&self.floors).extend(keyspaces.iter().copied().cloned().zip(floors.iter().copied()));
        Ok(floors)
    }

    /// Goes on until every step has a fate. A key that was read and has changed since goes again.
    async fn write(&self, batch: &mut Batch<'_>) -> Result<()> {
        let mut outage = Outage::default();
        loop {
            let chains = batch.chains(self.job.is_dry_run);
            let wanted: Vec<_> = chains
                .iter()
                .filter(|chain| chain.needs_stored)
                .map(|chain| batch.steps[chain.first].key)
                .collect();
            let merges = chains.iter().filter_map(|chain| Some(&batch.steps[chain.merge?]));
            let merges: Vec<_> =
                merges.map(|step| (step.keyspace(), step.record.key_hash.unwrap_or(0))).collect();
            let (entries, missed) =
                tokio::join!(self.job.entries(&wanted), self.notes.missed(merges.into_iter()));
            let (entries, mut missed) = (entries?, missed?.into_iter());
            // A merge onto a value that Redis has just forgotten would be wrong for good.
            if chains.iter().any(|chain| chain.merge.is_some()) {
                check_claims(batch.partitions()).await?;
                if batch.drop_abandoned() {
                    continue;
                }
            }

            let (mut entries, mut targets, now_ms) =
                (entries.iter(), Vec::with_capacity(chains.len()), now_ms());
            // Another writer has stored these versions, and its message may be missing.
            let mut repeats = Vec::new();
            for chain in &chains {
                let mut missed = Vec::from_iter(chain.merge.and_then(|_| missed.next()).flatten());
                if let Some(hash) = chain.merge.and_then(|merge| batch.steps[merge].record.key_hash)
                {
                    missed.extend(lock(&self.reported).get(&hash).into_iter().flatten());
                }
                match chain.needs_stored.then(|| entries.next()).flatten().unwrap_or(&Ok(None)) {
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
                send(self.job, batch, targets, &repeats, now_ms).await?
            } else {
                chains.iter().for_each(|chain| batch.settle(chain, None));
                false
            };
            if let Some(away) =
                batch.faults.iter().find(|fault| matches!(fault.refusal, Refusal::Unavailable(_)))
            {
                let away = DecodeError::Unavailable(away.refusal.to_string());
                tokio::time::sleep(outage.failed(&away)).await;
                batch.faults.clear();
            }
            bad::dispose(self.job, batch, &self.reported).await?;
            if is_done {
                return Ok(());
            }
        }
    }

    /// Runs a key's steps over `stored`, which is `None` also where the chain does not need it, and
    /// gives each its fate or its fault. There is no target if none applies.
    fn resolve<'a: 's, 's>(
        &self,
        batch: &mut Batch<'a>,
        chain: &'s Chain,
        stored: Option<&'s Entry>,
        missed: Vec<ChangeVersion>,
        now_ms: i64,
    ) -> Option<Target<'s>> {
        let mut state = KeyState {
            missed,
            is_cache: self.job.projection.settings.is_cache(),
            ..KeyState::stored(stored)
        };
        let (mut winner, mut at) = (None, Some(chain.first));
        while let Some(index) = at {
            let step = &mut batch.steps[index];
            at = step.next;
            let input = Input {
                item: step.item,
                value: step.value.into(),
                partition: step.partition,
                is_below_floor: step.is_below_floor,
                renews: step.renews(),
                rewrites: step.rewrites(&state, now_ms),
            };
            match state.apply(input, &self.connector) {
                Ok(stale @ Fate::Stale(_)) => step.fate = Some(stale),
                Ok(fate) => {
                    step.fate = Some(if fate == Fate::Written && step.item.has_expired(now_ms) {
                        Fate::Deleted
                    } else {
                        fate
                    });
                    step.merged = state
                        .value
                        .as_deref()
                        .filter(|_| self.job.tally.is_witnessed())
                        .map(Box::from);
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
        winner.map(|step| Target {
            chain,
            step,
            value: state.value,
            evicts: state.is_evicted,
            condition,
        })
    }
}
