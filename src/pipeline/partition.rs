//! What a source and the writer share about a partition.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use ifnewer_store::{Checkpoint, Claim, Log};

use super::{Backfill, Doubt, Memo, Topic};
use crate::lifetime::age;
use crate::lock;
use crate::vitals::LIVE_WITHIN;

/// What a reading of a partition is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pass {
    Whole,
    /// Only lays down and renews tombstones. It goes before a second reading of old records, whose
    /// tombstones may have expired, so that no deleted row shows.
    Deletes {
        /// The least that they live.
        lease: Duration,
        /// From this offset on, rows are left for the consumers to delete.
        unconsumed: u64,
    },
}

impl Pass {
    /// Whether the record at `offset` is one that the consumers have yet to commit.
    pub(super) fn is_ahead(self, offset: u64) -> bool {
        matches!(self, Self::Deletes { unconsumed, .. } if offset >= unconsumed)
    }
}

/// One reading of a partition. If it is taken away and given back, that is another.
pub(crate) struct Partition {
    pub topic: Arc<Topic>,
    pub number: i32,
    pub log: Log,
    /// Records before this offset are read only to learn whether a delete came just before it.
    pub start: u64,
    pub pass: Pass,
    confirmed: AtomicU64,
    /// What is still unread was appended after this time.
    fresh_ms: AtomicI64,
    /// The same, but 0 until this reading has shown it.
    reached_ms: AtomicI64,
    memo: Mutex<Memo>,
    custody: OnceLock<Custody>,
    stopped: OnceLock<String>,
    may_resume: AtomicBool,
    revoked: AtomicBool,
    is_noted: AtomicBool,
    is_filling: AtomicBool,
    /// The hash of the last record's key, if that record was a delete event.
    just_deleted: Mutex<Option<u64>>,
}

/// What a group member's reading has, and no other.
struct Custody {
    claim: Arc<Claim>,
    certified: Mutex<Checkpoint>,
    is_compacted: bool,
}

impl Partition {
    pub(crate) fn new(topic: Arc<Topic>, number: i32, start: u64, pass: Pass) -> Arc<Self> {
        let (fresh_ms, memo, custody, stopped, may_resume, revoked, is_noted, just_deleted) =
            Default::default();
        let (log, confirmed) = (topic.log(number), start.into());
        Arc::new(Self {
            topic,
            number,
            log,
            start,
            pass,
            confirmed,
            fresh_ms,
            reached_ms: 0.into(),
            memo,
            custody,
            stopped,
            may_resume,
            revoked,
            is_noted,
            is_filling: false.into(),
            just_deleted,
        })
    }

    /// The next reading, which is of whole records.
    pub(crate) fn again_from(&self, start: u64) -> Arc<Self> {
        let next = Self::new(self.topic.clone(), self.number, start, Pass::Whole);
        if let Some(Custody { claim, certified, is_compacted }) = self.custody.get() {
            next.take_up(claim.clone(), *lock(certified), self.memo().clone(), *is_compacted);
        }
        next.freshen(self.fresh_ms());
        next
    }

    /// A reading beside this one, for the key versions of `backfill` alone.
    pub(crate) fn filling(
        &self,
        backfill: &Backfill,
        start: u64,
        pass: Pass,
        is_compacted: bool,
    ) -> Arc<Self> {
        let reading = Self::new(self.topic.only(&backfill.versions), self.number, start, pass);
        let (skipped, rebuild_until) = (self.memo().skipped.clone(), Some(backfill.until));
        if let Some(custody) = self.custody.get() {
            let memo = Memo { skipped, rebuild_until, ..Memo::default() };
            let start = Checkpoint { offset: start, time_ms: 0 };
            reading.take_up(custody.claim.clone(), start, memo, is_compacted);
        }
        reading.is_filling.store(true, Relaxed);
        reading
    }

    pub(super) fn is_filling(&self) -> bool {
        self.is_filling.load(Relaxed)
    }

    /// Leaves the change at `offset` to the backfill, if that has yet to finish this key version.
    pub(super) fn defers(&self, version: u32, offset: u64) -> bool {
        let mut memo = self.memo();
        let backfill =
            memo.backfill.as_mut().filter(|it| !it.is_done() && it.versions.contains(&version));
        backfill.map(|backfill| backfill.until = backfill.until.max(offset + 1)).is_some()
    }

