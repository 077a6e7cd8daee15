//! A change event, and Debezium's envelope that carries it.

use ifnewer_core::{ChangeVersion, Position};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::source::{Field, Source, micros};
use super::{flattened, recognition, whole_rows};
use crate::decoding::key::{is_struct, key_member};
use crate::{Database, DecodeError, Document, Record, SnapshotEdge, Type, json};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Op {
    Read,
    Create,
    Update,
    Delete,
    Truncate,
    /// A Kafka tombstone.
    Null,
    /// A flattened row that does not name its operation.
    Unknown,
}

impl Op {
    pub(super) fn parse(code: &str) -> Result<Self, DecodeError> {
        Ok(match code {
            "r" => Self::Read,
            "c" => Self::Create,
            "u" => Self::Update,
            "d" => Self::Delete,
            "t" => Self::Truncate,
            _ => return Err(DecodeError::bad("\"op\" is none of r, c, u, d, t and m")),
        })
    }
}

/// A change of a row, read from an envelope or from a flattened row.
pub(super) struct Event<'a> {
    pub op: Op,
    pub before: Option<&'a str>,
    pub after: Option<&'a str>,
    /// MongoDB's `updateDescription`.
    pub update: Option<&'a str>,
    pub row_type: &'a Type,
    /// The row may hold `__` fields.
    pub is_flattened: bool,
    pub source: Source<'a>,
    pub database: Database,
    /// When Debezium processed the event, in microseconds since the epoch, or 0 if that is unknown.
    pub sent_us: i64,
}

/// What an old row holds.
pub(super) struct OldRow {
    pub columns: usize,
    /// Every column outside the record's key is NULL or its type's zero.
    pub is_only_key: bool,
}

/// Whether a value is NULL or its type's zero, which Debezium sends for a column that was not logged.
pub(super) fn is_zero(value: &str) -> bool {
    matches!(value, "null" | "0" | "0.0" | "false" | "[]" | "{}")
        || matches!(value, r#""""# | r#""AA==""# | r#""{}""#)
        || value.starts_with(r#""1970-01-01T00:00:00"#)
}

#[derive(Debug, Default, Deserialize)]
pub(super) struct Envelope<'a> {
    #[serde(borrow)]
    pub before: Option<&'a RawValue>,
    pub after: Option<&'a RawValue>,
    #[serde(rename = "updateDescription")]
    pub update: Option<&'a RawValue>,
    pub patch: Option<&'a RawValue>,
    #[serde(default)]
    pub source: Source<'a>,
    pub op: &'a str,
    #[serde(default)]
    pub ts_ms: Field<'a>,
    #[serde(default)]
    pub ts_us: Field<'a>,
}

impl<'a> Event<'a> {
    /// The row that identifies the event: the new one, or the old one if there is none.
    pub(super) fn row(&self) -> Option<&'a str> {
        self.after.or(self.before)
    }

    pub(super) fn place(&self, record: &Record<'_>) -> ChangeVersion {
        let time = self.source.time_us();
        let position = match self.op {
            Op::Read => Position::Snapshot { sent_us: self.sent_us.try_into().unwrap_or(0) },
            // A position without its time could be from before the database was restored. A
            // position without its operation could belong to a snapshot row. Neither is used.
            _ if time.is_none() || self.op == Op::Unknown => Position::None,
            _ => self.source.position(self.is_flattened),
        };
        record.place().with_source(time.unwrap_or(0), position).in_database(self.source.series())
    }

    /// Whether the old row looks made up. If PostgreSQL did not log the old row, Debezium sends the
    /// key and fills the NOT NULL columns with zeros. A real row can look the same.
    pub(super) fn before_is_filler(&self, key: Option<Document<'_>>) -> Result<bool, DecodeError> {
        if self.database != Database::Postgres {
            return Ok(false);
        }
        let old = self.old_row(key)?;
        Ok(old.columns > 2 && old.is_only_key)
    }

    /// Describes the old row. A key that does not name its columns counts as one column.
    pub(super) fn old_row(&self, key: Option<Document<'_>>) -> Result<OldRow, DecodeError> {
        let key = key.filter(|key| is_struct(*key));
        let mut columns = 0;
        // The columns outside the key that hold a real value. Counting stops at two.
        let mut filled = 0;
        json::members(self.before.unwrap_or("{}"), |name, value| {
            if self.is_flattened && flattened::is_added(&name) {
                return Ok(());
            }
            columns += 1;
            let is_in_key = |key| matches!(key_member(key, &name), Ok(Some(_)));
            if !is_zero(value) && filled < 2 && !key.is_some_and(is_in_key) {
                filled += 1;
            }
            Ok(())
        })?;
        Ok(OldRow { columns, is_only_key: filled <= usize::from(key.is_none()) })
    }

    /// Whether this is the create that Debezium makes of an update of the record's key.
    pub(super) fn follows_key_change(&self, record: &Record<'_>) -> bool {
        self.op == Op::Create && record.header("__debezium.oldkey").is_some()
    }

    /// Whether this is the delete that Debezium makes of an update of the record's key.
    pub(super) fn precedes_key_change(&self, record: &Record<'_>) -> bool {
        self.op == Op::Delete && record.header("__debezium.newkey").is_some()
    }

    pub(super) fn snapshot_edge(&self) -> Option<SnapshotEdge> {
        match self.source.snapshot.text().filter(|_| self.op == Op::Read)? {
            "first" | "first_in_data_collection" => Some(SnapshotEdge::First),
            "last" | "last_in_data_collection" => Some(SnapshotEdge::Last),
            _ => None,
        }
    }
}

impl<'a> Envelope<'a> {
    pub(super) fn into_event(self, schema: &'a Type) -> Result<Option<Event<'a>>, DecodeError> {
        whole_rows::refuse_cassandra(&self.source)?;
        if self.op == "m" {
            return Ok(None);
        }
        if self.patch.is_some() {
            return Err(DecodeError::bad(
                "the patches of MongoDB's capture.mode=oplog are not supported",
            ));
        }
        let [before, after, update] =
            [self.before, self.after, self.update].map(|json| json.map(RawValue::get));
        let is_union = |field: Field<'_>| field.text().is_some_and(|text| text.starts_with('{'));
        if is_union(self.ts_ms)
            || is_union(self.source.snapshot)
            || after.or(before).is_some_and(recognition::is_wrapped_row)
        {
            return Err(DecodeError::bad(recognition::AVRO_JSON));
        }
        Ok(Some(Event {
            op: Op::parse(self.op)?,
            before,
            after,
            update,
            row_type: schema.declared_member("after"),
            is_flattened: false,
            database: self.source.database(),
            source: self.source,
            sent_us: micros(self.ts_us, self.ts_ms).unwrap_or(0),
        }))
    }
}
