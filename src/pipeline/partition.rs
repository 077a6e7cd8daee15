//! What a source and the writer share about a topic and a partition.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::Result;
use ifnewer_store::{Keyspace, Log};

use crate::projection::Projection;

pub(crate) struct Topic {
    pub name: String,
    /// Tells this topic from an earlier one of the same name.
    pub id: String,
    pub keyspaces: Vec<Keyspace>,
    tombstone_ttl_ms: AtomicU64,
}

impl Topic {
    pub(crate) fn new(projection: &Projection, name: &str, id: String) -> Result<Self> {
        let keyspaces = projection.claim(name)?;
        let topic = Self { name: name.to_owned(), id, keyspaces, tombstone_ttl_ms: 0.into() };
        topic.set_tombstone_ttl(projection.tombstone_ttl(None));
        Ok(topic)
    }

    pub(crate) fn tombstone_ttl(&self) -> Duration {
        Duration::from_millis(self.tombstone_ttl_ms.load(Relaxed))
    }

    pub(crate) fn set_tombstone_ttl(&self, ttl: Duration) {
        self.tombstone_ttl_ms.store(ttl.as_millis().try_into().unwrap_or(u64::MAX), Relaxed);
    }
}

/// One assignment of a partition. If it is taken away and given back, that is another.
pub(crate) struct Partition {
    pub topic: Arc<Topic>,
    pub number: i32,
    pub log: Log,
    /// Records before this offset are read only to learn whether a delete came just before it.
    pub start: u64,
    confirmed: AtomicU64,
    stopped: OnceLock<()>,
    revoked: AtomicBool,
    /// The hash of the last record's key, if that record was a delete event.
    just_deleted: Mutex<Option<u64>>,
}

impl Partition {
    pub(crate) fn new(topic: Arc<Topic>, number: i32, start: u64) -> Arc<Self> {
        let log = Log::new(topic.id.as_bytes(), number.cast_unsigned());
        let (stopped, revoked, just_deleted) = Default::default();
        Arc::new(Self {
            topic,
            number,
            log,
            start,
            confirmed: start.into(),
            stopped,
            revoked,
            just_deleted,
        })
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

    /// Halts this partition alone, and says why.
    pub(crate) fn stop(&self, why: impl fmt::Display) {
        self.stopped.get_or_init(|| tracing::error!("{self} is stopped: {why}"));
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.stopped.get().is_some()
    }

    /// Drops the work that is still queued. The next owner will do it.
    pub(crate) fn revoke(&self) {
        self.revoked.store(true, Relaxed);
    }

    pub(crate) fn is_active(&self) -> bool {
        !self.is_stopped() && !self.revoked.load(Relaxed)
    }

    pub(super) fn just_deleted(&self) -> std::sync::MutexGuard<'_, Option<u64>> {
        crate::lock(&self.just_deleted)
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "topic {} partition {}", self.topic.name, self.number)
    }
}
