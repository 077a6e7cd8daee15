//! The partitions that a consumer holds, and how far each has come.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use rdkafka::consumer::{CommitMode, Consumer as _, RebalanceProtocol};
use rdkafka::{Offset, TopicPartitionList};

use super::client::Consumer;
use super::offsets::{COMMIT_TAG, list, list_at};
use super::{Message, Place};
use crate::pipeline::Partition;

/// A partition is read from this far before its start, to see whether a delete event came last.
/// Transaction markers may lie between.
const LOOK_BACK: u64 = 4;

pub(super) struct Held {
    pub partition: Arc<Partition>,
    /// The offset after the last one that was handed on.
    pub next: u64,
    /// The last offset that was sent to be committed.
    sent: Option<u64>,
    is_paused: bool,
}

pub(super) struct Assignment<'c> {
    consumer: &'c Consumer,
    held: Vec<Held>,
    index: BTreeMap<Place, usize>,
    /// Records come in runs, so the last one's partition is tried first.
    last: usize,
}

fn place(partition: &Partition) -> Place {
    (partition.topic.name.clone(), partition.number)
}

impl<'c> Assignment<'c> {
    pub(super) fn new(consumer: &'c Consumer) -> Self {
        Self { consumer, held: Vec::new(), index: BTreeMap::new(), last: 0 }
    }

    pub(super) fn partitions(&self) -> impl Iterator<Item = &Partition> {
        self.held.iter().map(|held| &*held.partition)
    }

    pub(super) fn get(&mut self, place: &Place) -> Option<&mut Held> {
        self.held.get_mut(*self.index.get(place)?)
    }

    pub(super) fn of(&mut self, message: &Message<'_>) -> Option<&mut Held> {
        let is_it = |held: &Held| {
            held.partition.number == message.partition()
                && held.partition.topic.name == message.topic()
        };
        if !self.held.get(self.last).is_some_and(is_it) {
            self.last = *self.index.get(&(message.topic().to_owned(), message.partition()))?;
        }
        self.held.get_mut(self.last)
    }

    fn is_cooperative(&self) -> bool {
        !matches!(self.consumer.rebalance_protocol(), RebalanceProtocol::Eager)
    }

    /// Takes each partition, with the earliest offset that it still has.
    pub(super) fn add(&mut self, partitions: Vec<(Arc<Partition>, u64)>) -> Result<()> {
        let mut offsets = Vec::new();
        for (partition, earliest) in partitions {
            let from = partition.start.saturating_sub(LOOK_BACK).max(earliest);
            offsets.push((place(&partition), Offset::Offset(from.cast_signed())));
            self.index.insert(place(&partition), self.held.len());
            self.held.push(Held { next: partition.start, partition, sent: None, is_paused: false });
        }
        let offsets = list(offsets.iter().map(|(place, offset)| (place, *offset)))?;
        if self.is_cooperative() {
            self.consumer.incremental_assign(&offsets)?;
        } else {
            self.consumer.assign(&offsets)?;
        }
        Ok(())
    }

    pub(super) fn remove(&mut self, places: &[Place]) -> Result<()> {
        let offsets = list_at(places, Offset::Invalid)?;
        // A pause would outlast the assignment.
        self.consumer.resume(&offsets)?;
        for place in places {
            self.get(place).inspect(|held| held.partition.revoke());
        }
        self.held.retain(|held| !places.contains(&place(&held.partition)));
        self.index =
            self.held.iter().enumerate().map(|(at, held)| (place(&held.partition), at)).collect();
        if self.is_cooperative() {
            self.consumer.incremental_unassign(&offsets)?;
        } else {
            self.consumer.unassign()?;
        }
        Ok(())
    }

    /// Pauses the stopped partitions, and with `all` the others too. Resumes the rest.
    pub(super) fn pause(&mut self, all: bool) -> Result<()> {
        let (mut pausing, mut resuming) = (Vec::new(), Vec::new());
        for held in &mut self.held {
            if held.is_paused != (all || held.partition.is_stopped()) {
                held.is_paused = !held.is_paused;
                (if held.is_paused { &mut pausing } else { &mut resuming })
                    .push(place(&held.partition));
            }
        }
        if !pausing.is_empty() {
            self.consumer.pause(&list_at(&pausing, Offset::Invalid)?)?;
        }
        if !resuming.is_empty() {
            self.consumer.resume(&list_at(&resuming, Offset::Invalid)?)?;
        }
        Ok(())
    }

    /// Commits what Redis has confirmed. A commit that waits repeats those that may be under way.
    pub(super) fn commit(&mut self, mode: CommitMode) -> Result<()> {
        let mut offsets = TopicPartitionList::new();
        for held in &mut self.held {
            let (partition, confirmed) = (&held.partition, held.partition.confirmed());
            // A partition that was refused from the start must be refused the next time too.
            let is_refused = partition.is_stopped() && confirmed == partition.start;
            if !is_refused && (held.sent != Some(confirmed) || matches!(mode, CommitMode::Sync)) {
                let mut entry = offsets.add_partition(&partition.topic.name, partition.number);
                entry.set_offset(Offset::Offset(confirmed.cast_signed()))?;
                entry.set_metadata(format!("{COMMIT_TAG}{}", partition.topic.id));
                held.sent = Some(confirmed);
            }
        }
        if offsets.count() > 0 {
            self.consumer.commit(&offsets, mode)?;
        }
        Ok(())
    }

    /// Has the next commit cover every partition.
    pub(super) fn forget_commits(&mut self) {
        self.held.iter_mut().for_each(|held| held.sent = None);
    }
}
