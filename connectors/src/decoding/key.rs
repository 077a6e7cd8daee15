//! Builds an id from a record's key.

use std::borrow::Cow;

use ifnewer_core::IdBuilder;

use crate::format::integer;
use crate::limits::SizeLimit;
use crate::{DecodeError, Document, Record, Type, json};

/// Whether a key's bytes are a binary integer.
pub(crate) enum KeyForm {
    /// They are not text, and were read as this integer.
    Integer(i64),
    /// They were read as text, but could also be this integer.
    Either(i64),
    Other,
}

impl KeyForm {
    pub(crate) fn of(record: &Record<'_>, key: Document<'_>) -> Self {
        let bytes = record.key.unwrap_or_default();
        match integer(bytes) {
            Some(_) if is_struct(key) => Self::Other,
            Some(number) if bytes == key.text.as_bytes() => Self::Either(number),
            Some(number) if key.text.parse() == Ok(number) => Self::Integer(number),
            _ => Self::Other,
        }
    }
}

/// Collects [`crate::Change::key_fields`], and reuses its memory from one record to the next.
#[derive(Default)]
pub(crate) struct KeyFields {
    names: String,
    count: usize,
}

impl KeyFields {
    pub(crate) fn clear(&mut self) {
        self.names.clear();
        self.count = 0;
    }

    pub(crate) fn push(&mut self, name: &str) {
        if self.count > 0 {
            self.names.push(',');
        }
        self.names.push_str(name);
        self.count += 1;
    }

    /// Returns the names, joined with commas. It is empty for a single field, which has no order.
    pub(crate) fn as_str(&self) -> &str {
        if self.count > 1 { &self.names } else { "" }
    }
}

/// Adds the JSON `value` to an id, in its readable form and without quotes.
pub fn push_id_part(id: &mut IdBuilder, value: &str, kind: &Type) -> Result<(), DecodeError> {
    if value == "null" {
        id.push_null();
    } else if kind.is_plain() {
        id.push(&json::unquoted(value)?);
    } else {
        let mut readable = String::new();
        kind.convert(value, &mut readable)?;
        id.push(&json::unquoted(&readable)?);
        SizeLimit::new(value.len(), 0).check(id.as_str().len())?;
    }
    Ok(())
}

/// Adds a whole key to an id. Text and numbers are added as they are. For a struct, `push_column`
/// is given each column's name and JSON, and usually calls [`push_id_part`].
pub fn push_key(
    id: &mut IdBuilder,
    key: Document<'_>,
    mut push_column: impl FnMut(&mut IdBuilder, &str, &str) -> Result<(), DecodeError>,
) -> Result<(), DecodeError> {
    let Document { text, schema } = key;
    if schema.is_scalar() || text.starts_with('"') && json::checked(text).is_ok() {
        return push_id_part(id, text, schema);
    }
    if !is_struct(key) {
        id.push(text);
        return Ok(());
    }
    let mut has_value = false;
    each_key_field(key, |column, value| {
        has_value |= value != "null";
        push_column(id, column, &value)
    })?;
    if !has_value {
        return Err(DecodeError::bad("it has no column with a value"));
    }
    Ok(())
}

/// Whether the key has named fields, as JSON or as `Struct{…}` text.
pub(crate) fn is_struct(key: Document<'_>) -> bool {
    let inside = key.text.trim_ascii_start().strip_prefix('{').map(str::trim_ascii_start);
    let is_object = inside.is_some_and(|inside| inside.starts_with(['"', '}']));
    !key.schema.is_scalar() && (is_object || inside_struct_text(key.text).is_some())
}

/// Calls `each` with the name and the JSON of every field of a key that [`is_struct`].
pub(crate) fn each_key_field<'a>(
    key: Document<'a>,
    mut each: impl FnMut(&str, Cow<'a, str>) -> Result<(), DecodeError>,
) -> Result<(), DecodeError> {
    match inside_struct_text(key.text) {
        Some(fields) => struct_text(fields, each),
        None => json::members(key.text, |name, value| each(&name, value.into())),
    }
}

/// The JSON of the key's field `name`, if it has one.
pub(crate) fn key_member<'a>(
    key: Document<'a>,
    name: &str,
) -> Result<Option<Cow<'a, str>>, DecodeError> {
    let mut found = None;
    if is_struct(key) {
        each_key_field(key, |own, value| {
            if own == name {
                found = Some(value);
            }
            Ok(())
        })?;
    }
    Ok(found)
}

fn inside_struct_text(text: &str) -> Option<&str> {
    text.strip_prefix("Struct{")?.strip_suffix('}')
}

/// `StringConverter` writes a struct as `Struct{a=1,b=x}`, and escapes nothing.
fn struct_text<'a>(
    fields: &'a str,
    mut each: impl FnMut(&str, Cow<'a, str>) -> Result<(), DecodeError>,
) -> Result<(), DecodeError> {
    let refusal = |why| {
        DecodeError::bad(format_args!(
            "StringConverter's Struct{{…}} text {why}; take the id from the value, with \
             key_columns for Debezium or with id for events"
        ))
    };
    let is_single = fields.matches('=').count() == 1;
    for field in fields.splitn(if is_single { 1 } else { usize::MAX }, ',') {
        let (column, text) = field.split_once('=').ok_or_else(|| refusal("is ambiguous here"))?;
        // Java prints the address of an array and the size of a buffer, but not their content.
        if text.starts_with("[B@") || text.starts_with("java.nio.HeapByteBuffer") {
            return Err(refusal("does not hold the value of a binary column"));
        }
        match text.parse::<serde_json::Number>() {
            Ok(_) => each(column, text.into())?,
            Err(_) => each(column, serde_json::Value::from(text).to_string().into())?,
        }
    }
    Ok(())
}
