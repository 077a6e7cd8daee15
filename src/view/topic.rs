//! What a source and the writer share about a topic.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::time::Duration;

use anyhow::Result;
use ifnewer_store::{Keyspace, Log};

use super::View;
use super::key_versions::KeyVersionRole;
use super::metadata::known_schema::SharedSchema;
use crate::runtime::clock::millis;

pub(crate) struct Topic {
    pub name: String,
    /// The id distinguishes this topic from an earlier one of the same name.
    pub id: String,
    /// One keyspace for each key version, oldest first.
    pub keyspaces: Vec<Keyspace>,
    /// One output for each keyspace, in the same order.
    pub outputs: Vec<KeyVersionOutput>,
    tombstone_ttl_ms: AtomicI64,
    /// Redis has lost rows that the topic cannot bring back.
    pub(crate) is_incomplete: AtomicBool,
    /// Stored rows may hold a column that the mapping hides.
    needs_masks: AtomicBool,
    /// Some rows were written with another mapping.
    has_other_mapping: AtomicBool,
}

#[derive(Clone)]
pub(crate) struct KeyVersionOutput {
    pub key_version: Arc<KeyVersionRole>,
    /// Which of the projection's mappings applies.
    pub mapping: usize,
    pub schema: SharedSchema,
}

impl Topic {
    /// `kept` is the longest that the topic keeps a record, if there is a limit and it is known.
    pub(crate) fn new(
        view: &View,
        name: &str,
        id: String,
        kept: Option<Duration>,
    ) -> Result<Arc<Self>> {
        view.claim(name)?;
        let tombstone_ttl_ms = millis(view.projection.settings.tombstone_ttl(kept)).into();
        Ok(Arc::new(Self { id, tombstone_ttl_ms, ..Self::former(view, name)? }))
    }

    /// A topic that is no longer read. It does not claim its keys, so another may feed them.
    pub(crate) fn former(view: &View, name: &str) -> Result<Self> {
        let (keyspaces, outputs) = view.outputs(name)?;
        let tombstone_ttl_ms = millis(view.projection.settings.tombstone_ttl(None)).into();
        Ok(Self { keyspaces, outputs, tombstone_ttl_ms, ..Self::unprojected(name.to_owned()) })
    }

    /// A topic that is read, but feeds no keys.
    pub(crate) fn unprojected(name: String) -> Self {
        Self {
            id: name.clone(),
            name,
            keyspaces: Vec::new(),
            outputs: Vec::new(),
            tombstone_ttl_ms: 0.into(),
            is_incomplete: false.into(),
            needs_masks: false.into(),
            has_other_mapping: false.into(),
        }
    }

    /// The same topic, feeding only these key versions.
    pub(crate) fn only(&self, versions: &BTreeSet<u32>) -> Arc<Self> {
        let both = self.keyspaces.iter().cloned().zip(self.outputs.iter().cloned());
        let (keyspaces, outputs) = both.filter(|(it, _)| versions.contains(&it.version())).unzip();
        let id = self.id.clone();
        let tombstone_ttl_ms = self.tombstone_ttl_ms.load(Relaxed).into();
        Arc::new(Self {
            id,
            keyspaces,
            outputs,
            tombstone_ttl_ms,
            ..Self::unprojected(self.name.clone())
        })
    }

    /// The key versions that are written, oldest first.
    pub(crate) fn written(&self) -> impl Iterator<Item = (&Keyspace, &KeyVersionOutput)> {
        self.keyspaces
            .iter()
            .zip(&self.outputs)
            .filter(|(_, output)| output.key_version.takes_rows())
    }

    /// The keyspace of the newest key version that is written.
    pub(crate) fn newest(&self) -> &Keyspace {
        self.written().last().map_or(&self.keyspaces[0], |(keyspace, _)| keyspace)
    }

    pub(crate) fn needs_masks(&self) -> bool {
        self.needs_masks.load(Relaxed)
    }

    pub(crate) fn set_needs_masks(&self, needs_masks: bool) {
        self.needs_masks.store(needs_masks, Relaxed);
    }

    pub(crate) fn has_other_mapping(&self) -> bool {
        self.has_other_mapping.load(Relaxed)
    }

    /// Sets the flag, and returns its previous value.
    pub(crate) fn set_has_other_mapping(&self, has_other_mapping: bool) -> bool {
        self.has_other_mapping.swap(has_other_mapping, Relaxed)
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
