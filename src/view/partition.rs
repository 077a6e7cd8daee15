//! What a source and the writer share about a partition.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use crossbeam_utils::atomic::AtomicCell;
use ifnewer_store::Log;
use ifnewer_store::consumer::{Checkpoint, Claim};

use super::metadata::loss::LostRecords;
use super::partition_state::{PartitionEvent, PartitionState};
use super::recent_rows::RecentRows;
use super::recovery::{Backfill, RecoveryState, UnreadGap};
use super::topic::Topic;
use crate::runtime::clock::age;
use crate::runtime::lock;

/// A partition that is further behind than this is catching up.
pub(crate) const LIVE_WITHIN: Duration = Duration::from_secs(10);

/// What a reading of a partition is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pass {
    Whole,
    /// This pass only writes and renews tombstones. It runs before old records are read again.
    /// Their tombstones may have expired, and without this pass a deleted row would reappear for a
    /// while.
    Deletes {
        /// The shortest time to live of these tombstones.
        lease: Duration,
        /// From this offset on, rows are left for the consumers to delete.
        unconsumed: u64,
    },
    /// This pass writes the whole rows and deletes of new records, while another reading of the
    /// partition is busy with old ones. That reading comes to all of these records later.
    Ahead {
        /// The shortest time to live of its tombstones.
        lease: Duration,
    },
}

impl Pass {
    /// Whether the record at `offset` is one that the consumers have yet to commit.
    pub(crate) fn is_ahead(self, offset: u64) -> bool {
        matches!(self, Self::Deletes { unconsumed, .. } if offset >= unconsumed)
    }
}

/// One reading of a partition. A partition that is revoked and assigned again gets a new one.
pub(crate) struct Partition {
    pub topic: Arc<Topic>,
    pub number: i32,
    pub log: Log,
    /// Records before this offset are read only to learn whether a delete came just before it.
    pub start: u64,
    pub pass: Pass,
    pub recent_rows: RecentRows,
    confirmed: AtomicU64,
    /// Before this offset, no other partition has an unread earlier record of a record's key.
    ordered_until: AtomicU64,
    /// An earlier reading has written, held or passed over every record before this offset.
    handled_until: AtomicU64,
    /// The offsets of the first and the last TRUNCATE whose rows have yet to be swept.
    unswept: Mutex<Option<(u64, u64)>>,
    /// Every unread record was appended after this time.
    fresh_ms: AtomicI64,
    /// Like `fresh_ms`, but it stays 0 until this reading has itself reached such a time.
    reached_ms: AtomicI64,
    recovery: Mutex<RecoveryState>,
    /// The last loss that this reading has stored in Redis.
    stored_loss: Mutex<Option<LostRecords>>,
    checkpoint_state: OnceLock<CheckpointState>,
    state: AtomicCell<PartitionState>,
    stop_reason: OnceLock<String>,
    is_log_recorded: AtomicBool,
    is_filling: AtomicBool,
    /// The hash of the last record's key, if that record was a delete event.
    just_deleted: Mutex<Option<u64>>,
}

/// The state that a reading has only if it belongs to a member of the consumer group.
struct CheckpointState {
    claim: Arc<Claim>,
    checkpoint: Mutex<Checkpoint>,
}

impl Partition {
    pub(crate) fn new(topic: Arc<Topic>, number: i32, start: u64, pass: Pass) -> Arc<Self> {
        Arc::new(Self {
            log: topic.log(number),
            topic,
            number,
            start,
            pass,
            recent_rows: RecentRows::default(),
            confirmed: start.into(),
            ordered_until: 0.into(),
            handled_until: 0.into(),
            unswept: Mutex::default(),
            fresh_ms: 0.into(),
            reached_ms: 0.into(),
            recovery: Mutex::default(),
            stored_loss: Mutex::default(),
            checkpoint_state: OnceLock::new(),
            state: AtomicCell::new(PartitionState::Reading),
            stop_reason: OnceLock::new(),
            is_log_recorded: false.into(),
            is_filling: false.into(),
            just_deleted: Mutex::default(),
        })
    }

    /// Creates a placeholder that is used until the checkpoint in Redis says where the reading
    /// begins.
    pub(crate) fn opening(topic: Arc<Topic>, number: i32, earliest: u64) -> Arc<Self> {
        let partition = Self::new(topic, number, earliest, Pass::Whole);
        partition.state.store(PartitionState::Opening);
        partition
    }

    pub(crate) fn topic_partition(&self) -> (String, i32) {
        (self.topic.name.clone(), self.number)
    }

    /// Creates the next reading of this partition, which writes whole records from `start` on.
    pub(crate) fn again_from(&self, start: u64) -> Arc<Self> {
        let next = Self::new(self.topic.clone(), self.number, start, Pass::Whole);
        if let Some(CheckpointState { claim, checkpoint }) = self.checkpoint_state.get() {
            next.take_up(claim.clone(), *lock(checkpoint), self.recovery().clone());
        }
        next.freshen(self.fresh_ms());
        next.set_handled_until(self.handled_until());
        *lock(&next.unswept) = self.unswept();
        next
    }

