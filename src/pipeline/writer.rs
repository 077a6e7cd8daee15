//! Applies batches to the store, one after the other, and confirms their offsets.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use foldhash::HashMap;
use futures_util::StreamExt as _;
use futures_util::stream::FuturesOrdered;
use ifnewer_connectors::Connector;
use ifnewer_store::{Condition, Keyspace, Outcome, Store, Version};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tracing::Instrument as _;

use super::batch::{Batch, Reached, Unresolved};
use super::chunk::Kind;
use super::feed::{Parcel, WINDOW_BYTES};
use super::floor::Floor;
use super::{Decoder, Fate, Feed, Incoming, Tally, Verdict, snapshot, sweep};
use crate::lock;
use crate::outage::{Outage, persist};
use crate::projection::Projection;

const IN_FLIGHT: usize = 3;

/// A batch that Redis has confirmed. It keeps its share of the window until its offsets have moved.
struct Receipt {
    reached: Vec<Reached>,
    _parcels: Vec<Parcel>,
}

impl Receipt {
    fn confirm(self) {
        for Reached { partition, next_offset, fault } in self.reached {
            partition.confirm(next_offset);
            if let Some(cause) = fault {
                partition.stop(format_args!(
                    "the record at offset {next_offset} is bad: {cause}. Nothing from there on is \
                     committed. Mend the cause and restart"
                ));
            }
        }
    }
}

fn take_waiting(first: Parcel, parcels: &mut mpsc::UnboundedReceiver<Parcel>) -> Vec<Parcel> {
    let mut weight = first.0.weight();
    let mut taken = vec![first];
    while weight < WINDOW_BYTES / (IN_FLIGHT + 2)
        && let Ok(parcel) = parcels.try_recv()
    {
        weight += parcel.0.weight();
        taken.push(parcel);
    }
    taken
}

pub(crate) struct Writer {
    projection: Arc<Projection>,
    store: Store,
    tally: Arc<Tally>,
    /// For folds.
    connector: Mutex<Box<dyn Connector>>,
    floors: Mutex<HashMap<Keyspace, Floor>>,
}

impl Writer {
    pub(crate) fn new(
        projection: Arc<Projection>,
        store: Store,
        tally: Arc<Tally>,
    ) -> Result<Self> {
        let connector = Mutex::new((projection.connector)()?);
        Ok(Self { projection, store, tally, connector, floors: Mutex::default() })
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

    /// Batches that need no stored value overlap, so that Redis never waits for the next one. The
    /// guard makes their order harmless, and they are confirmed in order.
    async fn run(self, mut parcels: mpsc::UnboundedReceiver<Parcel>) -> Result<()> {
        let mut flying = FuturesOrdered::new();
        let mut depth = IN_FLIGHT;
        loop {
            tokio::select! {
                biased;
                Some(receipt) = flying.next() => Receipt::confirm(receipt?),
                Some(first) = parcels.recv(), if flying.len() < depth => {
                    let taken = take_waiting(first, &mut parcels);
                    depth = if taken.iter().all(|(chunk, _)| chunk.stands_alone()) { IN_FLIGHT } else { 1 };
                    while flying.len() >= depth && let Some(receipt) = flying.next().await {
                        Receipt::confirm(receipt?);
                    }
                    flying.push_back(self.handle(taken));
                }
                else => return Ok(()),
            }
        }
    }

    async fn handle(&self, parcels: Vec<Parcel>) -> Result<Receipt> {
        let mut batch = Batch::admit(parcels.iter().map(|(chunk, _)| chunk));
        self.apply(&mut batch).await?;
        self.report(&batch);
        let reached = batch.reached();
        Ok(Receipt { reached, _parcels: parcels })
    }

    async fn apply(&self, batch: &mut Batch<'_>) -> Result<()> {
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
        let mut floors = match self.known_floors(&keyspaces).filter(|_| !has_truncated) {
            Some(floors) => floors,
            None => self.read_floors(&keyspaces).await?,
        };
        // Another consumer may raise a floor, and sweep, just before these rows arrive.
        loop {
            batch.sink_below(&keyspaces, &floors);
            self.write(batch).await?;
            let now = self.read_floors(&keyspaces).await?;
            if now == floors {
                break;
            }
            floors = now;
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

    fn known_floors(&self, keyspaces: &[&Keyspace]) -> Option<Vec<Floor>> {
        let known = lock(&self.floors);
        keyspaces.iter().map(|&keyspace| known.get(keyspace).copied()).collect()
    }

    async fn read_floors(&self, keyspaces: &[&Keyspace]) -> Result<Vec<Floor>> {
        let floors = Floor::read_all(&self.store, keyspaces).await?;
        lock(&self.floors).extend(keyspaces.iter().copied().cloned().zip(floors.iter().copied()));
        Ok(floors)
    }

    /// Goes on until every step has a fate. A key that was read and has changed since goes again.
    async fn write(&self, batch: &mut Batch<'_>) -> Result<()> {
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
                    Ok((stored, batch.resolve(chain, stored.as_ref(), &self.connector)?))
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
