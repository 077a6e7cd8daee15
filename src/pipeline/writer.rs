//! Applies batches to the store, one after the other, and confirms their offsets.

use std::sync::Arc;

use anyhow::Result;
use foldhash::HashMap;
use ifnewer_connectors::Connector;
use ifnewer_store::{Condition, Keyspace, Outcome, Store, Version};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tracing::Instrument as _;

use super::batch::{Batch, Unresolved};
use super::chunk::Kind;
use super::feed::{Parcel, WINDOW_BYTES};
use super::floor::Floor;
use super::{Decoder, Fate, Feed, Incoming, Tally, Verdict, snapshot, sweep};
use crate::outage::{Outage, persist};
use crate::projection::Projection;

pub(crate) struct Writer {
    projection: Arc<Projection>,
    store: Store,
    tally: Arc<Tally>,
    /// For folds.
    connector: Box<dyn Connector>,
    floors: HashMap<Keyspace, Floor>,
}

impl Writer {
    pub(crate) fn new(
        projection: Arc<Projection>,
        store: Store,
        tally: Arc<Tally>,
    ) -> Result<Self> {
        let connector = (projection.connector)()?;
        Ok(Self { projection, store, tally, connector, floors: HashMap::default() })
    }

    /// Starts the writer. It ends when the feed is dropped and all is written, or when Redis
    /// refuses it.
    pub(crate) fn spawn<M: Incoming>(
        self,
        decoder: Decoder,
        runtime: &Handle,
    ) -> (Feed<M>, JoinHandle<Result<()>>) {
        let (sender, parcels) = mpsc::unbounded_channel();
        (
            Feed::new(decoder, sender, runtime.clone()),
            runtime.spawn(self.run(parcels).in_current_span()),
        )
    }

    async fn run(mut self, mut parcels: mpsc::UnboundedReceiver<Parcel>) -> Result<()> {
        while let Some(first) = parcels.recv().await {
            let mut weight = first.0.weight();
            let mut taken = vec![first];
            while weight < WINDOW_BYTES / 2
                && let Ok(parcel) = parcels.try_recv()
            {
                weight += parcel.0.weight();
                taken.push(parcel);
            }
            let mut batch = Batch::admit(taken.iter().map(|(chunk, _)| chunk));
            // A partition that is revoked from here on has been written all the same.
            let runs = taken.iter().flat_map(|(chunk, _)| &chunk.runs);
            let runs: Vec<_> = runs.filter(|run| run.partition.is_active()).collect();
            self.apply(&mut batch).await?;
            self.report(&batch);
            for run in runs {
                let fault = batch.fault_of(&run.partition);
                run.partition.confirm(fault.map_or(run.next_offset, |fault| fault.offset));
            }
            for fault in &batch.faults {
                fault.partition.stop(format_args!(
                    "the record at offset {} is bad: {}. Nothing from there on is committed. Mend \
                     the cause and restart",
                    fault.offset, fault.cause
                ));
            }
        }
        Ok(())
    }

    async fn apply(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        let mut keyspaces: Vec<&Keyspace> = Vec::new();
        let mut has_truncated = false;
        for step in &batch.steps {
            if !keyspaces.iter().rev().any(|known| std::ptr::eq(*known, step.keyspace())) {
                keyspaces.push(step.keyspace());
            }
            if let Kind::Truncate { sent_us } = step.kind {
                let ttl = step.partition.topic.tombstone_ttl();
                sweep::truncate(&self.store, step.keyspace(), step.item.origin, sent_us, ttl)
                    .await?;
                has_truncated = true;
            }
        }
        if has_truncated || keyspaces.iter().any(|keyspace| !self.floors.contains_key(keyspace)) {
            self.reread_floors(&keyspaces).await?;
        }
        // Another consumer may raise a floor, and sweep, just before these rows arrive.
        loop {
            self.sink_below_floors(batch, &keyspaces);
            self.write(batch).await?;
            if !self.reread_floors(&keyspaces).await? {
                break;
            }
            batch.steps.iter_mut().for_each(|step| step.fate = None);
        }
        for step in &batch.steps {
            if let (Kind::Snapshot(edge), 0) = (step.kind, step.item.keyspace) {
                let target = self.projection.target_of(&step.partition.topic.name);
                snapshot::note(&self.store, step.keyspace(), edge, &step.item.origin, &target)
                    .await?;
            }
        }
        Ok(())
    }

