//! Reads JSON, with or without JsonConverter's `{"schema": …, "payload": …}` around it.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::Document;
use crate::types::ConnectSchema;
use crate::{DecodeError, Type};

/// The most schema text that one reader remembers.
const MAX_KNOWN_BYTES: usize = 4 << 20;

/// A cache of inline schemas. The schema is most of a record, and all records of a table begin with
/// the same one. So it is parsed once, and after that only compared.
#[derive(Default)]
pub(super) struct InlineSchemas {
    /// The text before the payload and the type that it declares, most recently used first.
    known: Vec<(Box<[u8]>, Type)>,
    /// The type of the last schema that came after its payload. Such a schema is not cached.
    trailing: Type,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wrapper<'a> {
    #[serde(deserialize_with = "Option::deserialize")]
    schema: Option<ConnectSchema>,
    #[serde(borrow)]
    payload: &'a RawValue,
}

impl InlineSchemas {
    pub(super) fn read<'a>(&'a mut self, bytes: &'a [u8]) -> Result<Document<'a>, DecodeError> {
        if let Some(inner) = bytes.trim_ascii_end().strip_suffix(b"}")
            && let Some(at) = self.known.iter().position(|(before, _)| inner.starts_with(before))
        {
            self.known[..=at].rotate_right(1);
            let (before, schema) = &self.known[0];
            return Ok(Document { text: text(&inner[before.len()..])?.trim_ascii(), schema });
        }
        let whole = text(bytes)?;
        let Some(Wrapper { schema, payload }) = wrapper(whole) else {
            return Ok(Document { text: whole, schema: Type::plain() });
        };
        let text = payload.get();
        let schema = schema.map(|schema| schema.to_type()).unwrap_or_default();
        let (before, after) = whole.split_at(text.as_ptr().addr() - whole.as_ptr().addr());
        if after[text.len()..].trim_ascii() != "}" {
            self.trailing = schema;
            return Ok(Document { text, schema: &self.trailing });
        }
        if self.known.iter().map(|(known, _)| known.len()).sum::<usize>() > MAX_KNOWN_BYTES {
            self.known.truncate(self.known.len() / 2);
        }
        self.known.insert(0, (before.as_bytes().into(), schema));
        Ok(Document { text, schema: &self.known[0].1 })
    }
}

fn wrapper(text: &str) -> Option<Wrapper<'_>> {
    let first = text.trim_ascii_start().strip_prefix('{')?.trim_ascii_start();
    let is_likely = first.starts_with("\"schema\"") || first.starts_with("\"payload\"");
    if !is_likely {
        return None;
    }
    serde_json::from_str(text).ok()
}

fn text(bytes: &[u8]) -> Result<&str, DecodeError> {
    simdutf8::basic::from_utf8(bytes).map_err(|_| {
        DecodeError::bad(
            "binary data without a schema id: neither JSON nor Avro in a known framing",
        )
    })
}
