//! What the records of an entity have shown so far: their tables, the order of their keys' fields,
//! and their columns.
//!
//! A connector sees one record at a time, but some records are wrong only in comparison with
//! earlier ones. So these facts are kept in Redis, where every consumer and every command finds
//! them. A decoder marks each record that shows something new, and the writer checks those records
//! in the order of the log.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use ifnewer_connectors::{Advice, DecodeError, KnownColumns, NewColumns};
use ifnewer_store::Keyspace;
use ifnewer_store::metadata::Kind;
use serde::{Deserialize, Serialize};

use super::Metadata;
use crate::runtime::lock;
use crate::view::partition::Partition;
use crate::view::topic::Topic;

/// Two tables are enough to know that an entity has several.
const MAX_TABLES: usize = 2;
const MAX_KEY_ORDERS: usize = 64;
/// Kafka allows 4 KB of metadata in a commit by default, and the schema is only a part of it.
const MAX_COMMITTED_BYTES: usize = 1500;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct KnownSchema {
    tables: BTreeSet<String>,
    /// For each set of fields that a key has had, their names in the order of the id's parts.
    key_orders: Vec<String>,
    pub(crate) columns: KnownColumns,
    /// Some record has changed only a part of its row.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_merges: bool,
}

/// Something that a record shows, and that its decoder did not know.
pub(crate) enum SchemaNews {
    Table(String),
    KeyFields(String),
    Columns {
        output: usize,
        columns: Box<NewColumns>,
    },
    /// A TRUNCATE is always checked against the tables that Redis knows at that moment.
    Truncate,
    Merge,
}

/// This process's copy of one keyspace's [`KnownSchema`]. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct SharedSchema(Arc<Mutex<Arc<KnownSchema>>>);

impl SharedSchema {
    pub(crate) fn get(&self) -> Arc<KnownSchema> {
        lock(&self.0).clone()
    }

    pub(crate) fn set(&self, known: KnownSchema) {
        *lock(&self.0) = Arc::new(known);
    }
}

impl SchemaNews {
    /// Returns roughly how many bytes of memory this holds.
    pub(crate) fn size(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Table(text) | Self::KeyFields(text) => text.len(),
                Self::Columns { columns, .. } => columns.size(),
                Self::Truncate | Self::Merge => 0,
            }
    }
}

pub(crate) fn schema_key(keyspace: &Keyspace) -> String {
    Kind::Schema.key(keyspace)
}

fn sorted_fields(order: &str) -> Vec<&str> {
    let mut fields: Vec<_> = order.split(',').collect();
    fields.sort_unstable();
    fields
}

impl KnownSchema {
    pub(crate) async fn read(metadata: &Metadata, keyspace: &Keyspace) -> Result<Self> {
        Ok(metadata.read_json(&[schema_key(keyspace)]).await?.remove(0).unwrap_or_default())
    }

    /// Restores the known schemas of the keyspaces of `topic` in Redis, from this process's copy
    /// and from the `committed` ones.
    pub(crate) async fn restore(
        metadata: &Metadata,
        topic: &Topic,
        committed: &[&Self],
    ) -> Result<()> {
        for (keyspace, output) in topic.written() {
            let remembered = output.schema.get();
            let restore = |known: &mut Self| {
                known.merge(&remembered);
                for schema in committed {
                    known.merge_source(schema);
                    if keyspace == topic.newest() {
                        known.columns.merge(&schema.columns);
                    }
                }
            };
            output.schema.set(metadata.update(&schema_key(keyspace), restore).await?);
        }
        Ok(())
    }

    /// Adds the known schema to the next commits of `partitions`, where it survives a flush of
    /// Redis.
    pub(crate) fn add_to_commits(partitions: &[Arc<Partition>]) {
        for partitions in partitions.chunk_by(|a, b| Arc::ptr_eq(&a.topic, &b.topic)) {
            let Some((_, newest)) = partitions[0].topic.written().last() else { continue };
            let known = newest.schema.get().for_commit();
            for partition in partitions {
                partition.recovery().schema.clone_from(&known);
            }
        }
    }

