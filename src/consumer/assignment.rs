//! The partitions that a consumer holds, and how far each has come.

use std::sync::Arc;

use anyhow::Result;
use tokio::time::Instant;

use super::turns::Turn;
use crate::group::commit::Commit;
use crate::group::offsets::LOST_BY_KAFKA;
use crate::kafka::api::CommitMode;
use crate::kafka::api::{Consumer, Message, Offsets, TopicPartition};
use crate::kafka::look_back;
use crate::kafka::partition_map::PartitionMap;
use crate::view::partition::{Partition, Pass};
use crate::view::partition_state::{PartitionEvent, PartitionState};

pub(crate) struct AssignedPartition {
    pub partition: Arc<Partition>,
    /// The next offset to be fetched.
    pub next: u64,
    /// The partition's earliest offset when it was assigned. `known_end` is its end offset at that
    /// time.
    pub earliest: u64,
    pub known_end: u64,
    /// The partition is being fetched, and no record has come since the end was last reached.
    pub is_at_end: bool,
    pub turn: Turn,
    /// The commit that was last sent to Kafka.
    sent: Option<Commit>,
    /// When the last commit was made, and its offset.
    last_commit: (Instant, u64),

    /// The partition is paused for the last round of a backfill.
    pub awaits_backfill: bool,
    /// No key waits for another partition because of a record before this offset.
    pub unblocked_until: u64,
    /// The reading began at this record of a waiting key, to try it again.
    pub retried_from: Option<u64>,
    /// The offset and the timestamp of the last record that an earlier reading has written.
    last_record: Option<(u64, i64)>,
    is_paused: bool,
}

impl AssignedPartition {
    pub(crate) fn new(partition: Arc<Partition>, earliest: u64, known_end: u64) -> Self {
        let next = look_back(partition.start, earliest);
        let last_record = partition.recovery().last_record;
        Self {
            last_commit: (Instant::now(), partition.start),
            partition,
            next,
            earliest,
            known_end,
            is_at_end: false,
            turn: Turn::default(),
            sent: None,

            awaits_backfill: false,
            unblocked_until: 0,
            retried_from: None,
            last_record,
            is_paused: false,
        }
    }

    /// Stops the partition if `message` has the offset of another record, which was written before.
    pub(crate) fn check_offset_is_not_reused(&self, message: &dyn Message) {
        if let Some((offset, timestamp_ms)) = self.last_record
            && offset == message.offset()
            && timestamp_ms != message.record(&self.partition).timestamp_ms
        {
            self.partition.stop(format_args!(
                "offset {offset} holds another record than before, so {LOST_BY_KAFKA}"
            ));
        }
    }

    /// Whether Redis has confirmed every record that the partition is known to hold.
    pub(crate) fn is_idle(&self) -> bool {
        self.is_at_end && self.partition.confirmed() >= self.next && self.partition.is_active()
    }

    pub(crate) fn is_reading(&self) -> bool {
        self.partition.is_active()
    }

    /// Whether its pass of deletes has covered the records that were written before.
    fn has_passed_deletes(&self) -> bool {
        let until = self.partition.recovery().rebuild_until.unwrap_or(u64::MAX);
        self.partition.is_active() && self.partition.confirmed() >= until.min(self.known_end)
    }

    fn position(&self) -> (TopicPartition, u64) {
        (self.partition.topic_partition(), self.next)
    }
}

pub(crate) struct Assignment<'c> {
    consumer: &'c dyn Consumer,
    assigned: PartitionMap<AssignedPartition>,
}

impl<'c> Assignment<'c> {
    pub(crate) fn new(consumer: &'c dyn Consumer) -> Self {
        Self { consumer, assigned: PartitionMap::new() }
    }

    pub(crate) fn all(&self) -> &[AssignedPartition] {
        self.assigned.values()
    }

    pub(crate) fn all_mut(&mut self) -> &mut [AssignedPartition] {
        self.assigned.values_mut()
    }

    pub(crate) fn get(&mut self, key: &TopicPartition) -> Option<&mut AssignedPartition> {
        self.assigned.get(key)
    }

    /// Returns `None` also for a partition that is still opening.
    pub(crate) fn get_open(&mut self, key: &TopicPartition) -> Option<&mut AssignedPartition> {
        self.get(key).filter(|assigned| !assigned.partition.is_opening())
    }