    /// Says whether any has changed.
    async fn reread_floors(&mut self, keyspaces: &[&Keyspace]) -> Result<bool> {
        let mut has_changed = false;
        for (&keyspace, floor) in
            keyspaces.iter().zip(Floor::read_all(&self.store, keyspaces).await?)
        {
            if self.floors.get(keyspace) != Some(&floor) {
                self.floors.insert(keyspace.clone(), floor);
                has_changed = true;
            }
        }
        Ok(has_changed)
    }

    fn sink_below_floors(&self, batch: &mut Batch<'_>, keyspaces: &[&Keyspace]) {
        if keyspaces.iter().all(|keyspace| self.floors[*keyspace] == Floor::default()) {
            return;
        }
        for step in &mut batch.steps {
            if matches!(step.kind, Kind::Put | Kind::Merge(_))
                && self.floors[step.keyspace()].covers(&step.item.origin)
            {
                step.kind = Kind::Delete;
            }
        }
    }

    /// Goes on until every step has a fate. A key that was read and has changed since goes again.
    async fn write(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        let mut outage = Outage::default();
        loop {
            let chains = batch.chains();
            let wanted = chains.iter().filter(|chain| chain.needs_stored);
            let wanted: Vec<_> = wanted.map(|chain| batch.steps[chain.first].key).collect();
            let entries = persist(None, || self.store.entries(&wanted)).await?;

            let (mut entries, mut targets, mut unresolved) =
                (entries.iter(), Vec::new(), Vec::new());
            for chain in &chains {
                let stored =
                    chain.needs_stored.then(|| entries.next()).flatten().unwrap_or(&Ok(None));
                let stored = stored
                    .as_ref()
                    .map_err(|&conflict| batch.steps[chain.first].conflict(conflict).into());
                match stored.and_then(|stored| {
                    Ok((stored, batch.resolve(chain, stored.as_ref(), &mut *self.connector)?))
                }) {
                    Ok((stored, target)) => {
                        targets.extend(target.map(|target| (chain, stored, target)))
                    }
                    Err(why) => unresolved.push(why),
                }
            }
            if !unresolved.is_empty() {
                chains.iter().for_each(|chain| batch.settle(chain, None));
                for why in unresolved {
                    match why {
                        Unresolved::Bad(fault) => batch.cut(fault),
                        Unresolved::Unavailable(what) => {
                            tokio::time::sleep(outage.failed(&what)).await
                        }
                    }
                }
                continue;
            }

            let writes = targets.iter().map(|(chain, stored, target)| {
                let read = Condition::Unchanged(stored.as_ref().map(|entry| &entry.version));
                batch.steps[target.step].write(
                    target.value.as_deref(),
                    if chain.needs_stored { read } else { Condition::Newer },
                )
            });
            let writes: Vec<_> = writes.collect();
            let outcomes = persist(None, || self.store.write(&writes)).await?;

            let (mut faults, mut is_done) = (Vec::new(), true);
            for ((chain, ..), outcome) in targets.iter().zip(outcomes) {
                match outcome {
                    Ok(Outcome::Written) => {}
                    Ok(Outcome::Stale(current)) if !chain.needs_stored => {
                        batch.settle(chain, Some(Fate::Stale(current)))
                    }
                    Ok(_) => {
                        batch.settle(chain, None);
                        is_done = false;
                    }
                    Err(conflict) => faults.push(batch.steps[chain.first].conflict(conflict)),
                }
            }
            faults.into_iter().for_each(|fault| batch.cut(fault));
            if is_done {
                return Ok(());
            }
        }
    }

    fn report(&self, batch: &Batch<'_>) {
        let mut summary = batch.summary;
        summary.bad = batch.faults.len() as u64;
        let mut ties = Vec::new();
        for step in &batch.steps {
            let Some(fate) = step.fate else { continue };
            match fate {
                Fate::Written => summary.written += 1,
                Fate::Deleted => summary.deleted += 1,
                Fate::Stale(_) => summary.stale += 1,
            }
            if matches!(fate, Fate::Stale(Version::Change(stored)) if step.item.origin.ties_with(&stored))
            {
                ties.push(step);
            }
            if let Some(witness) = &self.tally.witness {
                let (key, value) = (step.key.to_owned(), step.value.to_owned());
                let _ = witness.send(Verdict { key, value, origin: step.item.origin, fate });
            }
        }
        if let Some(first) = ties.first() {
            tracing::warn!(
                "{} changes tie with a stored one from another partition or topic, and were \
                 refused; the first is at {} offset {}. Unless they are copies, snapshot their rows again",
                ties.len(),
                first.partition,
                first.item.origin.offset()
            );
        }
        self.tally.add(summary);
    }
}
