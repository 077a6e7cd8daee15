//! Turns the wire encodings of column types into values that a person can use.

mod avro;
mod connect;
mod name;
mod number;
pub(crate) mod time;

use foldhash::HashMap;
use schemars::JsonSchema;
use serde::Deserialize;

pub(crate) use self::avro::from_avro;
pub(crate) use self::connect::ConnectSchema;
use self::time::Unit;
use crate::limits::SizeLimit;
use crate::{DecodeError, json};

/// Whether columns are converted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(variant_identifier, rename_all = "kebab-case")]
pub enum Values {
    /// Decimals, dates, times and JSON become readable.
    #[default]
    Readable,
    /// The wire encodings are kept.
    Raw,
}

/// How a value is encoded. It comes from a schema, or is parsed from a name such as `Decimal(2)`.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Type(Kind);

#[derive(Debug, Clone, Default, PartialEq)]
enum Kind {
    #[default]
    Plain,
    /// A schema says that this is a string. It passes through, as a plain value does.
    Text,
    TextArray,
    Float,
    Unsigned,
    Decimal {
        scale: i32,
    },
    VariableDecimal,
    Bits {
        length: usize,
    },
    Date,
    Time(Unit),
    Timestamp(Unit),
    /// A timestamp that is known to be in UTC.
    Instant(Unit),
    Duration(Unit),
    /// ISO 8601 text with an offset.
    Zoned,
    /// ISO 8601 text with a `Z` that the column itself does not have.
    FalselyZoned,
    Structured,
    StructuredDuration,
    Json,
    Array(Box<Type>),
    Map(Box<Type>),
    /// An entry of a map whose keys are not strings, as Avro holds it.
    MapEntry(Box<[Type; 2]>),
    Tuple(Vec<Type>),
    Struct {
        converted: Columns,
        /// The members that need no converting, but are text or hold text. They are kept apart so
        /// that converting a row does not look at them.
        texts: Box<Columns>,
    },
}

/// The members of a struct that need converting, by name.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Columns(
    #[schemars(with = "std::collections::BTreeMap<String, Type>")] HashMap<String, Type>,
);

static PLAIN: Type = Type(Kind::Plain);

impl Columns {
    /// The type of the column `name`, if it needs converting.
    pub fn get(&self, name: &str) -> Option<&Type> {
        self.0.get(name)
    }

    /// The type of the column `name`, to which the record's own schema gives the type `schema`.
    pub(crate) fn of<'a>(&'a self, name: &str, schema: &'a Type) -> &'a Type {
        self.get(name).filter(|named| !named.is_outdated_by(schema)).unwrap_or(schema)
    }

