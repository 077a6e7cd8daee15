//! Lets the framework ask a connector's source to send rows again.

use super::Record;
use crate::{Database, DecodeError};

/// Builds the signals that request a snapshot, and reads what the source answers.
///
/// The source is expected to scan one table at a time, and to report each scan's start and end in
/// notifications.
pub trait Signals: Send {
    /// Returns the table that feeds `topic`, if it can be told. `sample` is one of the topic's last
    /// records, if it has any. `known` is the [`crate::Change::table`] of earlier records.
    fn table(
        &mut self,
        topic: &str,
        known: Option<&str>,
        sample: Option<&Record<'_>>,
    ) -> Result<Option<SourceTable>, DecodeError>;

    /// Whether a signal can ask for the row of this id alone.
    fn can_select(&self, table: &SourceTable, id: &str) -> bool;

    /// Returns the value of a signal that asks for the rows of `ids`. It asks for the whole table
    /// if there are none, or if one of them cannot be selected.
    fn request(&self, signal_id: &str, table: &SourceTable, ids: &[String]) -> String;

    /// Returns the id of a record of the signal topic, if that record requests a snapshot.
    fn signal_id(&self, signal: &Record<'_>) -> Option<String>;

    /// Reads a record of the notification topic. It returns `None` if it is about no snapshot.
    fn notification(&mut self, record: &Record<'_>) -> Result<Option<Notification>, DecodeError>;

    /// Returns the id that a record's key alone gives. It is asked for a bad record.
    fn id_in_key(&mut self, record: &Record<'_>) -> Option<String>;

    /// Says what a record of a table's own topic shows about its row.
    fn row_event(&mut self, record: &Record<'_>) -> Result<RowEvent, DecodeError>;
}

/// A table, as signals name it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceTable {
    /// The name of the source that reads the table. It is the key of that source's signals.
    pub source: String,
    /// The table's name in signals and notifications.
    pub name: String,
    /// The columns that make an id. It is empty if they are unknown, or if an id does not hold
    /// their values as the database writes them.
    pub key_columns: Vec<String>,
    /// The kind of database.
    pub database: Database,
}

/// What a source says about a snapshot.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Notification {
    /// The name of the source.
    pub source: String,
    /// The id of the last signal that the source had received. If signals overlap, it is not that
    /// of the signal which is being served.
    pub signal_id: String,
    /// What has happened.
    pub event: SnapshotEvent,
}

/// A step of a snapshot.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SnapshotEvent {
    /// A signal has arrived while no snapshot was running.
    Started,
    /// The source has read some more rows of a table.
    Chunk {
        /// The key of the last of them.
        last_key: String,
        /// That key was the table's highest when the scan began.
        is_last: bool,
    },
    /// The snapshot is still running.
    InProgress,
    /// The scan of one table has ended.
    Scanned {
        /// The table's name.
        table: String,
        /// How many rows the source has read, or its word for why the scan has failed.
        rows: Result<u64, String>,
        /// How many rows the source may wrongly add to the count of its next scan.
        left_over: u64,
    },
    /// No snapshot is running any more. This says nothing about its success.
    Ended,
}

/// What a record shows about its row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RowEvent {
    /// A snapshot has read the row.
    Snapshot,
    /// The row has changed. It existed before and after the change.
    Update,
    /// The row was created or deleted, or the record is about no row.
    Other,
    /// The record holds a row, but does not say why it was sent.
    Unknown,
}