    /// Whether this is `earlier`, or follows it with no loss between.
    pub(crate) fn continues(&self, earlier: &Self) -> bool {
        let claims = self.claim().zip(earlier.claim());
        self.log == earlier.log && claims.is_some_and(|(a, b)| std::ptr::eq(a, b) && !a.is_void())
    }

    /// Makes this a group member's reading, which has claimed its checkpoint at `start`.
    pub(crate) fn take_up(
        &self,
        claim: Arc<Claim>,
        start: Checkpoint,
        memo: Memo,
        is_compacted: bool,
    ) {
        let _ = self.custody.set(Custody { claim, certified: start.into(), is_compacted });
        self.freshen(start.time_ms);
        *self.memo() = memo;
    }

    pub(super) fn claim(&self) -> Option<&Claim> {
        self.custody.get().map(|custody| &*custody.claim)
    }

    /// How far Redis has vouched for it, and so what may be committed.
    pub(crate) fn certified(&self) -> Option<Checkpoint> {
        self.custody.get().map(|custody| *lock(&custody.certified))
    }

    pub(super) fn certify(&self, checkpoint: Checkpoint) {
        self.custody.get().inspect(|custody| *lock(&custody.certified) = checkpoint);
    }

    /// Redis may have lost some of its writes, so that it must be read anew.
    pub(crate) fn is_void(&self) -> bool {
        self.claim().is_some_and(Claim::is_void)
    }

    /// Whether compaction may have removed what the record at `offset` was once merged onto.
    pub(super) fn may_have_lost_base(&self, offset: u64) -> bool {
        self.custody.get().is_some_and(|custody| custody.is_compacted)
            && self.memo().rebuild_until.is_some_and(|until| offset < until)
    }

    pub(crate) fn memo(&self) -> MutexGuard<'_, Memo> {
        lock(&self.memo)
    }

    /// Redis has confirmed every record before this offset.
    pub(crate) fn confirmed(&self) -> u64 {
        self.confirmed.load(Relaxed)
    }

    pub(super) fn confirm(&self, next_offset: u64) {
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

    /// Whether it is reading records that had been written once.
    pub(crate) fn is_rebuilding(&self) -> bool {
        self.pass != Pass::Whole || self.memo().rebuild_until > Some(self.confirmed())
    }

    pub(crate) fn is_live(&self) -> bool {
        age(self.reached_ms()) <= LIVE_WITHIN && !self.is_rebuilding()
    }

    pub(crate) fn doubt(&self) -> Option<Doubt> {
        self.memo().doubt
    }

    pub(crate) fn set_doubt(&self, doubt: Option<Doubt>) {
        self.memo().doubt = doubt;
    }

    pub(crate) fn tombstone_ttl(&self) -> Duration {
        match self.pass {
            Pass::Whole => self.topic.tombstone_ttl(),
            Pass::Deletes { lease, .. } => self.topic.tombstone_ttl().max(lease),
        }
    }

    /// Halts this partition alone, and says why.
    pub(crate) fn stop(&self, why: impl fmt::Display) {
        if self.stopped.set(why.to_string()).is_ok() {
            tracing::error!("{self} is stopped: {why}");
        }
    }

    pub(crate) fn why_stopped(&self) -> Option<&str> {
        self.stopped.get().map(String::as_str)
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.stopped.get().is_some()
    }

    /// Says that the record at which it stopped may now be skipped.
    pub(super) fn allow_resuming(&self) {
        self.may_resume.store(true, Relaxed);
    }

    pub(crate) fn may_resume(&self) -> bool {
        self.may_resume.load(Relaxed)
    }

    /// Drops the work that is still queued. The next owner will do it.
    pub(crate) fn revoke(&self) {
        self.revoked.store(true, Relaxed);
    }

    pub(crate) fn is_revoked(&self) -> bool {
        self.revoked.load(Relaxed)
    }

    pub(crate) fn is_active(&self) -> bool {
        !self.is_stopped() && !self.is_revoked() && !self.is_void()
    }

    /// True for the first caller.
    pub(super) fn needs_noting(&self) -> bool {
        !self.is_noted.load(Relaxed) && !self.is_noted.swap(true, Relaxed)
    }

    pub(super) fn just_deleted(&self) -> MutexGuard<'_, Option<u64>> {
        lock(&self.just_deleted)
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "topic {} partition {}", self.topic.name, self.number)
    }
}
