//! Turns one change into an item for each key version that takes it.

use std::num::NonZero;
use std::sync::Arc;

use anyhow::Result;
use ifnewer_connectors::{Action, Change, Database, DecodeError, Mapped, Mapping, Record};
use ifnewer_store::{ChangeVersion, Position, Version};

use super::chunk::{Chunk, Item, Kind, Placed};
use super::home::Homes;
use super::{attribute, limits};
use crate::projection::Projection;
use crate::runtime::clock::now_ms;
use crate::view::metadata::known_schema::{KnownSchema, SchemaNews, shared_truncate};
use crate::view::partition::{Partition, Pass};

pub(crate) struct Shaping<'a> {
    pub projection: &'a Projection,
    pub partition: &'a Partition,
    pub record: &'a Record<'a>,
    pub homes: &'a Homes,
    /// What is known of each key version of the topic, and what the record adds to that.
    pub schemas: &'a [Arc<KnownSchema>],
    pub news: Vec<SchemaNews>,
}

impl Shaping<'_> {
    pub(crate) fn push(
        &mut self,
        change: &Change<'_>,
        mappings: &mut [Option<Mapping>],
        chunk: &mut Chunk,
    ) -> Result<(), DecodeError> {
        if !self.projection.identity.takes_entity(change.entity, &self.partition.topic.name)? {
            return Ok(());
        }
        self.add_source_news(change);
        let partition = self.partition;
        let offset = self.record.offset;
        let outputs = &partition.topic.outputs;
        let mut removal = None;
        for (index, output) in outputs.iter().enumerate() {
            if !output.key_version.takes_rows() {
                continue;
            }
            let defer = || partition.defers(output.key_version.number, offset);
            // A pass of deletes stores no columns.
            let stores_columns = !matches!(partition.pass, Pass::Deletes { .. });
            let known = stores_columns.then(|| &self.schemas[index].columns);
            let database = || Database::of(origin_of(change, self.record).position());
            let mapping = mappings[output.mapping].as_mut();
            let applied = mapping.map(|mapping| mapping.apply(change.action, known, database()));
            let mut mapped = match applied {
                Some(Err(_)) if defer() => continue,
                Some(mapped) => mapped?,
                None => change.action.into(),
            };
            if let Some(columns) = mapped.new_columns.take() {
                // New columns are compared with those of earlier rows, which a backfill has yet to
                // read.
                if defer() {
                    continue;
                }
                self.news.push(SchemaNews::Columns { output: index, columns });
            }
            let has_own_expiry = mapped.expires_at_ms.is_some();
            if let Some(name) = &self.projection.settings.attribute {
                let Some(action) = attribute::pick(name, mapped.action)? else { continue };
                mapped.action = action;
            }
            let Some((item, value)) = self.item(index, change, &mapped)? else { continue };
            if item.is_merge() && defer() {
                continue;
            }
            if item.is_merge() && !self.schemas[index].has_merges {
                self.news.push(SchemaNews::Merge);
            }
            if matches!(item.kind, Kind::Delete | Kind::Truncate { .. }) {
                removal = Some(Item { follows_origin: false, keeps_row: false, ..item });
            } else if has_own_expiry && item.kind == Kind::Put {
                // The old key could outlive the row, and a fallback would then find it.
                let follows_row = !item.has_expired(now_ms());
                removal = removal.or(Some(Item { kind: Kind::Delete, follows_row, ..item }));
            }
            self.place(item, change.id, value, chunk)?;
        }
        let Some(removal) = removal else { return Ok(()) };
        for (keyspace, output) in outputs.iter().enumerate() {
            if !output.key_version.takes_rows() && output.key_version.takes_removals() {
                self.place(Item { keyspace, ..removal }, change.id, "", chunk)?;
            }
        }
        Ok(())
    }

    /// Records a table or an order of key fields that some key version does not know yet.
    fn add_source_news(&mut self, change: &Change<'_>) {
        let outputs = self.partition.topic.outputs.iter().zip(self.schemas);
        let current = outputs.filter(|(output, _)| output.key_version.takes_removals());
        let mut is_new_table = false;
        let mut is_new_order = false;
        for (_, schema) in current {
            is_new_table |= !schema.knows_table(change.table);
            is_new_order |= !schema.knows_key_fields(change.key_fields);
        }
        if is_new_table {
            self.news.push(SchemaNews::Table(change.table.to_owned()));
        }
        if is_new_order {
            self.news.push(SchemaNews::KeyFields(change.key_fields.to_owned()));
        }
        if matches!(change.action, Action::Truncate { .. }) {
            self.news.push(SchemaNews::Truncate);
        }
    }

    /// Returns the change's item and value for one keyspace, or `None` if this pass does not need
    /// it.
    fn item<'v>(
        &self,
        keyspace: usize,
        change: &Change<'_>,
        mapped: &Mapped<'v>,
    ) -> Result<Option<(Item, &'v str)>, DecodeError> {
        let Self { projection, partition, record, .. } = *self;
        let (kind, value) = match mapped.action {
            Action::Put(value) => (Kind::Put, value),
            Action::Delete | Action::Null => (Kind::Delete, ""),
            Action::Merge(merge, partial) => (Kind::Merge(merge), partial),
            Action::Truncate { .. } if projection.merges_topics() => {
                return Err(shared_truncate("several topics can feed this entity"));
            }
            Action::Truncate { sent_us } => (Kind::Truncate { sent_us }, ""),
            Action::Snapshot(edge) => (Kind::Snapshot(edge), ""),
        };
        limits::check_change(change.id, value)?;
        let origin = origin_of(change, record);
        let follows_origin = change.origin.is_some() && change.action == Action::Delete;
        let expires_at_ms =
            mapped.expires_at_ms.or_else(|| projection.settings.expiry_ms(change.id, &origin));
        let changes_key = change.has_new_id || change.needs_free_id;
        let keeps_row = change.has_new_id
            && kind == Kind::Delete
            && matches!(origin.position(), Position::Wal { .. })
            && !projection.settings.is_cache();
        let (kind, value) = match (partition.pass, kind) {
            (Pass::Ahead { .. }, Kind::Put | Kind::Delete) if !changes_key => (kind, value),
            (Pass::Ahead { .. }, _) => return Ok(None),
            // A rebuild must write this row once more, so that its new key can take it.
            (Pass::Deletes { unconsumed: u64::MAX, .. }, _) if keeps_row => return Ok(None),
            (pass, Kind::Truncate { .. }) if pass.is_ahead(record.offset) => return Ok(None),
            (Pass::Whole, _) | (_, Kind::Delete | Kind::Truncate { .. }) => (kind, value),
            (_, Kind::Put | Kind::Merge(_))
                if expires_at_ms.is_some_and(|expiry| expiry <= now_ms()) =>
            {
                (Kind::Delete, "")
            }
            _ => return Ok(None),
        };
        let Change { version, needs_predecessor, .. } = *change;
        let item = Item {
            kind,
            keyspace,
            version,
            origin,
            expires_at_ms,
            home: match version {
                Version::Change(_) => self.homes.partitioning(record, change.id),
                Version::Number(_) => None,
            },
            table: table_hash(change.table),
            follows_origin,
            needs_predecessor,
            needs_free_id: change.needs_free_id,
            keeps_row: keeps_row && partition.pass == Pass::Whole,
            follows_row: false,
        };
        Ok(Some((item, value)))
    }

    fn place(
        &self,
        item: Item,
        id: &str,
        value: &str,
        chunk: &mut Chunk,
    ) -> Result<(), DecodeError> {
        let start = chunk.text.len();
        chunk.text.push_str(value);
        let middle = chunk.text.len();
        if matches!(item.kind, Kind::Put | Kind::Delete | Kind::Merge(_)) {
            let keyspace = &self.partition.topic.keyspaces[item.keyspace];
            self.projection.identity.push_key(keyspace, id, &mut chunk.text)?;
        }
        chunk.items.push(Placed { item, key: middle..chunk.text.len(), value: start..middle });
        Ok(())
    }
}

/// The change's place in its log.
fn origin_of(change: &Change<'_>, record: &Record<'_>) -> ChangeVersion {
    match change.version {
        Version::Change(place) => place,
        Version::Number(_) => change.origin.unwrap_or_else(|| record.place()),
    }
}

/// The lower 32 bits of the name's XXH3 hash, which a TRUNCATE's floor stores.
fn table_hash(table: &str) -> Option<NonZero<u32>> {
    if table.is_empty() {
        return None;
    }
    NonZero::new(xxhash_rust::xxh3::xxh3_64(table.as_bytes()) as u32)
}
