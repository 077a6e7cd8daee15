//! The rows of `ExtractNewRecordState` and `ExtractNewDocumentState`, which keep what is left of
//! the envelope in `__` fields and headers.

use std::borrow::Cow;

use super::event::{Event, Op};
use super::source::{Field, Source, micros};
use crate::{DecodeError, Document, Record, Type};

/// Whether the transformation added this field. `__v` is Mongoose's, and belongs to the document.
pub(super) fn is_added(name: &str) -> bool {
    name.starts_with("__") && name != "__v"
}

#[derive(Default)]
struct Added<'a> {
    op: Field<'a>,
    deleted: Field<'a>,
    ts_ms: Field<'a>,
    ts_us: Field<'a>,
    source: Source<'a>,
}

impl<'a> Added<'a> {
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
            Some(name) => match Source::slot(name.strip_prefix("source_").unwrap_or(name)) {
                Some(slot) => slot(&mut self.source),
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
            source: self.source,
            sent_us,
        }
    }
}

pub(super) fn row<'a>(
    record: &Record<'a>,
    value: Document<'a>,
    members: &[(Cow<'a, str>, &'a str)],
) -> Result<Event<'a>, DecodeError> {
    let mut added = Added::from_headers(record);
    for (name, value) in members {
        added.take(name, value);
    }
    let op = match (added.deleted.text(), added.op.text()) {
        (Some("true"), _) => Op::Delete,
        (_, Some(code)) => Op::parse(code)?,
        _ => Op::Unknown,
    };
    Ok(added.into_event(op, Some(value.text), value.schema))
}

/// A delete that was turned into a null keeps its position in the headers, if any were added.
pub(super) fn null<'a>(record: &Record<'a>) -> Event<'a> {
    Added::from_headers(record).into_event(Op::Null, None, Type::plain())
}
