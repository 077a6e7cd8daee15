//! Compiles Avro and Protobuf schemas, and uses them to turn binary data into JSON.

mod avro;
#[cfg(feature = "protobuf")]
mod protobuf;

use std::fmt;
use std::path::Path;

use self::avro::AvroSchema;
#[cfg(feature = "protobuf")]
use self::protobuf::ProtobufSchema;
use crate::{DecodeError, Type};

/// The id by which a record names its schema in a registry.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum SchemaId {
    Global(u64),
    Content(u64),
    Guid([u8; 16]),
}

impl fmt::Display for SchemaId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Global(id) | Self::Content(id) => id.fmt(formatter),
            Self::Guid(bytes) => uuid::Uuid::from_bytes(*bytes).fmt(formatter),
        }
    }
}

/// A compiled schema.
pub(crate) enum Schema {
    Avro(AvroSchema),
    #[cfg(feature = "protobuf")]
    Protobuf(ProtobufSchema),
}

impl Schema {
    /// Reads and compiles `FILE.avsc` or `FILE.proto#Message`.
    pub(crate) fn open(name: &str) -> Result<Self, DecodeError> {
        let (file, message) = match name.rsplit_once(".proto#") {
            Some((stem, message)) => (format!("{stem}.proto"), Some(message)),
            None => (name.to_owned(), None),
        };
        match (Path::new(&file), message) {
            #[cfg(feature = "protobuf")]
            (path, message) if file.ends_with(".proto") => {
                ProtobufSchema::open(path, message).map(Self::Protobuf)
            }
            (path, _) => SchemaSource::from_file(path)?.compile(),
        }
    }

    /// Writes `body` to `out` as JSON, and returns the type of that JSON.
    #[inline]
    pub(crate) fn to_json(&self, body: &[u8], out: &mut String) -> Result<&Type, DecodeError> {
        match self {
            Self::Avro(avro) => avro.to_json(body, out),
            #[cfg(feature = "protobuf")]
            Self::Protobuf(protobuf) => {
                protobuf.to_json(body, out)?;
                Ok(Type::plain())
            }
        }
    }
}

/// The text of a schema, and of the schemas that it refers to.
pub(crate) struct SchemaSource {
    /// The schema's type as Confluent's registry names it, such as `AVRO`.
    pub language: String,
    /// The name and the text of each schema. A schema comes after those that it refers to, so the
    /// main schema is last.
    pub files: Vec<(String, String)>,
}

impl SchemaSource {
    /// Reads an Avro schema that refers to no other.
    pub(crate) fn from_file(path: &Path) -> Result<Self, DecodeError> {
        let text = std::fs::read_to_string(path)
            .map_err(|error| DecodeError::bad(format_args!("{}: {error}", path.display())))?;
        let text = text.trim_start_matches('\u{feff}').to_owned();
        Ok(Self { language: "AVRO".into(), files: vec![(String::new(), text)] })
    }

    pub(crate) fn compile(&self) -> Result<Schema, DecodeError> {
        match self.language.as_str() {
            "AVRO" => {
                let texts: Vec<_> = self.files.iter().map(|(_, text)| text.as_str()).collect();
                AvroSchema::compile(&texts).map(Schema::Avro)
            }
            #[cfg(feature = "protobuf")]
            "PROTOBUF" => ProtobufSchema::compile(&self.files).map(Schema::Protobuf),
            other => {
                Err(DecodeError::bad(format_args!("schemas of type {other} are not supported")))
            }
        }
    }
}