    /// Returns the open partition that `message` belongs to.
    pub(crate) fn of(&mut self, message: &dyn Message) -> Option<&mut AssignedPartition> {
        self.assigned.of(message).filter(|assigned| !assigned.partition.is_opening())
    }

    pub(crate) fn add(&mut self, more: Vec<AssignedPartition>) -> Result<()> {
        let offsets = more.iter().map(AssignedPartition::position).collect();
        for assigned in more {
            self.assigned.add(assigned.partition.topic_partition(), assigned);
        }
        self.consumer.assign(&offsets)
    }

    /// Ends the readings of these partitions, which stay assigned.
    pub(crate) fn revoke(&mut self, partitions: &[TopicPartition]) {
        for key in partitions {
            if let Some(assigned) = self.get(key) {
                assigned.partition.apply(PartitionEvent::Revoke);
            }
        }
    }

    pub(crate) fn remove(&mut self, partitions: &[TopicPartition]) -> Result<()> {
        self.revoke(partitions);
        self.assigned.remove(partitions);
        self.consumer.unassign(partitions)
    }

    /// Pauses the partitions for which `waits` is true, and resumes the rest.
    pub(crate) fn steer(&mut self, waits: impl Fn(&AssignedPartition) -> bool) -> Result<()> {
        let mut pausing = Vec::new();
        let mut resuming = Offsets::new();
        for assigned in self.assigned.values_mut() {
            let is_paused = waits(assigned);
            if is_paused && !assigned.is_paused {
                assigned.is_at_end = false;
                pausing.push(assigned.partition.topic_partition());
            } else if assigned.is_paused && !is_paused {
                resuming.extend([assigned.position()]);
            }
            assigned.is_paused = is_paused;
        }
        if !pausing.is_empty() {
            self.consumer.pause(&pausing)?;
        }
        if !resuming.is_empty() {
            self.consumer.resume(&resuming)?;
        }
        Ok(())
    }

    /// Replaces a partition's reading with a new one. The next [`Self::steer`] starts it.
    pub(crate) fn replace(&mut self, new: AssignedPartition) -> Result<()> {
        let consumer = self.consumer;
        if let Some(assigned) = self.get(&new.partition.topic_partition()) {
            consumer.pause(&[assigned.partition.topic_partition()])?;
            assigned.partition.apply(PartitionEvent::Revoke);
            *assigned = AssignedPartition { is_paused: true, ..new };
        }
        Ok(())
    }

    /// Starts a new reading of each partition whose pass of deletes is over, or that may resume
    /// after a stop.
    pub(crate) fn restart_those_due(&mut self) -> Result<()> {
        let due = self.all().iter().filter_map(|assigned| {
            let old = &assigned.partition;
            let start = match old.pass {
                Pass::Deletes { .. } if assigned.has_passed_deletes() => old.start,
                _ if old.state() == PartitionState::Resumable => old.confirmed(),
                _ => return None,
            };
            Some(AssignedPartition::new(
                old.again_from(start),
                assigned.earliest,
                assigned.known_end,
            ))
        });
        let due: Vec<_> = due.collect();
        for assigned in due {
            self.replace(assigned)?;
        }
        Ok(())
    }

    /// Commits each partition's last saved checkpoint. A synchronous commit also repeats the
    /// commits that may still be in flight.
    pub(crate) fn commit(&mut self, mode: CommitMode) -> Result<()> {
        let mut offsets = Vec::new();
        for AssignedPartition { partition, sent, last_commit, .. } in self.assigned.values_mut() {
            // A partition that was refused from the start has no checkpoint, and is refused again
            // next time.
            let Some(checkpoint) = partition.checkpoint() else { continue };
            let (then, earlier) =
                std::mem::replace(last_commit, (Instant::now(), checkpoint.offset));
            let records = checkpoint.offset.saturating_sub(earlier);
            let per_minute =
                records.saturating_mul(60_000) / then.elapsed().as_millis().max(1) as u64;
            let commit = Commit::of(partition, checkpoint, per_minute);
            if sent.as_ref() != Some(&commit) || mode == CommitMode::Sync {
                offsets.push((partition.topic_partition(), commit.encode()?));
                *sent = Some(commit);
            }
        }
        if !offsets.is_empty() {
            self.consumer.commit(&offsets, mode)?;
        }
        Ok(())
    }

    /// Makes the next commit cover every partition.
    pub(crate) fn forget_commits(&mut self) {
        for assigned in self.all_mut() {
            assigned.sent = None;
        }
    }
}
