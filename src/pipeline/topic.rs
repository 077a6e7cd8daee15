//! What a source and the writer share about a topic.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::time::Duration;

use anyhow::Result;
use ifnewer_store::{Keyspace, Log};

use crate::lifetime::millis;
use crate::projection::Projection;

pub(crate) struct Topic {
    pub name: String,
    /// Tells this topic from an earlier one of the same name.
    pub id: String,
    pub keyspaces: Vec<Keyspace>,
    /// Which of the projection's mappings applies.
    pub mapping: usize,
    tombstone_ttl_ms: AtomicI64,
    /// Redis has lost rows that the topic cannot bring back.
    pub(super) is_incomplete: AtomicBool,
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
            is_incomplete: false.into(),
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
            is_incomplete: false.into(),
        }
    }

    pub(crate) fn log(&self, partition: i32) -> Log {
        Log::new(self.id.as_bytes(), partition.cast_unsigned())
    }

    pub(crate) fn is_incomplete(&self) -> bool {
        self.is_incomplete.load(Relaxed)
    }

    pub(crate) fn tombstone_ttl(&self) -> Duration {
        Duration::from_millis(self.tombstone_ttl_ms.load(Relaxed).cast_unsigned())
    }

    pub(crate) fn set_tombstone_ttl(&self, ttl: Duration) {
        self.tombstone_ttl_ms.store(millis(ttl), Relaxed);
    }
}