    /// Creates a second reading beside this one, which writes only the key versions of `backfill`.
    pub(crate) fn filling(&self, backfill: &Backfill, start: u64, pass: Pass) -> Arc<Self> {
        let reading = Self::new(self.topic.only(&backfill.versions), self.number, start, pass);
        let skipped = self.recovery().skipped.clone();
        let rebuild_until = Some(backfill.until);
        if let Some(checkpoint_state) = self.checkpoint_state.get() {
            let recovery = RecoveryState { skipped, rebuild_until, ..RecoveryState::default() };
            let start = Checkpoint { offset: start, time_ms: 0 };
            reading.take_up(checkpoint_state.claim.clone(), start, recovery);
        }
        reading.is_filling.store(true, Relaxed);
        reading
    }

    pub(crate) fn is_filling(&self) -> bool {
        self.is_filling.load(Relaxed)
    }

    /// Leaves the change at `offset` to the backfill, if the backfill has not finished this key
    /// version. Returns whether it did so.
    pub(crate) fn defers(&self, version: u32, offset: u64) -> bool {
        let mut recovery = self.recovery();
        let Some(backfill) = &mut recovery.backfill else { return false };
        if backfill.is_done() || !backfill.versions.contains(&version) {
            return false;
        }
        backfill.until = backfill.until.max(offset + 1);
        true
    }

    /// Whether this reading is `earlier`, or follows it without Redis having lost writes in
    /// between.
    pub(crate) fn continues(&self, earlier: &Self) -> bool {
        let claims = self.claim().zip(earlier.claim());
        self.log == earlier.log && claims.is_some_and(|(a, b)| std::ptr::eq(a, b) && !a.is_void())
    }

    /// Makes this a group member's reading, which has claimed its checkpoint at `start`.
    pub(crate) fn take_up(&self, claim: Arc<Claim>, start: Checkpoint, recovery: RecoveryState) {
        let _ = self.checkpoint_state.set(CheckpointState { claim, checkpoint: start.into() });
        self.freshen(start.time_ms);
        *self.recovery() = recovery;
    }

    pub(crate) fn claim(&self) -> Option<&Claim> {
        self.checkpoint_state.get().map(|checkpoint_state| &*checkpoint_state.claim)
    }

    /// Returns the last checkpoint that was saved in Redis. Offsets may be committed only up to it.
    pub(crate) fn checkpoint(&self) -> Option<Checkpoint> {
        self.checkpoint_state.get().map(|checkpoint_state| *lock(&checkpoint_state.checkpoint))
    }

    pub(crate) fn set_checkpoint(&self, checkpoint: Checkpoint) {
        if let Some(state) = self.checkpoint_state.get() {
            *lock(&state.checkpoint) = checkpoint;
        }
    }

    /// Whether Redis may have lost some of the partition's writes, so that it must be read again.
    pub(crate) fn is_void(&self) -> bool {
        self.claim().is_some_and(Claim::is_void)
    }

    /// Whether it is the reading of a group member, and not of a command or a backfill.
    pub(crate) fn is_members(&self) -> bool {
        self.claim().is_some() && !self.is_filling()
    }

    /// Whether every other partition's earlier records have been read before the one at `offset`.
    pub(crate) fn is_ordered(&self, offset: u64) -> bool {
        offset < self.ordered_until.load(Relaxed)
    }

    pub(crate) fn set_ordered_until(&self, offset: u64) {
        self.ordered_until.store(offset, Relaxed);
    }

    pub(crate) fn handled_until(&self) -> u64 {
        self.handled_until.load(Relaxed)
    }

    pub(crate) fn set_handled_until(&self, offset: u64) {
        self.handled_until.fetch_max(offset, Relaxed);
    }

    /// Whether the record at `offset` is counted, and handled if it is bad. Other records are left
    /// to another reading.
    pub(crate) fn is_responsible_for(&self, offset: u64) -> bool {
        self.pass == Pass::Whole && offset >= self.handled_until()
    }

    /// Leaves the sweep of the TRUNCATE at `offset` to a task, while later records are written.
    pub(crate) fn defer_sweep(&self, offset: u64) {
        let mut unswept = lock(&self.unswept);
        let (first, last) = unswept.unwrap_or((offset, offset));
        *unswept = Some((first.min(offset), last.max(offset)));
    }

    pub(crate) fn unswept(&self) -> Option<(u64, u64)> {
        *lock(&self.unswept)
    }

    /// Records the end of a sweep that began after the TRUNCATE at `offset`.
    pub(crate) fn finish_sweep(&self, offset: u64) {
        let mut unswept = lock(&self.unswept);
        *unswept = unswept.filter(|&(_, last)| last > offset).map(|(_, last)| (offset + 1, last));
    }

