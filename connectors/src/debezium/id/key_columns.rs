//! Builds ids from the columns that `key_columns` names.

use std::borrow::Cow;
use std::sync::Arc;

use ifnewer_core::IdBuilder;

use super::{Ids, Key, no_key};
use crate::debezium::DebeziumSettings;
use crate::debezium::event::{Event, Op};
use crate::decoding::key::{is_struct, key_member};
use crate::decoding::topic_facts::TopicFacts;
use crate::{Database, DecodeError, Document, json, push_id_part, push_key};

pub(super) struct KeyColumns {
    settings: Arc<DebeziumSettings>,
    current: IdBuilder,
    former: IdBuilder,
}

impl KeyColumns {
    pub(super) fn new(settings: Arc<DebeziumSettings>) -> Self {
        Self { settings, current: IdBuilder::default(), former: IdBuilder::default() }
    }

    pub(super) fn read(
        &mut self,
        key: Key<'_>,
        event: &Event<'_>,
        topic: &mut TopicFacts,
    ) -> Result<Ids<'_>, DecodeError> {
        let Some(row) = event.row() else { return self.read_without_row(key, topic) };
        let key = match key {
            Err(DecodeError::Bad(_)) => None,
            key => key?,
        };
        let Self { settings, current, former } = self;
        let has_id = push_columns(settings, Some((row, event)), key, current)?;
        // A bare key has no name, so only its value can show that it is the key column.
        if let Some(key) = key.filter(|key| !is_struct(*key) && !topic.has_other_keys) {
            let is_read = push_bare_key(settings, key, former).is_ok();
            topic.has_other_keys = !is_read || former.as_str() != current.as_str();
        }
        // Debezium sends a change of the record's key as a delete and a create.
        let is_within_key = || key.is_some_and(|key| is_within(settings, key, topic));

        let mut had_id = false;
        match (event.op, event.before) {
            (Op::Update, Some(before)) => {
                had_id = push_columns(settings, Some((before, event)), key, former)?;
            }
            (Op::Update, None) if !event.is_flattened && !is_within_key() => {
                return Err(no_old_row(event.database));
            }
            (Op::Update | Op::Unknown, None) if !has_id && !is_within_key() => {
                return Err(DecodeError::bad(
                    "key_columns: all are NULL, and a flattened row does not say which id it had \
                     before; read a topic with Debezium's envelope instead",
                ));
            }
            (Op::Delete, _)
                if record_may_lack_columns(settings, event, key, has_id)? && !is_within_key() =>
            {
                return Err(no_old_row(event.database));
            }
            _ => {}
        }
        // The delete of a row without an id is still emitted, with an id of NULLs that no row has.
        // The consumer then ignores the tombstone that follows the delete.
        let current = (has_id || event.op == Op::Delete).then_some(current.as_str());
        let has_moved = had_id && Some(former.as_str()) != current;
        let former = has_moved.then_some(former.as_str());
        Ok(Ids { current, former, key_fields: "" })
    }

    fn read_without_row(
        &mut self,
        key: Key<'_>,
        topic: &TopicFacts,
    ) -> Result<Ids<'_>, DecodeError> {
        let Self { settings, current, .. } = self;
        let key = key?.ok_or_else(no_key)?;
        let has_id = if !is_struct(key) && is_within(settings, key, topic) {
            push_bare_key(settings, key, current).map(|()| true)
        } else {
            push_columns(settings, None, Some(key), current)
        };
        let has_id = has_id.map_err(|error| {
            DecodeError::bad(format_args!(
                "{error}, and its key does not name the row either. Flatten with \
                 delete.tombstone.handling.mode=rewrite, or put these columns into the key with \
                 Debezium's message.key.columns"
            ))
        })?;
        Ok(Ids { current: has_id.then_some(current.as_str()), ..Ids::default() })
    }
}

/// Whether a delete's old row may hold only the record's key, with filler in the other columns.
fn record_may_lack_columns(
    settings: &DebeziumSettings,
    event: &Event<'_>,
    key: Option<Document<'_>>,
    has_id: bool,
) -> Result<bool, DecodeError> {
    if settings.full_old_rows || key.is_none() {
        return Ok(false);
    }
    if has_id {
        return event.before_is_filler(key);
    }
    let always_logs_old_rows = matches!(event.database, Database::MySql | Database::SqlServer);
    Ok(!always_logs_old_rows && event.old_row(key)?.is_only_key)
}

fn no_old_row(database: Database) -> DecodeError {
    DecodeError::bad(format_args!(
        "the change does not carry the old values of key_columns; {}. If that is done, and this is \
         the delete of a row that was empty apart from its key, set full_old_rows = true",
        database.old_row_remedy()
    ))
}

/// Whether the record's key holds all the `key_columns`.
fn is_within(settings: &DebeziumSettings, key: Document<'_>, topic: &TopicFacts) -> bool {
    if !is_struct(key) {
        return settings.key_columns.len() == 1 && !topic.has_other_keys;
    }
    settings.key_columns.iter().all(|column| matches!(key_member(key, column), Ok(Some(_))))
}

/// Builds the id from a key that is the only key column.
fn push_bare_key(
    settings: &DebeziumSettings,
    key: Document<'_>,
    id: &mut IdBuilder,
) -> Result<(), DecodeError> {
    let schema = settings.types.of(&settings.key_columns[0], key.schema);
    push_key(id.clear(), Document { schema, ..key }, |_, _, _| Ok(()))
}

/// Builds the id, and returns whether any part of it is not NULL. A column that the row lacks is
/// taken from the key, where a transformation may have added it.
fn push_columns(
    settings: &DebeziumSettings,
    row: Option<(&str, &Event<'_>)>,
    key: Option<Document<'_>>,
    id: &mut IdBuilder,
) -> Result<bool, DecodeError> {
    id.clear();
    let mut has_value = false;
    for column in &settings.key_columns {
        let mut found = None;
        if let Some((row, event)) = row {
            found = json::member(row, column)?.map(|value| (Cow::Borrowed(value), event.row_type));
        }
        if let (None, Some(key)) = (&found, key) {
            found = key_member(key, column)?.map(|value| (value, key.schema));
        }
        let (value, schema) = found.ok_or_else(|| {
            DecodeError::bad(format_args!("key_columns: the record has no column {column:?}"))
        })?;
        has_value |= value != "null";
        push_id_part(id, &value, settings.type_of(column, schema))?;
    }
    Ok(has_value)
}
