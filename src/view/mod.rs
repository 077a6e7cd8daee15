//! A projection's view in Redis: its keyspaces, their metadata, and the partitions that feed them.
//!
//! This layer reads rows and keeps metadata. Only `pipeline::write` changes rows.

pub(crate) mod checkpoint_claims;
pub(crate) mod claims;
pub(crate) mod eviction_policy;
pub(crate) mod format_1;
pub(crate) mod key_versions;
pub(crate) mod metadata;
mod observation;
pub(crate) mod partition;
pub(crate) mod partition_range;
pub(crate) mod partition_state;
pub(crate) mod recent_rows;
pub(crate) mod recovery;
pub(crate) mod remedy;
pub(crate) mod rows;
pub(crate) mod topic;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ifnewer_store::{Keyspace, Store};

use self::claims::Claims;
use self::eviction_policy::check_eviction;
use self::key_versions::{KeyVersionRole, KeyVersions};
use self::metadata::Metadata;
use self::topic::{KeyVersionOutput, Topic};
use crate::projection::shape::Shape;
use crate::projection::{Projection, shape};
use crate::runtime::retry::retry_while_unavailable;
use crate::view::metadata::known_schema::SharedSchema;

/// One projection, and what this process knows about its keys. Clones share that knowledge.
#[derive(Clone)]
pub(crate) struct View {
    pub projection: Arc<Projection>,
    /// The store, with the projection's layout. Its writes raise the watermarks, and invalidate the
    /// applications' local copies.
    pub store: Store,
    pub key_versions: Arc<KeyVersions>,
    metadata: Metadata,
    claims: Arc<Claims>,
}

impl View {
    /// Creates the view, and fails if another view has the same keys. All views of one
    /// configuration share `claims`.
    pub(crate) fn new(projection: Projection, store: &Store, claims: Arc<Claims>) -> Result<Self> {
        let view = Self {
            key_versions: Arc::new(KeyVersions::new(&projection.key_versions)),
            projection: Arc::new(projection),
            store: store.clone(),
            metadata: Metadata::new(store),
            claims,
        };
        view.keyspaces(&view.projection.identity.entity_of("a.b.c"))?;
        for topic in view.projection.topics.names() {
            Topic::new(&view, topic, String::new(), None)?;
        }
        Ok(view.with_store(store))
    }

    /// The same view in another store.
    pub(crate) fn with_store(&self, store: &Store) -> Self {
        let namespace = &self.projection.settings.namespace;
        let (projection, newest) = (self.projection.clone(), self.key_versions.newest());
        let finder = Arc::new(move |key: &str| projection.identity.keyspace_of(key, newest));
        let store_of_rows = store.with_layout(self.projection.layout()).announcing(namespace);
        Self {
            store: store_of_rows.raising_watermarks(finder),
            metadata: Metadata::new(store),
            ..self.clone()
        }
    }

    /// Returns a copy of the view that does not store changes of metadata.
    pub(crate) fn read_only(&self) -> Self {
        Self { metadata: self.metadata.read_only(), ..self.clone() }
    }

    /// Undoes [`Self::read_only`].
    pub(crate) fn writable(&self) -> Self {
        Self { metadata: Metadata::new(&self.store), ..self.clone() }
    }

    pub(crate) fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// Checks Redis and loads the key versions, before `writer` reads its first record.
    pub(crate) async fn prepare(&self, writer: &str, patience: Option<Duration>) -> Result<()> {
        check_eviction(self, patience).await?;
        retry_while_unavailable(patience, || self.store.announce(&[])).await?;
        key_versions::learn(self, writer).await
    }

    /// The settings that shape the rows of `output`.
    pub(crate) fn shape(&self, output: &KeyVersionOutput) -> Shape {
        self.projection.shapes[output.mapping].clone()
    }

    /// Returns a digest of all the view's mappings, if any of them hides a column.
    pub(crate) fn digest_of_masks(&self) -> Option<u64> {
        let layers = self
            .key_versions
            .written()
            .into_iter()
            .map(|it| self.projection.mappings.of_all_entities(it));
        let hides_columns = self.projection.shapes.iter().any(Shape::hides_columns);
        hides_columns.then(|| shape::digest(&layers.collect()))
    }

    /// The digest of the shape of each key version that `topic` writes.
    pub(crate) fn mapping_digests(&self, topic: &Topic) -> Vec<(u32, u64)> {
        let outputs = topic.written().map(|(_, output)| output);
        outputs
            .map(|output| {
                (output.key_version.number, self.projection.shapes[output.mapping].digest())
            })
            .collect()
    }

    /// One keyspace for each key version that is not retired, oldest first.
    pub(crate) fn keyspaces(&self, entity: &str) -> Result<Vec<Keyspace>> {
        let current =
            self.keyspaces_by_version(entity)?.into_iter().filter(|(_, it)| it.takes_removals());
        Ok(current.map(|(keyspace, _)| keyspace).collect())
    }

    /// Returns the entity's keyspace for each key version. An earlier key version is left out if
    /// another projection now writes it for this entity.
    fn keyspaces_by_version(&self, entity: &str) -> Result<Vec<(Keyspace, Arc<KeyVersionRole>)>> {
        let mut versions = Vec::new();
        for key_version in self.key_versions.all() {
            let keyspace = self.projection.identity.keyspace(entity, key_version.number)?;
            if key_version.takes_rows() || !self.is_anothers(&keyspace) {
                versions.push((keyspace, key_version));
            }
        }
        Ok(versions)
    }

    /// Returns the keyspace of the newest key version that is written.
    pub(crate) fn newest_keyspace(&self, entity: &str) -> Result<Keyspace> {
        self.projection.identity.keyspace(entity, self.key_versions.newest())
    }

    /// Returns the keyspace under which the metadata of the whole projection is kept, for all of
    /// its entities.
    pub(crate) fn own_keyspace(&self) -> Result<Keyspace> {
        self.projection.identity.own_keyspace(self.key_versions.newest())
    }

    /// The key versions that `topic` feeds.
    pub(crate) fn outputs(&self, topic: &str) -> Result<(Vec<Keyspace>, Vec<KeyVersionOutput>)> {
        let entity = self.projection.identity.entity_of(topic);
        let outputs =
            self.keyspaces_by_version(&entity)?.into_iter().map(|(keyspace, key_version)| {
                let mapping = self.projection.mappings.index_of(&entity, key_version.number)?;
                Ok((
                    keyspace,
                    KeyVersionOutput { key_version, mapping, schema: SharedSchema::default() },
                ))
            });
        outputs.collect()
    }
}
