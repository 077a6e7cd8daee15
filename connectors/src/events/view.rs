//! One record, opened so that its fields can be looked up.

use std::borrow::Cow;

use super::field::Field;
use super::preset::{Preset, decode_data, unwrap_string};
use crate::{DecodeError, Document, Record, Type, json};

type Members<'a> = Vec<(Cow<'a, str>, &'a str)>;

/// A field that is there, and not null.
pub(super) struct Found<'a> {
    /// Valid JSON, except for a whole key, which may be bare text.
    pub json: Cow<'a, str>,
    pub kind: &'a Type,
}

pub(super) struct View<'a> {
    pub record: &'a Record<'a>,
    key: Option<Document<'a>>,
    value: Option<Document<'a>>,
    /// Those of the value, so that it is read once however many fields are wanted.
    members: Members<'a>,
    /// The attributes of a structured CloudEvent.
    envelope: Option<Members<'a>>,
}

/// Also checks that `text` is JSON.
fn open(text: &str) -> Result<Members<'_>, DecodeError> {
    let is_object = text.trim_ascii_start().starts_with('{');
    let members =
        if is_object { json::all_members(text) } else { json::checked(text).map(|_| Vec::new()) };
    members.map_err(|error| error.within("the value"))
}

fn find<'a>(members: &Members<'a>, wanted: &str) -> Option<&'a str> {
    members.iter().rfind(|(name, _)| name == wanted).map(|&(_, value)| value)
}

impl<'a> View<'a> {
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

    /// `role` says what the field is needed for.
    pub(super) fn require(&self, role: &str, field: &Field) -> Result<Found<'a>, DecodeError> {
        let found = self
            .get(field)
            .and_then(|found| found.ok_or_else(|| DecodeError::bad("it is missing or null")));
        found.map_err(|error| error.within(format_args!("{role} {field}")))
    }

    pub(super) fn get(&self, field: &Field) -> Result<Option<Found<'a>>, DecodeError> {
        let plain = |json: Cow<'a, str>| Some(Found { json, kind: Type::plain() });
        let found = match field {
            Field::Key(path) => descend(self.key, path)?,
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

    /// As a JSON string.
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
) -> Result<Option<Found<'a>>, DecodeError> {
    for step in path {
        let Some(Document { text, schema }) =
            at.filter(|at| at.text.trim_ascii_start().starts_with('{'))
        else {
            return Ok(None);
        };
        at = json::member(text, step)?.map(|text| Document { text, schema: schema.member(step) });
    }
    Ok(at.map(|Document { text, schema }| Found { json: text.into(), kind: schema }))
}
