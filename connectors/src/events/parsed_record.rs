//! Parses a record once, so that its fields can be looked up.

use std::borrow::Cow;

use super::field::Field;
use super::preset::{Preset, decode_data, unwrap_string};
use crate::decoding::foreign;
use crate::decoding::key::{is_struct, key_member};
use crate::json::{self, find};
use crate::{DecodeError, Document, Record, Type};

type Members<'a> = Vec<(Cow<'a, str>, &'a str)>;

/// The value of a field that is present and not null.
pub(super) struct FieldValue<'a> {
    /// Valid JSON, except for a whole key, which may be bare text.
    pub json: Cow<'a, str>,
    pub kind: &'a Type,
}

pub(super) struct ParsedRecord<'a> {
    pub record: &'a Record<'a>,
    key: Option<Document<'a>>,
    value: Option<Document<'a>>,
    /// The members of the value, so that it is parsed only once for all fields.
    members: Members<'a>,
    /// The attributes of a structured CloudEvent.
    envelope: Option<Members<'a>>,
}

/// Checks that `text` is JSON, and returns its members if it is an object.
fn open(text: &str) -> Result<Members<'_>, DecodeError> {
    let is_object = text.trim_ascii_start().starts_with('{');
    let members =
        if is_object { json::all_members(text) } else { json::checked(text).map(|_| Vec::new()) };
    members.map_err(|error| error.within("the value"))
}

impl<'a> ParsedRecord<'a> {
    pub(super) fn new(
        record: &'a Record<'a>,
        key: Option<Document<'a>>,
        mut value: Option<Document<'a>>,
        preset: Option<Preset>,
        unwrapped: &'a mut String,
    ) -> Result<Self, DecodeError> {
        let mut envelope = None;
        unwrapped.clear();
        match (preset, value) {
            (Some(Preset::Outbox), Some(outer)) if unwrap_string(outer.text, unwrapped)? => {
                value = Some(Document { text: unwrapped, schema: Type::plain() });
            }
            (Some(Preset::Cloudevents), Some(outer))
                if record.header("ce_specversion").is_none() =>
            {
                let attributes = envelope.insert(open(outer.text)?);
                find(attributes, "specversion").ok_or_else(|| {
                    DecodeError::bad("not a CloudEvent: there is no ce_specversion header and no specversion member")
                })?;
                value = find(attributes, "data")
                    .map(|text| Document { text, schema: outer.schema.member("data") });
                if let Some(encoded) =
                    find(attributes, "data_base64").filter(|encoded| *encoded != "null")
                {
                    decode_data(encoded, unwrapped)?;
                    value = Some(Document { text: unwrapped, schema: Type::plain() });
                }
            }
            _ => {}
        }
        // In Kafka's binary mode, an event without data may have an empty value.
        let value =
            value.filter(|value| !(value.text.is_empty() && preset == Some(Preset::Cloudevents)));
        let members = value.map(|value| open(value.text)).transpose()?.unwrap_or_default();
        Ok(Self { record, key, value, members, envelope })
    }

    pub(super) fn is_null(&self) -> bool {
        self.value.is_none()
    }

    /// The tool whose change event the value is, if it is one.
    pub(super) fn change_event_of(&self) -> Option<&'static str> {
        let has = |name| find(&self.members, name).is_some();
        let names_connector = |source| matches!(json::member(source, "connector"), Ok(Some(_)));
        let is_debezium = has("op")
            && (has("after") || has("before"))
            && find(&self.members, "source").is_some_and(names_connector);
        if is_debezium { Some("Debezium") } else { foreign::tool(&self.members) }
    }

    /// Whether `field` is a member of the key that holds null.
    pub(super) fn is_null_in_key(&self, field: &Field) -> Result<bool, DecodeError> {
        match (field, self.key) {
            (Field::Key(path), Some(key)) if path.len() == 1 => {
                Ok(key_member(key, &path[0])?.is_some_and(|value| value == "null"))
            }
            _ => Ok(false),
        }
    }

    /// Whether the record has every one of `fields`.
    pub(super) fn has_all(&self, fields: &[Field]) -> Result<bool, DecodeError> {
        for field in fields {
            if self.get(field)?.is_none() && !self.is_null_in_key(field)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Returns a field that must be present. `role` names the setting that needs it, for the error.
    pub(super) fn require(&self, role: &str, field: &Field) -> Result<FieldValue<'a>, DecodeError> {
        let found = self
            .get(field)
            .and_then(|found| found.ok_or_else(|| DecodeError::bad("it is missing or null")));
        found.map_err(|error| error.within(format_args!("{role} {field}")))
    }

    pub(super) fn get(&self, field: &Field) -> Result<Option<FieldValue<'a>>, DecodeError> {
        let plain = |json: Cow<'a, str>| Some(FieldValue { json, kind: Type::plain() });
        let found = match field {
            Field::Key(path) => match (&path[..], self.key) {
                ([name], Some(key)) if is_struct(key) => key_member(key, name)?
                    .map(|json| FieldValue { json, kind: key.schema.member(name) }),
                _ => descend(self.key, path)?,
            },
            Field::Value(path) => match (path.split_first(), self.value) {
                (Some((first, rest)), Some(value)) => {
                    let member = find(&self.members, first);
                    descend(
                        member.map(|text| Document { text, schema: value.schema.member(first) }),
                        rest,
                    )?
                }
                _ => descend(self.value, &[])?,
            },
            Field::Header(name) => self.header(name)?.and_then(plain),
            Field::Attribute(name) => match &self.envelope {
                Some(attributes) => find(attributes, name).map(Cow::Borrowed).and_then(plain),
                None => self.header(&format!("ce_{name}"))?.and_then(plain),
            },
            Field::Timestamp if self.record.timestamp_ms < 0 => None,
            Field::Timestamp => plain(self.record.timestamp_ms.to_string().into()),
            Field::Offset => plain(self.record.offset.to_string().into()),
        };
        Ok(found.filter(|found| found.json != "null"))
    }

    /// Returns a header's text as a JSON string.
    fn header(&self, name: &str) -> Result<Option<Cow<'a, str>>, DecodeError> {
        let Some(bytes) = self.record.header(name) else { return Ok(None) };
        let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        let mut quoted = String::new();
        json::push_string(
            &mut quoted,
            text.ok_or_else(|| DecodeError::bad("the header is binary, not text"))?,
        );
        Ok(Some(quoted.into()))
    }
}

fn descend<'a>(
    mut at: Option<Document<'a>>,
    path: &[String],
) -> Result<Option<FieldValue<'a>>, DecodeError> {
    for step in path {
        let Some(Document { text, schema }) =
            at.filter(|at| at.text.trim_ascii_start().starts_with('{'))
        else {
            return Ok(None);
        };
        at = json::member(text, step)?.map(|text| Document { text, schema: schema.member(step) });
    }
    Ok(at.map(|Document { text, schema }| FieldValue { json: text.into(), kind: schema }))
}
