//! Builds an event's id.

use ifnewer_core::IdBuilder;

use super::field::Field;
use super::parsed_record::ParsedRecord;
use crate::decoding::key::{KeyFields, key_member};
use crate::decoding::topic_facts::TopicFacts;
use crate::{DecodeError, Document, json, push_id_part, push_key};

/// The id of the current record. Its memory is reused for the next one.
#[derive(Default)]
pub(super) struct Id {
    id: IdBuilder,
    fields: KeyFields,
    /// The id that the record's key alone would give.
    of_key: IdBuilder,
}

impl Id {
    pub(super) fn as_str(&self) -> &str {
        self.id.as_str()
    }

    pub(super) fn key_fields(&self) -> &str {
        self.fields.as_str()
    }

    pub(super) fn read(
        &mut self,
        parts: &[Field],
        parsed: &ParsedRecord<'_>,
    ) -> Result<(), DecodeError> {
        let Self { id, fields, .. } = self;
        id.clear();
        fields.clear();
        let mut nulls = 0;
        for field in parts {
            // A NULL among a key's fields is a part of the id, as it is when the whole key is read.
            let found = match parsed.require("id", field) {
                Err(_) if nulls + 1 < parts.len() && parsed.is_null_in_key(field)? => {
                    nulls += 1;
                    id.push_null();
                    continue;
                }
                found => found?,
            };
            if matches!(field, Field::Key(path) if path.is_empty()) {
                let key = Document { text: &found.json, schema: found.kind };
                push_key(id, key, |id, column, value| {
                    fields.push(column);
                    push_id_part(id, value, key.schema.member(column))
                })?;
                continue;
            }
            if found.json.starts_with('{') && !found.kind.is_scalar() {
                json::members(&found.json, |name, _| {
                    fields.push(&name);
                    Ok(())
                })?;
            }
            push_id_part(id, &found.json, found.kind)?;
        }
        Ok(())
    }

    /// Whether the record's key alone gives the id that was just read.
    pub(super) fn is_named_by(&mut self, parts: &[Field], key: Document<'_>) -> bool {
        key.text == self.id.as_str()
            || push_from_key(parts, key, &mut self.of_key).is_ok()
                && self.of_key.as_str() == self.id.as_str()
    }

    /// Takes the id of a null value from the record's key.
    pub(super) fn read_from_key(
        &mut self,
        parts: &[Field],
        key: Option<Document<'_>>,
        topic: &TopicFacts,
    ) -> Result<(), DecodeError> {
        let Some(key) = key.filter(|_| !topic.has_other_keys) else {
            return Err(DecodeError::bad(
                "a null value has no id, and this topic's record keys are not its ids. Use the id \
                 as the record's key, or send a delete as an event and set delete_when",
            ));
        };
        self.fields.clear();
        push_from_key(parts, key, &mut self.id)
    }
}

/// Uses the key's members that are named like the id's parts, or else the whole key.
fn push_from_key(
    parts: &[Field],
    key: Document<'_>,
    id: &mut IdBuilder,
) -> Result<(), DecodeError> {
    id.clear();
    for name in parts.iter().map(Field::name) {
        let Some(value) = key_member(key, name)? else {
            return push_key(id.clear(), key, |id, column, value| {
                push_id_part(id, value, key.schema.member(column))
            });
        };
        push_id_part(id, &value, key.schema.member(name))?;
    }
    Ok(())
}
