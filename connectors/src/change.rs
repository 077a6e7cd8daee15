use ifnewer_store::{ChangeVersion, Version};

/// Stands for a column that a [`Merge::Columns`] row does not carry.
pub const UNAVAILABLE: &str = r#""__debezium_unavailable_value""#;

/// How deeply a value may be nested. MongoDB stops at 100, and many JSON readers at 128.
pub const MAX_DEPTH: usize = 120;

/// What a record means for one id.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Change<'a> {
    /// The last part of the key. [`ifnewer_store::IdBuilder`] joins the parts of a composite one.
    pub id: &'a str,
    /// Orders the changes of this id.
    pub version: Version,
    /// What to do.
    pub action: Action<'a>,
    /// For a version that is a number: the record's place at a source whose changes come in order.
    pub origin: Option<ChangeVersion>,
    /// For a merge with a version that is a number: the stored version must be exactly one lower.
    pub needs_predecessor: bool,
}

impl<'a> Change<'a> {
    /// A change with no origin of its own.
    pub fn new(id: &'a str, version: impl Into<Version>, action: Action<'a>) -> Self {
        Self { id, version: version.into(), action, origin: None, needs_predecessor: false }
    }

    /// Sets the id's whole value, which must be valid JSON.
    pub fn put(id: &'a str, version: impl Into<Version>, json: &'a str) -> Self {
        Self::new(id, version, Action::Put(json))
    }

    /// Deletes the id.
    pub fn delete(id: &'a str, version: impl Into<Version>) -> Self {
        Self::new(id, version, Action::Delete)
    }
}

/// What a change does. Every text is valid JSON.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action<'a> {
    /// Sets the whole value.
    Put(&'a str),
    /// Deletes.
    Delete,
    /// A null value. It deletes, except directly after the delete event of the same record key.
    /// There it is only a hint for compaction, and lacks the position that exposes a repeat.
    Null,
    /// Changes part of the stored value, exactly once.
    Merge(Merge, &'a str),
    /// Deletes every id of the entity that is older than the change. The id is ignored.
    Truncate {
        /// When the connector sent it, in microseconds since the epoch. Snapshot rows have only
        /// this clock to be compared by.
        sent_us: i64,
    },
    /// Marks where a full snapshot of the entity begins or ends. The id is ignored.
    Snapshot(SnapshotEdge),
}

/// How a partial change meets the stored value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Merge {
    /// A whole row, in which each [`UNAVAILABLE`] column keeps its stored value, or
    /// [`UNAVAILABLE`] alone, which keeps all of it.
    Columns,
    /// A JSON merge patch (RFC 7396).
    Patch,
    /// An event for [`crate::Connector::fold`].
    Fold,
}

/// An end of a snapshot.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SnapshotEdge {
    /// Its first row.
    First,
    /// Its last row.
    Last,
}
