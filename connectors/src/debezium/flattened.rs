//! Reads the rows of `ExtractNewRecordState` and `ExtractNewDocumentState`. These transformations
//! keep parts of the envelope in fields and headers whose names begin with `__`.

use super::event::{Event, Op};
use super::source::{Field, Source, micros};
use super::whole_rows;
use crate::json::Members;
use crate::{DecodeError, Document, Record, Type};

/// Whether the transformation added this field. `__v` is Mongoose's, and belongs to the document.
pub(super) fn is_added(name: &str) -> bool {
    name.starts_with("__") && name != "__v"
}

/// Whether the transformation added a field or a header that proves that the value is a row.
pub(super) fn is_marked(record: &Record<'_>, members: &Members<'_>) -> bool {
    let is_mark = |name: &[u8]| matches!(name, b"__op" | b"__deleted");
    members.iter().any(|(name, _)| is_mark(name.as_bytes()))
        || record.headers().any(|(name, _)| is_mark(name))
}

#[derive(Default)]
struct AddedFields<'a> {
    op: Field<'a>,
    deleted: Field<'a>,
    ts_ms: Field<'a>,
    ts_us: Field<'a>,
    source: Source<'a>,
}

impl<'a> AddedFields<'a> {
    fn from_headers(record: &Record<'a>) -> Self {
        let mut added = Self::default();
        for (name, value) in record.headers() {
            if let (Ok(name), Some(Ok(value))) = (str::from_utf8(name), value.map(str::from_utf8)) {
                added.take(name, value);
            }
        }
        added
    }

    fn take(&mut self, name: &str, value: &'a str) {
        let field = match name.strip_prefix("__") {
            Some("op") => &mut self.op,
            Some("deleted") => &mut self.deleted,
            Some("ts_ms") => &mut self.ts_ms,
            Some("ts_us") => &mut self.ts_us,
            Some("debezium.context.connectorName") => &mut self.source.connector,
            Some(name) => match Source::accessor(name.strip_prefix("source_").unwrap_or(name)) {
                Some(accessor) => accessor(&mut self.source),
                None => return,
            },
            None => return,
        };
        *field = Field::new(value);
    }

    fn into_event(self, op: Op, row: Option<&'a str>, row_type: &'a Type) -> Event<'a> {
        let (before, after) = if op == Op::Delete { (row, None) } else { (None, row) };
        let sent_us = micros(self.ts_us, self.ts_ms).unwrap_or(0);
        Event {
            op,
            before,
            after,
            update: None,
            row_type,
            is_flattened: true,
            database: self.source.database(),
            source: self.source,
            sent_us,
        }
    }
}

pub(super) fn row<'a>(
    record: &Record<'a>,
    value: Document<'a>,
    members: &Members<'a>,
) -> Result<Event<'a>, DecodeError> {
    let mut added = AddedFields::from_headers(record);
    for (name, value) in members {
        added.take(name, value);
    }
    whole_rows::refuse_cassandra(&added.source)?;
    let op = match (added.deleted.text(), added.op.text()) {
        (Some("true"), _) => Op::Delete,
        (_, Some(code)) => Op::parse(code)?,
        _ => Op::Unknown,
    };
    Ok(added.into_event(op, Some(value.text), value.schema))
}

/// Reads a tombstone. If the transformation made it from a delete, its headers may hold the
/// position.
pub(super) fn null<'a>(record: &Record<'a>) -> Event<'a> {
    AddedFields::from_headers(record).into_event(Op::Null, None, Type::plain())
}
