//! The id of the row that an event is about.

use std::sync::Arc;

use ifnewer_store::IdBuilder;

use super::event::{Event, Op};
use super::{DebeziumSettings, mongo};
use crate::{DecodeError, Document, Reader, Record, Type, json, push_id_part, push_key};

pub(super) struct Ids<'a> {
    pub current: &'a str,
    /// The id before an update of the `key_columns`. Debezium splits only a change of its own key.
    pub former: Option<&'a str>,
}

pub(super) struct Identity {
    settings: Arc<DebeziumSettings>,
    keys: Reader,
    current: IdBuilder,
    former: IdBuilder,
    last: LastSeen,
}

/// What the topic's last event said about its source, for the records that say nothing.
#[derive(Default)]
struct LastSeen {
    topic: String,
    table: String,
    is_mongo: Option<bool>,
    has_many_tables: bool,
}

impl LastSeen {
    fn update(&mut self, record: &Record<'_>, event: &Event<'_>) {
        if self.topic != record.topic {
            *self = Self { topic: record.topic.to_owned(), ..Self::default() };
        }
        if event.source.has_connector() {
            self.is_mongo = Some(event.source.is_mongo());
        }
        if let Some(table) = event.source.table.text().filter(|table| *table != self.table) {
            self.has_many_tables |= !self.table.is_empty();
            table.clone_into(&mut self.table);
        }
    }
}

impl Identity {
    pub(super) fn new(settings: Arc<DebeziumSettings>, keys: Reader) -> Self {
        let (current, former, last) = Default::default();
        Self { settings, keys, current, former, last }
    }

    pub(super) fn check_one_table(
        &mut self,
        record: &Record<'_>,
        event: &Event<'_>,
    ) -> Result<(), DecodeError> {
        self.last.update(record, event);
        if self.last.has_many_tables {
            return Err(DecodeError::bad(
                "a TRUNCATE of one of several tables that are routed to this topic; stored rows do \
                 not say which table they came from",
            ));
        }
        Ok(())
    }

    /// `None` for the null that follows the delete in a table without a key.
    pub(super) fn read(
        &mut self,
        record: &Record<'_>,
        event: &Event<'_>,
    ) -> Result<Option<Ids<'_>>, DecodeError> {
        self.last.update(record, event);
        let Self { settings, current, former, .. } = self;
        let by_columns = !settings.key_columns.is_empty();
        if by_columns && let Some(row) = event.row() {
            from_columns(settings, row, event.row_type, current)?;
            let before = event.before.filter(|_| event.op == Op::Update);
            if let Some(before) = before {
                from_columns(settings, before, event.row_type, former)?;
            } else if event.op == Op::Update && !event.is_flattened {
                // A change of the record's key comes as a delete and a create. No other can be seen.
                let key = self.keys.read(record)?.ok_or_else(no_old_row)?;
                from_columns(settings, key.text, key.schema, former).map_err(|_| no_old_row())?;
            } else if event.op == Op::Delete
                && event.before_is_filler()?
                && let Some(key) = self.keys.read(record)?
            {
                // Of such a row, only the columns of the record's key are real.
                from_columns(settings, key.text, key.schema, current).map_err(|_| no_old_row())?;
            }
            let former =
                before.map(|_| former.as_str()).filter(|former| *former != current.as_str());
            return Ok(Some(Ids { current: current.as_str(), former }));
        }
        match self.keys.read(record)? {
            None if event.op == Op::Null => return Ok(None),
            None => {
                return Err(DecodeError::bad(
                    "the record has no key; for a table without one, set key_columns",
                ));
            }
            Some(key) if by_columns => from_columns(settings, key.text, key.schema, current)?,
            Some(key) => {
                let read = from_key(settings, key, event, self.last.is_mongo, current.clear());
                read.map_err(|error| error.within("the key"))?;
            }
        }
        Ok(Some(Ids { current: current.as_str(), former: None }))
    }
}

fn no_old_row() -> DecodeError {
    DecodeError::bad(
        "the change does not carry the old values of key_columns; run ALTER TABLE … REPLICA \
         IDENTITY FULL",
    )
}

fn from_columns(
    settings: &DebeziumSettings,
    row: &str,
    kind: &Type,
    id: &mut IdBuilder,
) -> Result<(), DecodeError> {
    id.clear();
    let mut has_value = false;
    for column in &settings.key_columns {
        let value = json::member(row, column)?;
        let value = value.ok_or_else(|| {
            DecodeError::bad(format_args!("key_columns: the record has no column {column:?}"))
        })?;
        has_value |= value != "null";
        push_id_part(id, value, settings.type_of(column, kind))?;
    }
    has_value.then_some(()).ok_or_else(|| {
        DecodeError::bad("key_columns: all are NULL; for a delete to carry them, run ALTER TABLE … REPLICA IDENTITY FULL")
    })
}

fn from_key(
    settings: &DebeziumSettings,
    key: Document<'_>,
    event: &Event<'_>,
    is_mongo: Option<bool>,
    id: &mut IdBuilder,
) -> Result<(), DecodeError> {
    push_key(id, key, |id, column, value| {
        // Any object could pass for a flattened row, so one without added fields must fit its key.
        if let (Op::Unknown, Some(row)) = (event.op, event.after)
            && !column.starts_with("__")
            && json::member(row, column)?.is_none()
            && json::member(row, "_id")?.is_none()
        {
            return Err(DecodeError::bad(format_args!(
                "the value has no column {column:?}, so it is neither a Debezium envelope nor a flattened row"
            )));
        }
        let may_be_mongo = column == "id" && is_mongo != Some(false);
        let document_id = if may_be_mongo { mongo::id(value, is_mongo)? } else { None };
        push_id_part(
            id,
            document_id.as_deref().unwrap_or(value),
            settings.type_of(column, key.schema),
        )
    })
}
