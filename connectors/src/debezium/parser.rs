//! Decides whether a record is an envelope, a flattened row or neither, and parses it.

use std::sync::Arc;

use super::envelope_template::EnvelopeTemplate;
use super::event::{Envelope, Event, Op};
use super::{DebeziumSettings, flattened, metadata, recognition, source};
use crate::decoding::foreign;
use crate::json::{self, Members};
use crate::{DecodeError, Document, Record};

/// The members of an envelope. A flattened row also has its key's columns, so it never consists of
/// these alone.
const ENVELOPE_MEMBERS: [&str; 9] = [
    "before",
    "after",
    "updateDescription",
    "source",
    "transaction",
    "op",
    "ts_ms",
    "ts_us",
    "ts_ns",
];

pub(super) struct EventParser {
    settings: Arc<DebeziumSettings>,
    template: EnvelopeTemplate,
}

impl EventParser {
    pub(super) fn new(settings: Arc<DebeziumSettings>) -> Self {
        Self { settings, template: EnvelopeTemplate::default() }
    }

    /// Unwraps a key of the form `{"payload":…}` that has no schema. Any other key is unchanged.
    pub(super) fn unwrap_key<'a>(&self, key: Document<'a>) -> Option<Document<'a>> {
        let text = self.payload(key).unwrap_or(key.text);
        (text != "null").then_some(Document { text, ..key })
    }

    /// Returns the `payload` of a document without a schema, if that is its only member and is an
    /// object or null.
    fn payload<'a>(&self, document: Document<'a>) -> Option<&'a str> {
        let first = document.text.trim_ascii_start().strip_prefix('{')?.trim_ascii_start();
        if !first.starts_with("\"payload\"")
            || self.settings.flattened
            || !document.schema.is_plain()
        {
            return None;
        }
        match json::all_members(document.text).ok()?[..] {
            [(_, inner)] if inner.starts_with('{') || inner == "null" => Some(inner),
            _ => None,
        }
    }

    /// Parses a value. Returns `None` for a heartbeat, a transaction boundary, a schema change or a
    /// logical message.
    pub(super) fn read<'a>(
        &mut self,
        record: &Record<'a>,
        key: Option<Document<'_>>,
        value: Document<'a>,
    ) -> Result<Option<Event<'a>>, DecodeError> {
        let value = match self.payload(value) {
            Some("null") => return Ok(Some(flattened::null(record))),
            Some(text) => Document { text, ..value },
            None => value,
        };
        // Most records are envelopes that fit the template, and this reads their text only once.
        if value.text.starts_with("{\"before\"")
            && let Some(envelope) = self.template.read(value.text)
            && envelope.source.has_connector()
        {
            return envelope.into_event(value.schema);
        }
        let members = json::all_members(value.text).map_err(|error| no_object(value, error))?;
        let get = |name: &str| json::find(&members, name);
        let has = |names: &[&str]| names.iter().all(|name| get(name).is_some());
        let has_image = has(&["before"]) || has(&["after"]);
        let names_connector = || get("source").is_some_and(source::names_connector);
        let may_be_envelope = !self.settings.flattened;
        let is_bare_envelope = may_be_envelope
            && has_image
            && (has(&["op"]) || has(&["source"]))
            && members.iter().all(|(name, _)| ENVELOPE_MEMBERS.contains(&&**name));

        let is_marked = || flattened::is_marked(record, &members);
        let is_cloud_event = has(&["specversion", "type", "source", "id"]);
        let is_ext_json = members.len() == 2 && has(&["schemaId", "payload"]);
        if metadata::is_metadata(record, &members, self.settings.flattened) && !is_marked() {
            Ok(None)
        } else if may_be_envelope && is_cloud_event && !is_marked() {
            Err(recognition::unsupported(
                "the CloudEvents shape of Debezium's CloudEventsConverter",
            ))
        } else if may_be_envelope && is_ext_json && !is_marked() {
            Err(recognition::unsupported("Apicurio's ExtJsonConverter"))
        } else if is_bare_envelope || (has_image || has(&["op"])) && names_connector() {
            if !names_connector() {
                recognition::check_key_is_no_list(key)?;
            }
            let envelope = serde_json::from_str::<Envelope<'_>>(value.text);
            envelope
                .map_err(|error| DecodeError::from(error).within("the envelope"))?
                .into_event(value.schema)
        } else {
            self.read_row(record, key, value, &members).map(Some)
        }
    }

    fn read_row<'a>(
        &self,
        record: &Record<'a>,
        key: Option<Document<'_>>,
        value: Document<'a>,
        members: &Members<'a>,
    ) -> Result<Event<'a>, DecodeError> {
        if self.settings.flattened {
            return flattened::row(record, value, members);
        }
        recognition::check_has_no_unions(members)?;
        let event = flattened::row(record, value, members)?;
        if event.op == Op::Unknown && !flattened::is_marked(record, members) {
            recognition::check_is_no_envelope(members, key)?;
            if let Some(key) = key.filter(|_| self.settings.key_columns.is_empty()) {
                recognition::check_fits_key(members, key)?;
            }
        }
        Ok(event)
    }
}

/// Explains a value that is not an object. By default, MongoDB's own Kafka connector sends its
/// envelope inside a string.
fn no_object(value: Document<'_>, error: DecodeError) -> DecodeError {
    let text = json::unquoted(value.text).unwrap_or_default();
    match json::all_members(&text).ok().and_then(|members| foreign::tool(&members)) {
        Some(tool) => recognition::foreign_record(tool),
        None => error.within("the value is no Debezium envelope or flattened row"),
    }
}