    /// The offset up to which its checkpoint may move.
    pub(crate) fn finished_until(&self) -> u64 {
        if self.pass != Pass::Whole {
            return self.start;
        }
        // A TRUNCATE is noted before its offset is confirmed, so the two are read in this order.
        let confirmed = self.confirmed();
        let swept_until = self.unswept().map_or(confirmed, |(first, _)| first.min(confirmed));
        swept_until.max(self.handled_until())
    }

    pub(crate) fn recovery(&self) -> MutexGuard<'_, RecoveryState> {
        lock(&self.recovery)
    }

    /// The partition's loss, unless this reading has stored it in Redis already.
    pub(crate) fn unstored_loss(&self) -> Option<LostRecords> {
        self.recovery().lost.filter(|lost| Some(*lost) != *lock(&self.stored_loss))
    }

    pub(crate) fn set_stored_loss(&self, lost: LostRecords) {
        *lock(&self.stored_loss) = Some(lost);
    }

    /// Redis has confirmed every record before this offset.
    pub(crate) fn confirmed(&self) -> u64 {
        self.confirmed.load(Relaxed)
    }

    pub(crate) fn confirm(&self, next_offset: u64) {
        if self.is_active() {
            self.confirmed.fetch_max(next_offset, Relaxed);
        }
    }

    pub(crate) fn fresh_ms(&self) -> i64 {
        self.fresh_ms.load(Relaxed)
    }

    pub(crate) fn freshen(&self, time_ms: i64) {
        self.fresh_ms.fetch_max(time_ms, Relaxed);
    }

    pub(crate) fn reached_ms(&self) -> i64 {
        self.reached_ms.load(Relaxed)
    }

    pub(crate) fn reach(&self, time_ms: i64) {
        self.reached_ms.fetch_max(time_ms, Relaxed);
    }

    /// Whether the partition is reading records that have been written before.
    pub(crate) fn is_rebuilding(&self) -> bool {
        self.pass != Pass::Whole
            || self.recovery().rebuild_until > Some(self.confirmed().max(self.handled_until()))
    }

    pub(crate) fn is_live(&self) -> bool {
        age(self.reached_ms()) <= LIVE_WITHIN && !self.is_rebuilding()
    }

    pub(crate) fn unread_gap(&self) -> Option<UnreadGap> {
        self.recovery().unread_gap
    }

    pub(crate) fn set_unread_gap(&self, unread_gap: Option<UnreadGap>) {
        self.recovery().unread_gap = unread_gap;
    }

    pub(crate) fn tombstone_ttl(&self) -> Duration {
        match self.pass {
            Pass::Whole => self.topic.tombstone_ttl(),
            Pass::Deletes { lease, .. } | Pass::Ahead { lease } => {
                self.topic.tombstone_ttl().max(lease)
            }
        }
    }

    pub(crate) fn state(&self) -> PartitionState {
        self.state.load()
    }

    /// Returns whether the event has changed the state.
    pub(crate) fn apply(&self, event: PartitionEvent) -> bool {
        let change = |state: PartitionState| Some(state.after(event)).filter(|next| *next != state);
        self.state.fetch_update(change).is_ok()
    }

    /// Halts this partition alone, and logs why.
    pub(crate) fn stop(&self, why: impl fmt::Display) {
        if self.state() != PartitionState::Reading {
            return;
        }
        // The reason comes first, so that a stopped partition always has one.
        let why = self.stop_reason.get_or_init(|| why.to_string());
        if self.apply(PartitionEvent::Stop) {
            tracing::error!("{self} is stopped: {why}");
        }
    }

    pub(crate) fn why_stopped(&self) -> Option<&str> {
        self.stop_reason.get().map(String::as_str)
    }

    pub(crate) fn is_stopped(&self) -> bool {
        matches!(self.state(), PartitionState::Stopped | PartitionState::Resumable)
    }

    pub(crate) fn is_opening(&self) -> bool {
        self.state() == PartitionState::Opening
    }

    pub(crate) fn is_revoked(&self) -> bool {
        self.state() == PartitionState::Revoked
    }

    /// Whether its records are to be written.
    pub(crate) fn is_active(&self) -> bool {
        self.state() == PartitionState::Reading && !self.is_void()
    }

    /// Whether the partition's log must still be recorded in the metadata. Only the first call
    /// returns true.
    pub(crate) fn needs_noting(&self) -> bool {
        !self.is_log_recorded.load(Relaxed) && !self.is_log_recorded.swap(true, Relaxed)
    }

    pub(crate) fn just_deleted(&self) -> MutexGuard<'_, Option<u64>> {
        lock(&self.just_deleted)
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "topic {} partition {}", self.topic.name, self.number)
    }
}
