//! What a source and the writer share about a topic and a partition.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use anyhow::Result;
use ifnewer_store::{Keyspace, Log};
use serde::{Deserialize, Serialize};

use crate::lifetime::millis;
use crate::lock;
use crate::projection::Projection;

pub(crate) struct Topic {
    pub name: String,
    /// Tells this topic from an earlier one of the same name.
    pub id: String,
    pub keyspaces: Vec<Keyspace>,
    /// Which of the projection's mappings applies.
    pub mapping: usize,
    tombstone_ttl_ms: AtomicI64,
}

impl Topic {
    /// `kept` is the longest that the topic keeps a record, if there is a limit and it is known.
    pub(crate) fn new(
        projection: &Projection,
        name: &str,
        id: String,
        kept: Option<Duration>,
    ) -> Result<Arc<Self>> {
        let ((keyspaces, mapping), ttl) =
            (projection.claim(name)?, projection.settings.tombstone_ttl(kept));
        Ok(Arc::new(Self {
            name: name.to_owned(),
            id,
            keyspaces,
            mapping,
            tombstone_ttl_ms: millis(ttl).into(),
        }))
    }

    /// A topic that is read, but feeds no keys.
    pub(crate) fn unprojected(name: String) -> Self {
        Self {
            id: name.clone(),
            name,
            keyspaces: Vec::new(),
            mapping: 0,
            tombstone_ttl_ms: 0.into(),
        }
    }

    pub(crate) fn log(&self, partition: i32) -> Log {
        Log::new(self.id.as_bytes(), partition.cast_unsigned())
    }

    pub(crate) fn tombstone_ttl(&self) -> Duration {
        Duration::from_millis(self.tombstone_ttl_ms.load(Relaxed).cast_unsigned())
    }

    pub(crate) fn set_tombstone_ttl(&self, ttl: Duration) {
        self.tombstone_ttl_ms.store(millis(ttl), Relaxed);
    }
}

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

/// Records that were never read, because the log has lost them or a replay starts after them. A
/// key that was last written before them may have missed one, so nothing is merged onto it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Doubt {
    /// Keys last written before this offset are in doubt,
    pub before: u64,
    /// for the records from this offset
    pub from: u64,
    /// up to this one.
    pub until: u64,
}

impl Doubt {
    /// About all that was written before `offset`, for every record from there on.
    pub(crate) fn before(offset: u64) -> Self {
        Self { before: offset, from: offset, until: u64::MAX }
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
    doubt: Mutex<Option<Doubt>>,
    stopped: OnceLock<String>,
    may_resume: AtomicBool,
    revoked: AtomicBool,
    is_noted: AtomicBool,
    /// The hash of the last record's key, if that record was a delete event.
    just_deleted: Mutex<Option<u64>>,
}

impl Partition {
    pub(crate) fn new(topic: Arc<Topic>, number: i32, start: u64, pass: Pass) -> Arc<Self> {
        let (fresh_ms, doubt, stopped, may_resume, revoked, is_noted, just_deleted) =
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
            doubt,
            stopped,
            may_resume,
            revoked,
            is_noted,
            just_deleted,
        })
    }

    /// The next reading, which is of whole records.
    pub(crate) fn again_from(&self, start: u64) -> Arc<Self> {
        let next = Self::new(self.topic.clone(), self.number, start, Pass::Whole);
        next.freshen(self.fresh_ms());
        next.set_doubt(self.doubt());
        next
    }

    /// Redis has confirmed every record before this offset.
    pub(crate) fn confirmed(&self) -> u64 {
        self.confirmed.load(Relaxed)
    }

    pub(super) fn confirm(&self, next_offset: u64) {
        if !self.is_stopped() {
            self.confirmed.fetch_max(next_offset, Relaxed);
        }
    }

    pub(crate) fn fresh_ms(&self) -> i64 {
        self.fresh_ms.load(Relaxed)
    }

    pub(crate) fn freshen(&self, time_ms: i64) {
        self.fresh_ms.fetch_max(time_ms, Relaxed);
    }

    pub(crate) fn doubt(&self) -> Option<Doubt> {
        *lock(&self.doubt)
    }

    pub(crate) fn set_doubt(&self, doubt: Option<Doubt>) {
        *lock(&self.doubt) = doubt;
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

    pub(crate) fn is_active(&self) -> bool {
        !self.is_stopped() && !self.revoked.load(Relaxed)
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
