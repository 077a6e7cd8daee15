//! Shapes of event that are known by name.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use schemars::JsonSchema;
use serde::Deserialize;

use super::field::Field;
use super::parsed_record::FieldValue;
use crate::{DecodeError, json};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(variant_identifier, rename_all = "kebab-case")]
pub(super) enum Preset {
    /// CloudEvents, binary or structured. `value` is the data, the id is `ce.subject` and the
    /// version is `ce.time`.
    Cloudevents,
    /// Debezium's outbox router. A payload that is a string of JSON is read as that JSON.
    Outbox,
}

impl Preset {
    /// Returns the default fields for the id and the version.
    pub(super) fn defaults(preset: Option<Self>) -> (Field, Field) {
        match preset {
            Some(Self::Cloudevents) => {
                (Field::Attribute("subject".into()), Field::Attribute("time".into()))
            }
            _ => (Field::Key(Vec::new()), Field::Offset),
        }
    }

    /// Returns the JSON to store for `found`.
    pub(super) fn payload<'a>(
        preset: Option<Self>,
        found: &'a FieldValue<'_>,
        out: &'a mut String,
    ) -> Result<&'a str, DecodeError> {
        out.clear();
        if preset == Some(Self::Outbox) && unwrap_string(&found.json, out)? {
            return Ok(out);
        }
        if found.kind.is_plain() {
            return Ok(&found.json);
        }
        found.kind.convert(&found.json, out).map(|()| out.as_str())
    }
}

/// Appends the object or array that the JSON string `json` holds, if it is such a string.
pub(super) fn unwrap_string(json: &str, out: &mut String) -> Result<bool, DecodeError> {
    if !json.starts_with('"') {
        return Ok(false);
    }
    let text = json::unquoted(json)?;
    let is_json = text.trim_ascii_start().starts_with(['{', '[']);
    if is_json {
        out.push_str(json::checked(&text)?);
    }
    Ok(is_json)
}

/// Appends the text of a CloudEvent's `data_base64`.
pub(super) fn decode_data(json: &str, out: &mut String) -> Result<(), DecodeError> {
    let text = BASE64_STANDARD
        .decode(&*json::unquoted(json)?)
        .ok()
        .and_then(|bytes| String::from_utf8(bytes).ok());
    out.push_str(&text.ok_or_else(|| DecodeError::bad("data_base64 is not JSON in base64"))?);
    Ok(())
}
