//! Turns the bytes of a key or a value into JSON, whatever their format.

mod framing;
mod inline;
mod integer;

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;

use self::framing::Framing;
use self::inline::InlineSchemas;
pub(crate) use self::integer::integer;
use crate::schema::{Schema, SchemaId};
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
    /// JSON with Kafka Connect's encodings of values. It has not been validated, and a key may be
    /// bare text.
    pub text: &'a str,
    /// The encodings that the schema declares. It is the plain type if there is no schema.
    pub schema: &'a Type,
}

/// Reads Avro, Protobuf, and JSON with or without an inline schema. It detects the format of each
/// record.
pub struct Reader {
    side: Side,
    registry: Registry,
    /// The schema of every record, if they carry no ids.
    fixed: Option<Schema>,
    /// Whether keys are binary integers, if the configuration says.
    integer_keys: Option<bool>,
    framing: Framing,
    inline: InlineSchemas,
    /// The schemas that this reader has used. Finding one here avoids the registry's lock.
    by_id: HashMap<SchemaId, Arc<Schema>>,
    text: String,
}

impl Reader {
    /// Creates a reader that looks schemas up in `registry`.
    pub fn new(side: Side, registry: Registry) -> Self {
        Self {
            side,
            registry,
            fixed: None,
            integer_keys: None,
            framing: Framing::default(),
            inline: InlineSchemas::default(),
            by_id: HashMap::default(),
            text: String::new(),
        }
    }

    /// Creates a reader for records that all have the schema in `FILE.avsc` or
    /// `FILE.proto#Message`.
    pub fn with_schema(side: Side, file: &str) -> Result<Self, DecodeError> {
        Ok(Self { fixed: Some(Schema::open(file)?), ..Self::new(side, Registry::default()) })
    }

    /// Declares whether keys are binary integers. With `None`, each key's bytes decide.
    pub(crate) fn with_integer_keys(self, integer_keys: Option<bool>) -> Self {
        Self { integer_keys, ..self }
    }

    /// Reads the record's key or value. Returns `None` for any form of null.
    pub fn read<'a>(
        &'a mut self,
        record: &Record<'a>,
    ) -> Result<Option<Document<'a>>, DecodeError> {
        let (bytes, part) = match self.side {
            Side::Key => (record.key, "the key"),
            Side::Value => (record.value, "the value"),
        };
        let Some(bytes) = bytes else { return Ok(None) };
        if let Some(number) = self.integer_key(record, bytes)? {
            self.text.clear();
            self.text.push_str(itoa::Buffer::new().format(number));
            return Ok(Some(Document { text: &self.text, schema: Type::plain() }));
        }
        let may_be_long = self.side == Side::Key && bytes.len() == 8 && bytes[0] == 0;
        let document = self.read_bytes(record, bytes).map_err(|error| match error {
            DecodeError::Bad(cause) if may_be_long => DecodeError::bad(format_args!(
                "{part}: {cause}; if LongConverter wrote it, set integer_keys = true"
            )),
            error => error.within(part),
        })?;
        Ok(Some(document).filter(|document| document.text != "null"))
    }

    fn integer_key(&self, record: &Record<'_>, bytes: &[u8]) -> Result<Option<i64>, DecodeError> {
        if self.side == Side::Value || self.fixed.is_some() {
            return Ok(None);
        }
        match (self.integer_keys, integer(bytes)) {
            (Some(true), None) => {
                Err(DecodeError::bad("integer_keys: the key does not have 2, 4 or 8 bytes"))
            }
            (Some(true), number) => Ok(number),
            (None, number @ Some(_)) if integer::is_binary(bytes) => {
                let has_schema_id = self.registry.has_schema_id(bytes)
                    || framing::in_headers(record, self.side)?.is_some();
                Ok(number.filter(|_| !has_schema_id))
            }
            _ => Ok(None),
        }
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
                Some((id, body)) => match self.by_id.entry(id) {
                    Entry::Occupied(known) => (&**known.into_mut(), body),
                    Entry::Vacant(new) => (&**new.insert(self.registry.schema(id)?), body),
                },
            },
        };
        self.text.clear();
        let schema = schema.to_json(body, &mut self.text)?;
        Ok(Document { text: &self.text, schema })
    }
}
