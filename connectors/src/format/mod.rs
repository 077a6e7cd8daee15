//! From a key's or a value's bytes to JSON, whatever their format.

mod avro;
mod framing;
mod growth;
mod inline;
#[cfg(feature = "protobuf")]
mod protobuf;

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;

pub(crate) use self::avro::AvroSchema;
use self::framing::Framing;
pub(crate) use self::growth::Ceiling;
use self::inline::InlineSchemas;
#[cfg(feature = "protobuf")]
pub(crate) use self::protobuf::ProtobufSchema;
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

/// Reads JSON, with or without an inline schema, Avro and Protobuf. It tells them apart by itself.
pub struct Reader {
    side: Side,
    registry: Registry,
    /// The schema of every record, if they carry no ids.
    fixed: Option<Schema>,
    framing: Framing,
    inline: InlineSchemas,
    /// The schemas that this reader has met, so that it takes no lock for them.
    met: HashMap<SchemaId, Arc<Schema>>,
    text: String,
}

impl Reader {
    /// A reader that looks schemas up in `registry`.
    pub fn new(side: Side, registry: Registry) -> Self {
        let (framing, inline, met, text) = Default::default();
        Self { side, registry, fixed: None, framing, inline, met, text }
    }

    /// A reader of records that all have the schema in `FILE.avsc` or `FILE.proto#Message`.
    pub fn with_schema(side: Side, file: &str) -> Result<Self, DecodeError> {
        Ok(Self { fixed: Some(Schema::open(file)?), ..Self::new(side, Registry::default()) })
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
        let (schema, body) = match &self.fixed {
            Some(schema) => (schema, bytes),
            None => match self.framing.split(record, self.side, bytes, &self.registry)? {
                None => return self.inline.read(bytes),
                Some((id, body)) => match self.met.entry(id) {
                    Entry::Occupied(met) => (&**met.into_mut(), body),
                    Entry::Vacant(new) => (&**new.insert(self.registry.schema(id)?), body),
                },
            },
        };
        self.text.clear();
        let schema = match schema {
            Schema::Avro(avro) => avro.to_json(body, &mut self.text)?,
            #[cfg(feature = "protobuf")]
            Schema::Protobuf(protobuf) => {
                protobuf.to_json(body, &mut self.text).map(|()| Type::plain())?
            }
        };
        Ok(Document { text: &self.text, schema })
    }
}
