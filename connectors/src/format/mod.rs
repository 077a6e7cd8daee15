//! From a key's or a value's bytes to JSON, whatever their format.

mod avro;
mod framing;
mod inline;

use std::sync::Arc;

use foldhash::HashMap;

pub(crate) use self::avro::AvroSchema;
use self::inline::InlineSchemas;
use crate::registry::{Schema, SchemaId};
use crate::{DecodeError, Record, Registry, Type};

/// Which part of a record a [`Reader`] reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    /// The key.
    Key,
    /// The value.
    Value,
}

/// A key or a value as text.
#[derive(Debug, Clone, Copy)]
pub struct Document<'a> {
    /// JSON in the encodings of Kafka Connect. It is not yet checked, and a key may be bare text.
    pub text: &'a str,
    /// What the schema says of those encodings. Plain if there is no schema.
    pub schema: &'a Type,
}

/// Reads JSON, with or without an inline schema, and Avro. It tells them apart by itself.
pub struct Reader {
    side: Side,
    registry: Registry,
    inline: InlineSchemas,
    /// The schemas that this reader has met, so that it takes no lock for them.
    met: HashMap<SchemaId, Arc<Schema>>,
    text: String,
}

impl Reader {
    /// A reader that looks schemas up in `registry`.
    pub fn new(side: Side, registry: Registry) -> Self {
        let (inline, met, text) = Default::default();
        Self { side, registry, inline, met, text }
    }

    /// The record's key or value, or `None` for any form of null.
    pub fn read<'a>(
        &'a mut self,
        record: &Record<'a>,
    ) -> Result<Option<Document<'a>>, DecodeError> {
        let (bytes, part) = match self.side {
            Side::Key => (record.key, "the key"),
            Side::Value => (record.value, "the value"),
        };
        let Some(bytes) = bytes else { return Ok(None) };
        let document = self.read_bytes(record, bytes).map_err(|error| error.within(part))?;
        Ok(Some(document).filter(|document| document.text != "null"))
    }

    fn read_bytes<'a>(
        &'a mut self,
        record: &Record<'a>,
        bytes: &'a [u8],
    ) -> Result<Document<'a>, DecodeError> {
        let Some((id, body)) = framing::split(record, self.side, bytes, &self.registry)? else {
            return self.inline.read(bytes);
        };
        let schema = match self.met.entry(id) {
            std::collections::hash_map::Entry::Occupied(met) => met.into_mut(),
            std::collections::hash_map::Entry::Vacant(new) => new.insert(self.registry.schema(id)?),
        };
        self.text.clear();
        let schema = match &**schema {
            Schema::Avro(avro) => avro.to_json(body, &mut self.text)?,
        };
        Ok(Document { text: &self.text, schema })
    }
}