    /// Whether no column needs converting.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Type {
    /// The type of a value without a schema, which passes through.
    pub fn plain() -> &'static Self {
        &PLAIN
    }

    /// Whether values pass through unchanged.
    pub fn is_plain(&self) -> bool {
        match &self.0 {
            Kind::Plain | Kind::Text | Kind::TextArray => true,
            Kind::Struct { converted, .. } => converted.is_empty(),
            _ => false,
        }
    }

    /// The type of a struct's member.
    pub fn member(&self, name: &str) -> &Self {
        match &self.0 {
            Kind::Struct { converted, .. } => converted.get(name).unwrap_or(&PLAIN),
            Kind::Map(values) => values,
            _ => &PLAIN,
        }
    }

    /// As [`Self::member`], but the result also tells text from other plain values.
    pub(crate) fn declared_member(&self, name: &str) -> &Self {
        match &self.0 {
            Kind::Struct { converted, texts } => {
                converted.get(name).or_else(|| texts.get(name)).unwrap_or(&PLAIN)
            }
            _ => self.member(name),
        }
    }

    /// Whether this is Debezium's `MicroDuration`, which holds an interval in microseconds.
    pub(crate) fn is_micro_duration(&self) -> bool {
        self.0 == Kind::Duration(Unit::Micro)
    }

    /// Whether the schema describes one value, even if that value is encoded as a struct.
    pub(crate) fn is_scalar(&self) -> bool {
        !self.is_plain() && !matches!(self.0, Kind::Struct { .. })
    }

    fn is_encoded_as_text(&self) -> bool {
        matches!(self.0, Kind::Text | Kind::Json | Kind::Zoned | Kind::FalselyZoned)
    }

    /// Whether `schema` gives the value another scale, unit or encoding, as it does
    /// after an ALTER TABLE. Reading the value as this type would then give a wrong one.
    fn is_outdated_by(&self, schema: &Self) -> bool {
        use Kind::*;
        match (&self.0, &schema.0) {
            (Array(item), Array(other)) => item.is_outdated_by(other),
            (Array(item), TextArray) => !item.is_encoded_as_text(),
            _ if schema.is_encoded_as_text() && !self.is_encoded_as_text() => true,
            (Timestamp(unit), Timestamp(other) | Instant(other)) => unit != other,
            (Time(unit) | Duration(unit), Time(other) | Duration(other)) => unit != other,
            (Zoned | FalselyZoned, Zoned | FalselyZoned) => false,
            (Decimal { .. } | VariableDecimal, Decimal { .. } | VariableDecimal)
            | (Bits { .. }, Bits { .. })
            | (Date | Timestamp(_), Date | Timestamp(_) | Instant(_))
            | (Zoned | FalselyZoned, Date | Time(_) | Timestamp(_) | Instant(_) | Structured)
            | (Date | Time(_) | Timestamp(_), Zoned | FalselyZoned | Structured) => true,
            _ => false,
        }
    }

    /// Appends the readable form of `value`. Both are JSON.
    pub fn convert(&self, value: &str, out: &mut String) -> Result<(), DecodeError> {
        match &self.0 {
            _ if value == "null" => out.push_str(value),
            Kind::Plain | Kind::Text | Kind::TextArray => out.push_str(value),
            Kind::Struct { converted, .. } if converted.is_empty() => out.push_str(value),
            Kind::Float => out.push_str(match value {
                r#""Infinity""# => r#""infinity""#,
                r#""-Infinity""# => r#""-infinity""#,
                finite => finite,
            }),
            Kind::Unsigned => number::unsigned(value, out)?,
            Kind::Decimal { scale } => number::decimal(value, *scale, out)?,
            Kind::VariableDecimal => number::variable_decimal(value, out)?,
            Kind::Bits { length } => number::bits(value, *length, out)?,
            Kind::Date => time::date(integer(value)?, out),
            Kind::Time(unit) => time::time(integer(value)?, *unit, out),
            Kind::Timestamp(unit) => time::timestamp(integer(value)?, *unit, "", out),
            Kind::Instant(unit) => time::timestamp(integer(value)?, *unit, "Z", out),
            Kind::Duration(unit) => time::duration(integer(value)?, *unit, out),
            Kind::Zoned => time::tidy(&json::unquoted(value)?, out),
            Kind::FalselyZoned => time::tidy(json::unquoted(value)?.trim_end_matches('Z'), out),
            Kind::Structured => time::structured(value, out)?,
            Kind::StructuredDuration => time::structured_duration(value, out)?,
            // MySQL can hold an empty JSON column. What is not JSON stays a string.
            Kind::Json => out.push_str(json::checked(&json::unquoted(value)?).unwrap_or(value)),
            Kind::Array(item) => {
                let size_limit = SizeLimit::new(value.len(), out.len());
                json::rewrite_array(value, out, |value, out| {
                    item.convert(value, out)?;
                    size_limit.check(out.len())
                })?
            }
            Kind::Tuple(items) => {
                let mut items = items.iter();
                json::rewrite_array(value, out, |value, out| {
                    items.next().unwrap_or(&PLAIN).convert(value, out)
                })?;
            }
            Kind::MapEntry(parts) => {
                out.push('[');
                for (name, part) in ["key", "value"].into_iter().zip(parts.iter()) {
                    json::push_separator(out);
                    part.convert(json::member(value, name)?.unwrap_or("null"), out)?;
                }
                out.push(']');
            }
            Kind::Map(_) | Kind::Struct { .. } => {
                let size_limit = SizeLimit::new(value.len(), out.len());
                json::rewrite_object(value, out, |name, value, out| {
                    json::push_name(out, name);
                    self.member(name).convert(value, out)?;
                    size_limit.check(out.len())
                })?
            }
        }
        Ok(())
    }

    fn array(item: Self) -> Self {
        match item.0 {
            Kind::Text => Self(Kind::TextArray),
            _ if item.is_plain() => Self::default(),
            _ => Self(Kind::Array(Box::new(item))),
        }
    }

    fn map(values: Self) -> Self {
        if values.is_plain() { Self::default() } else { Self(Kind::Map(Box::new(values))) }
    }

    pub(crate) fn record(members: impl Iterator<Item = (String, Self)>) -> Self {
        let known = members.filter(|(_, member)| member.0 != Kind::Plain);
        let (texts, converted): (HashMap<_, _>, HashMap<_, _>) =
            known.partition(|(_, member)| member.is_plain());
        if texts.is_empty() && converted.is_empty() {
            return Self::default();
        }
        Self(Kind::Struct { converted: Columns(converted), texts: Box::new(Columns(texts)) })
    }
}

fn integer(value: &str) -> Result<i64, DecodeError> {
    value.parse().map_err(|_| {
        DecodeError::bad("its type is encoded as an integer, but the value is not an integer")
    })
}
