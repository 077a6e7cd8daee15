//! What a source and the writer share about a topic.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::time::Duration;

use anyhow::Result;
use ifnewer_store::{Keyspace, Log};

use crate::lifetime::millis;
use crate::projection::Projection;
use crate::projection::generations::Generation;

pub(crate) struct Topic {
    pub name: String,
    /// Tells this topic from an earlier one of the same name.
    pub id: String,
    /// One for each key version, oldest first.
    pub keyspaces: Vec<Keyspace>,
    /// In the same order.
    pub lanes: Vec<Lane>,
    tombstone_ttl_ms: AtomicI64,
    /// Redis has lost rows that the topic cannot bring back.
    pub(super) is_incomplete: AtomicBool,
}

#[derive(Clone)]
pub(crate) struct Lane {
    pub generation: Arc<Generation>,
    /// Which of the projection's mappings applies.
    pub mapping: usize,
}

impl Topic {
    /// `kept` is the longest that the topic keeps a record, if there is a limit and it is known.
    pub(crate) fn new(
        projection: &Projection,
        name: &str,
        id: String,
        kept: Option<Duration>,
    ) -> Result<Arc<Self>> {
        let ((keyspaces, lanes), ttl) =
            (projection.lanes(name)?, projection.settings.tombstone_ttl(kept));
        Ok(Arc::new(Self {
            name: name.to_owned(),
            id,
            keyspaces,
            lanes,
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
            lanes: Vec::new(),
            tombstone_ttl_ms: 0.into(),
            is_incomplete: false.into(),
        }
    }

    /// The same topic, feeding only these key versions.
    pub(crate) fn only(&self, versions: &BTreeSet<u32>) -> Arc<Self> {
        let both = self.keyspaces.iter().cloned().zip(self.lanes.iter().cloned());
        let (keyspaces, lanes) = both.filter(|(it, _)| versions.contains(&it.version())).unzip();
        let (id, tombstone_ttl_ms) = (self.id.clone(), self.tombstone_ttl_ms.load(Relaxed).into());
        Arc::new(Self {
            id,
            keyspaces,
            lanes,
            tombstone_ttl_ms,
            ..Self::unprojected(self.name.clone())
        })
    }

    /// The keyspace of the newest key version that is written.
    pub(crate) fn newest(&self) -> &Keyspace {
        &self.keyspaces[self.lanes.iter().rposition(|it| it.generation.takes_rows()).unwrap_or(0)]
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
