//! Writes an Avro datum as the JSON that Kafka Connect would have written for it.

use std::cell::{Cell, RefCell};
use std::fmt;

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::{AvroResult, Schema, validator};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde::de::{self, DeserializeSeed, EnumAccess, MapAccess, SeqAccess, VariantAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::limits::{MAX_BYTES, SizeLimit};
use crate::{DecodeError, MAX_DEPTH, Type, json, types};

self_cell::self_cell! {
    struct Compiled {
        owner: Vec<Schema>,
        #[not_covariant]
        dependent: GenericDatumReader,
    }
}

pub(crate) struct AvroSchema {
    compiled: Compiled,
    types: Type,
}

impl AvroSchema {
    /// Compiles the last of `texts`. The ones before it define names that it refers to.
    pub(super) fn compile(texts: &[&str]) -> Result<Self, DecodeError> {
        let invalid = |error: &dyn fmt::Display| {
            DecodeError::bad(format_args!("not an Avro schema: {error}"))
        };
        configure_library();
        let parsed: Result<Vec<Value>, _> =
            texts.iter().map(|text| serde_json::from_str(text)).collect();
        let mut parsed = parsed.map_err(|error| invalid(&error))?;
        let types = types::from_avro(&parsed);

        parsed.iter_mut().for_each(keep_only_layout);
        let mut texts: Vec<_> = parsed.iter().map(Value::to_string).collect();
        let main = texts.pop().unwrap_or_default();
        let (main, mut schemas) =
            Schema::parse_str_with_list(&main, &texts).map_err(|error| invalid(&error))?;
        schemas.push(main);
        let compiled = Compiled::try_new(schemas, |schemas| {
            let builder = GenericDatumReader::builder(&schemas[schemas.len() - 1]);
            builder.writer_schemata(schemas.iter().collect())?.build()
        });
        Ok(Self { compiled: compiled.map_err(|error| invalid(&error))?, types })
    }

    pub(super) fn to_json(&self, mut body: &[u8], out: &mut String) -> Result<&Type, DecodeError> {
        SIZE_LIMIT.set(SizeLimit::new(body.len(), 0));
        OUT.set(std::mem::take(out));
        let read = self.compiled.with_dependent(|_, reader| reader.read_deser::<Datum>(&mut body));
        *out = OUT.take();
        // The library's messages can quote the data.
        if read.is_err() || !body.is_empty() {
            return Err(DecodeError::bad(
                "the Avro data does not match its schema, or is too large or too deep; check that \
                 [registry] names the registry and the kind of id that the producer uses",
            ));
        }
        Ok(&self.types)
    }
}

/// Configures the Avro library. Its settings apply to the whole process, and only the first call
/// has an effect.
fn configure_library() {
    apache_avro::util::max_allocation_bytes(MAX_BYTES);
    // A union counts as a level.
    apache_avro::util::max_decode_recursion_depth(2 * (MAX_DEPTH + 1));
    let _ = validator::set_schema_name_validator(Box::new(AnyName));
    let _ = validator::set_schema_namespace_validator(Box::new(AnyName));
    let _ = validator::set_record_field_name_validator(Box::new(AnyName));
}

/// Accepts every name. Java writers allow more than the specification does, such as a column named
/// `größe`.
struct AnyName;

impl validator::SchemaNameValidator for AnyName {
    fn validate(&self, full_name: &str) -> AvroResult<usize> {
        Ok(full_name.rfind('.').map_or(0, |dot| dot + 1))
    }
}

impl validator::SchemaNamespaceValidator for AnyName {
    fn validate(&self, _: &str) -> AvroResult<()> {
        Ok(())
    }
}

impl validator::RecordFieldNameValidator for AnyName {
    fn validate(&self, _: &str) -> AvroResult<()> {
        Ok(())
    }
}

/// Removes defaults and logical types. The library refuses some that other writers accept, and
/// reading does not need them.
fn keep_only_layout(schema: &mut Value) {
    match schema {
        Value::Object(members) => {
            members.retain(|name, _| !matches!(name.as_str(), "default" | "logicalType"));
            members.values_mut().for_each(keep_only_layout);
        }
        Value::Array(items) => items.iter_mut().for_each(keep_only_layout),
        _ => {}
    }
}

thread_local! {
    /// The output buffer. The library's API takes only a type to read into, so the buffer cannot be
    /// passed as an argument.
    static OUT: RefCell<String> = RefCell::default();
    /// Limits the output, because an array of nulls takes almost no bytes, however long it is.
    static SIZE_LIMIT: Cell<SizeLimit> = Cell::default();
}

struct Datum;

impl<'de> Deserialize<'de> for Datum {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        OUT.with_borrow_mut(|out| Transcode(out).deserialize(input)).map(|()| Self)
    }
}

struct Transcode<'a>(&'a mut String);

impl<'de> DeserializeSeed<'de> for Transcode<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        SIZE_LIMIT.get().check(self.0.len()).map_err(de::Error::custom)?;
        input.deserialize_any(self)
    }
}

impl Transcode<'_> {
    fn push<E>(self, text: &str) -> Result<(), E> {
        self.0.push_str(text);
        Ok(())
    }

    fn push_float<E>(self, exact: f64, shortest: impl serde::Serialize) -> Result<(), E> {
        match exact {
            f64::INFINITY => self.push(r#""Infinity""#),
            f64::NEG_INFINITY => self.push(r#""-Infinity""#),
            _ if exact.is_nan() => self.push(r#""NaN""#),
            _ => self.push(&serde_json::to_string(&shortest).unwrap_or_default()),
        }
    }

    /// Ends an array or object in which every item was followed by a comma.
    fn close<E>(self, bracket: &str) -> Result<(), E> {
        if self.0.ends_with(',') {
            self.0.pop();
        }
        self.push(bracket)
    }
}

impl<'de> Visitor<'de> for Transcode<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("any Avro value")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.push("null")
    }

    fn visit_bool<E>(self, value: bool) -> Result<(), E> {
        self.push(if value { "true" } else { "false" })
    }

    fn visit_i64<E>(self, value: i64) -> Result<(), E> {
        self.push(itoa::Buffer::new().format(value))
    }

    fn visit_f32<E>(self, value: f32) -> Result<(), E> {
        self.push_float(value.into(), value)
    }

    fn visit_f64<E>(self, value: f64) -> Result<(), E> {
        self.push_float(value, value)
    }

    fn visit_str<E>(self, value: &str) -> Result<(), E> {
        json::push_string(self.0, value);
        Ok(())
    }

    fn visit_bytes<E>(self, value: &[u8]) -> Result<(), E> {
        self.0.push('"');
        BASE64_STANDARD.encode_string(value, self.0);
        self.push("\"")
    }

    fn visit_enum<A: EnumAccess<'de>>(self, symbol: A) -> Result<(), A::Error> {
        symbol.variant_seed(self)?.1.unit_variant()
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        self.0.push('[');
        while items.next_element_seed(Transcode(self.0))?.is_some() {
            self.0.push(',');
        }
        self.close("]")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        self.0.push('{');
        while members.next_key_seed(Transcode(self.0))?.is_some() {
            self.0.push(':');
            members.next_value_seed(Transcode(self.0))?;
            self.0.push(',');
        }
        self.close("}")
    }
}
