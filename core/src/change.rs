//! What a connector makes of a record.

use crate::{ChangeVersion, Number, Version};

/// The placeholder for a column that a [`Merge::Columns`] row does not carry.
pub const UNAVAILABLE: &str = r#""__debezium_unavailable_value""#;

/// What a record means for one id.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Change<'a> {
    /// The last part of the key. [`crate::IdBuilder`] joins the parts of a composite one.
    pub id: &'a str,
    /// Orders the changes of this id.
    pub version: Version,
    /// What to do with the id's row.
    pub action: Action<'a>,
    /// The record's place in the log. Set it if the version is a number and the source sends the
    /// changes of an id in order.
    pub origin: Option<ChangeVersion>,
    /// Requires the stored version to be exactly one lower. It applies to a merge whose version is
    /// a number.
    pub needs_predecessor: bool,
    /// The entity that the change belongs to, where one topic holds several. A projection with one
    /// entity takes only the changes that name that entity. If it is empty, every projection does.
    pub entity: &'a str,
    /// The qualified name of the source table, such as `shop.public.orders`. It is empty if the
    /// record names no table.
    pub table: &'a str,
    /// The names of the key's fields, joined with commas, if the id has two or more parts that
    /// follow the key's own order. It is empty if the configuration gives the order.
    pub key_fields: &'a str,
    /// The row had another id until this change, so no other row should hold the id yet.
    pub needs_free_id: bool,
    /// The change is a delete whose row lives on under another id. The change that brings it there
    /// has the same PostgreSQL position, and takes its [`UNAVAILABLE`] columns from this row.
    pub has_new_id: bool,
}

impl<'a> Change<'a> {
    /// Creates a change with the default for every other field.
    pub fn new(id: &'a str, version: impl Into<Version>, action: Action<'a>) -> Self {
        Self {
            id,
            version: version.into(),
            action,
            origin: None,
            needs_predecessor: false,
            entity: "",
            table: "",
            key_fields: "",
            needs_free_id: false,
            has_new_id: false,
        }
    }

    /// Sets the id's whole value, which must be valid JSON.
    pub fn put(id: &'a str, version: impl Into<Version>, json: &'a str) -> Self {
        Self::new(id, version, Action::Put(json))
    }

    /// Deletes the id.
    pub fn delete(id: &'a str, version: impl Into<Version>) -> Self {
        Self::new(id, version, Action::Delete)
    }

    /// Deletes an id whose versions are numbers, for a record that has no number. The delete takes
    /// the version of the stored row, if that row came from an earlier record.
    pub fn delete_unversioned(id: &'a str) -> Self {
        Self::delete(id, Number::LOWEST)
    }
}

/// What a change does. Every text is valid JSON.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action<'a> {
    /// Sets the whole value.
    Put(&'a str),
    /// Deletes the row.
    Delete,
    /// A Kafka tombstone. It deletes the row, unless it directly follows the delete event of the
    /// same record key. In that case it is only a hint for compaction, and is ignored because it
    /// lacks the position that would expose a repeat.
    Null,
    /// Changes part of the stored value, exactly once.
    Merge(Merge, &'a str),
    /// Deletes every id of the entity that is older than the change. The id is ignored.
    Truncate {
        /// When the source connector sent the TRUNCATE, in microseconds since the epoch. Snapshot
        /// rows have no position, so they are compared with this time.
        sent_us: i64,
    },
    /// Marks where a full snapshot of the entity begins or ends. The id is ignored.
    Snapshot(SnapshotEdge),
}

/// How a partial change is applied to the stored value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Merge {
    /// A whole row, in which each [`UNAVAILABLE`] column keeps its stored value. If the text is
    /// just [`UNAVAILABLE`], the whole stored value is kept.
    Columns,
    /// A JSON merge patch (RFC 7396).
    Patch,
    /// An event for the connector's `fold` method.
    Fold,
}

/// The beginning or the end of a snapshot.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SnapshotEdge {
    /// The snapshot's first row.
    First,
    /// The snapshot's last row.
    Last,
}