    /// Returns as much of the schema as fits into a commit.
    fn for_commit(&self) -> Self {
        let fits = |known: &Self| {
            serde_json::to_string(known).is_ok_and(|text| text.len() <= MAX_COMMITTED_BYTES)
        };
        let without_columns = Self { columns: KnownColumns::default(), ..self.clone() };
        [self.clone(), without_columns].into_iter().find(fits).unwrap_or_default()
    }

    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn has_several_tables(&self) -> bool {
        self.tables.len() > 1
    }

    /// Returns the table, if records have named exactly one.
    pub(crate) fn only_table(&self) -> Option<&str> {
        self.tables.first().filter(|_| !self.has_several_tables()).map(String::as_str)
    }

    pub(crate) fn knows_table(&self, table: &str) -> bool {
        table.is_empty() || self.has_several_tables() || self.tables.contains(table)
    }

    pub(crate) fn knows_key_fields(&self, order: &str) -> bool {
        order.is_empty() || self.key_orders.iter().any(|known| known == order)
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.merge_source(other);
        self.columns.merge(&other.columns);
    }

    /// Merges the facts that do not depend on the mapping of a key version.
    fn merge_source(&mut self, other: &Self) {
        self.has_merges |= other.has_merges;
        for table in &other.tables {
            self.add_table(table);
        }
        for order in &other.key_orders {
            // Where the two disagree, the order that is known here stays.
            let _ = self.add_key_fields(order);
        }
    }

    fn add_table(&mut self, table: &str) {
        if self.tables.len() < MAX_TABLES {
            self.tables.insert(table.to_owned());
        }
    }

    /// Adds an order of key fields. If the same fields are known in another order, that order is
    /// the error.
    fn add_key_fields(&mut self, order: &str) -> Result<(), String> {
        let fields = sorted_fields(order);
        match self.key_orders.iter().find(|known| sorted_fields(known) == fields) {
            Some(known) if known != order => Err(known.clone()),
            None if self.key_orders.len() < MAX_KEY_ORDERS => {
                self.key_orders.push(order.to_owned());
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Learns what one record shows in the key version of `output`, or says why that record is bad.
    pub(crate) fn admit(
        &mut self,
        news: &[SchemaNews],
        output: usize,
        advice: &Advice,
    ) -> Result<(), DecodeError> {
        for one in news {
            match one {
                SchemaNews::Table(table) => self.add_table(table),
                SchemaNews::Merge => self.has_merges = true,
                SchemaNews::KeyFields(order) => {
                    if let Err(known) = self.add_key_fields(order) {
                        return Err(reordered_key(&known, order, advice));
                    }
                }
                SchemaNews::Columns { output: own, columns } if *own == output => {
                    self.columns.check(columns)?;
                    self.columns.learn(columns);
                }
                SchemaNews::Truncate if self.has_several_tables() => {
                    let such_as = format!("tables such as {:?} feed this entity", self.tables);
                    return Err(shared_truncate(&such_as));
                }
                SchemaNews::Columns { .. } | SchemaNews::Truncate => {}
            }
        }
        Ok(())
    }
}

fn reordered_key(known: &str, order: &str, advice: &Advice) -> DecodeError {
    let columns: Vec<_> = known.split(',').collect();
    DecodeError::bad(format_args!(
        "its key has its fields in the order {order:?}, and earlier keys had {known:?}, so it \
         would get another row's id; {}",
        (advice.name_key_order)(&columns)
    ))
}

/// Returns the error for a TRUNCATE that may concern only some of an entity's rows.
pub(crate) fn shared_truncate(why: &str) -> DecodeError {
    DecodeError::bad(format_args!(
        "it is a TRUNCATE of one table, but {why}, and stored rows do not say which table they \
         came from; skip the record, have every row of all these tables sent again, and then \
         remove the rest with ifnewer prune"
    ))
}
