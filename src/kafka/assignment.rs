//! The partitions that a consumer holds, and how far each has come.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use rdkafka::consumer::{CommitMode, Consumer as _, RebalanceProtocol};
use rdkafka::{Offset, TopicPartitionList};

use super::client::{Consumer, REQUEST_TIMEOUT};
use super::offsets::{Commit, list, list_at, place};
use super::start::{Span, look_back};
use super::turns::Turn;
use super::{Message, Place};
use crate::pipeline::{Partition, Pass};

pub(super) struct Held {
    pub partition: Arc<Partition>,
    /// The next offset to be fetched.
    pub next: u64,
    /// The partition's first offset and its end, when it was assigned.
    earliest: u64,
    pub known_end: u64,
    /// The offset at which the end was last reached, or else the start.
    pub behind_since: u64,
    /// It is being fetched, and no record has come since the end was last reached.
    pub is_at_end: bool,
    pub turn: Turn,
    /// What was last sent to be committed.
    sent: Option<Commit>,
    /// Redis has yet to say where it begins.
    pub is_waiting: bool,
    /// It is paused for the last round of a backfill.
    pub awaits_backfill: bool,
    is_paused: bool,
}

impl Held {
    pub(super) fn new(partition: Arc<Partition>, earliest: u64, known_end: u64) -> Self {
        let next = look_back(partition.start, earliest);
        Self {
            behind_since: partition.start,
            partition,
            next,
            earliest,
            known_end,
            is_at_end: false,
            turn: Turn::default(),
            sent: None,
            is_waiting: false,
            awaits_backfill: false,
            is_paused: false,
        }
    }

    pub(super) fn waiting(partition: Arc<Partition>, span: &Span) -> Self {
        Self { is_waiting: true, ..Self::new(partition, span.earliest, span.end) }
    }

    /// Redis has all that the partition is known to hold.
    pub(super) fn is_idle(&self) -> bool {
        self.is_at_end && self.partition.confirmed() >= self.next && self.partition.is_active()
    }

    pub(super) fn is_reading(&self) -> bool {
        !self.is_waiting && self.partition.is_active()
    }

    /// Whether its pass of deletes has covered the records that were written before.
    fn has_passed_deletes(&self) -> bool {
        let until = self.partition.memo().rebuild_until.unwrap_or(u64::MAX);
        self.partition.is_active() && self.partition.confirmed() >= until.min(self.known_end)
    }

    fn position(&self) -> (Place, Offset) {
        (place(&self.partition), Offset::Offset(self.next.cast_signed()))
    }
}

pub(super) struct Assignment<'c> {
    consumer: &'c Consumer,
    held: Vec<Held>,
    index: BTreeMap<Place, usize>,
    /// Records come in runs, so the last one's partition is tried first.
    last: usize,
}

impl<'c> Assignment<'c> {
    pub(super) fn new(consumer: &'c Consumer) -> Self {
        Self { consumer, held: Vec::new(), index: BTreeMap::new(), last: 0 }
    }

    pub(super) fn all(&self) -> &[Held] {
        &self.held
    }

    pub(super) fn all_mut(&mut self) -> &mut [Held] {
        &mut self.held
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
        self.held.get_mut(self.last).filter(|held| !held.is_waiting)
    }

    fn is_cooperative(&self) -> bool {
        !matches!(self.consumer.rebalance_protocol(), RebalanceProtocol::Eager)
    }

    pub(super) fn add(&mut self, more: Vec<Held>) -> Result<()> {
        let offsets = list(more.iter().map(Held::position))?;
        for held in more {
            self.index.insert(place(&held.partition), self.held.len());
            self.held.push(held);
        }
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

    /// Pauses those that `waits`, and resumes the rest.
    pub(super) fn steer(&mut self, waits: impl Fn(&Held) -> bool) -> Result<()> {
        let (mut pausing, mut moving) = (Vec::new(), Vec::new());
        for held in &mut self.held {
            let is_paused = waits(held);
            if is_paused && !held.is_paused {
                held.is_at_end = false;
                pausing.push(place(&held.partition));
            } else if held.is_paused && !is_paused {
                moving.push(held.position());
            }
            held.is_paused = is_paused;
        }
        if !pausing.is_empty() {
            self.consumer.pause(&list_at(&pausing, Offset::Invalid)?)?;
        }
        if !moving.is_empty() {
            // After a seek, librdkafka would resume from the last record that it gave out before.
            let offsets = list(moving)?;
            self.consumer.resume(&offsets)?;
            self.consumer.seek_partitions(offsets, REQUEST_TIMEOUT)?;
        }
        Ok(())
    }

    /// Puts a new reading in the place of its partition's. The next [`Self::steer`] starts it.
    pub(super) fn replace(&mut self, new: Held) -> Result<()> {
        let consumer = self.consumer;
        if let Some(held) = self.get(&place(&new.partition)) {
            consumer.pause(&list([held.position()])?)?;
            held.partition.revoke();
            *held = Held { is_paused: true, ..new };
        }
        Ok(())
    }

    /// Reads anew each partition whose pass of deletes is over, or that may go on after a stop.
    pub(super) fn restart_those_due(&mut self) -> Result<()> {
        let due = self.held.iter().filter_map(|held| {
            let old = &held.partition;
            let start = match old.pass {
                Pass::Deletes { .. } if held.has_passed_deletes() => old.start,
                _ if old.may_resume() => old.confirmed(),
                _ => return None,
            };
            Some(Held::new(old.again_from(start), held.earliest, held.known_end))
        });
        due.collect::<Vec<_>>().into_iter().try_for_each(|held| self.replace(held))
    }

    /// Commits what Redis has vouched for. A commit that waits repeats those that may be under way.
    pub(super) fn commit(&mut self, mode: CommitMode) -> Result<()> {
        let mut offsets = TopicPartitionList::new();
        for Held { partition, sent, .. } in &mut self.held {
            // A partition that was refused from the start has none, and is refused again next time.
            let commit = partition.certified().map(|certified| Commit::of(partition, certified));
            if let Some(commit) = commit
                && (sent.as_ref() != Some(&commit) || matches!(mode, CommitMode::Sync))
            {
                commit.add_to(&mut offsets, &place(partition))?;
                *sent = Some(commit);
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
