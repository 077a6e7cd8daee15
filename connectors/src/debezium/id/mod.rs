//! Finds the id of the row that an event is about.

mod key_columns;

use std::sync::Arc;

use ifnewer_core::IdBuilder;

use self::key_columns::KeyColumns;
use super::event::{Event, Op};
use super::{DebeziumSettings, mongo, recognition};
use crate::decoding::key::{KeyFields, KeyForm};
use crate::decoding::topic_facts::TopicFacts;
use crate::{Database, DecodeError, Document, Record, json, push_id_part, push_key};

/// The record's key. A key that cannot be read matters only where the id needs it.
pub(super) type Key<'a> = Result<Option<Document<'a>>, DecodeError>;

#[derive(Default)]
pub(super) struct Ids<'a> {
    /// `None` if the row has no id, because its `key_columns` are NULL.
    pub current: Option<&'a str>,
    /// The row's id before an update that changed its `key_columns`. Debezium sends a delete and a
    /// create only if the record's own key changes.
    pub former: Option<&'a str>,
    pub key_fields: &'a str,
}

pub(super) struct IdReader {
    settings: Arc<DebeziumSettings>,
    columns: KeyColumns,
    id: IdBuilder,
    fields: KeyFields,
}

impl IdReader {
    pub(super) fn new(settings: Arc<DebeziumSettings>) -> Self {
        let columns = KeyColumns::new(settings.clone());
        Self { settings, columns, id: IdBuilder::default(), fields: KeyFields::default() }
    }

    pub(super) fn read(
        &mut self,
        record: &Record<'_>,
        key: Key<'_>,
        event: &Event<'_>,
        topic: &mut TopicFacts,
    ) -> Result<Ids<'_>, DecodeError> {
        // This is the tombstone that follows a delete in a table without a key.
        if event.op == Op::Null && matches!(key, Ok(None)) {
            return Ok(Ids::default());
        }
        if !self.settings.key_columns.is_empty() {
            return self.columns.read(key, event, topic);
        }
        let key = key?.ok_or_else(no_key)?;
        self.id.clear();
        self.fields.clear();
        match self.integer_that_reads_as_text(record, key, event, topic)? {
            Some(integer) => _ = self.id.push(itoa::Buffer::new().format(integer)),
            None => self.push_key(key, topic.database).map_err(|error| error.within("the key"))?,
        }
        let key_fields = self.fields.as_str();
        Ok(Ids { current: Some(self.id.as_str()), former: None, key_fields })
    }

    /// Returns the key's integer if its bytes are also valid text, and the row shows that the
    /// integer is meant.
    fn integer_that_reads_as_text(
        &self,
        record: &Record<'_>,
        key: Document<'_>,
        event: &Event<'_>,
        topic: &mut TopicFacts,
    ) -> Result<Option<i64>, DecodeError> {
        if self.settings.integer_keys.is_some() {
            return Ok(None);
        }
        let row = event.row().filter(|row| row.starts_with('{'));
        let has_number = |row, number| has_value(row, itoa::Buffer::new().format(number));
        match (KeyForm::of(record, key), row) {
            (KeyForm::Integer(number), Some(row)) if !has_number(row, number) => {
                return Err(DecodeError::bad(
                    "the key is binary, and as an integer it equals no column of the row; for Avro \
                     keys set registry.url, and for integers set integer_keys = true",
                ));
            }
            (KeyForm::Integer(_), _) => topic.has_integer_keys = true,
            (KeyForm::Either(number), Some(row)) => {
                if has_number(row, number) && !has_value(row, key.text) {
                    topic.has_integer_keys = true;
                    return Ok(Some(number));
                }
            }
            (KeyForm::Either(_), None) => topic.check_is_text()?,
            (KeyForm::Other, _) => {}
        }
        Ok(None)
    }

    fn push_key(&mut self, key: Document<'_>, database: Database) -> Result<(), DecodeError> {
        let Self { settings, id, fields, .. } = self;
        let is_mongo = (database != Database::Unknown).then_some(database == Database::MongoDb);
        push_key(id, key, |id, column, value| {
            fields.push(column);
            let may_be_mongo = column == "id" && is_mongo != Some(false);
            let document_id = if may_be_mongo { mongo::id(value, is_mongo)? } else { None };
            let value = document_id.as_deref().unwrap_or(value);
            push_id_part(id, value, settings.type_of(column, key.schema))
        })
    }
}

pub(super) fn no_key() -> DecodeError {
    DecodeError::bad("the record has no key; for a table without one, set key_columns")
}

fn has_value(row: &str, wanted: &str) -> bool {
    let is_wanted = |value| recognition::is_same(value, wanted);
    row.contains(wanted)
        && json::all_members(row).is_ok_and(|row| row.iter().any(|(_, value)| is_wanted(value)))
}
