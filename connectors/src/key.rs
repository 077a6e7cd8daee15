//! From a record's key to an id.

use ifnewer_store::IdBuilder;

use crate::format::Ceiling;
use crate::{DecodeError, Document, Type, json};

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
        Ceiling::new(value.len(), 0).check(id.as_str().len())?;
    }
    Ok(())
}

/// Adds a whole key to an id. Text and numbers are added as they are. For a struct, `push_column`
/// is given each column's name and JSON, and usually calls [`push_id_part`].
pub fn push_key(
    id: &mut IdBuilder,
    Document { text, schema }: Document<'_>,
    mut push_column: impl FnMut(&mut IdBuilder, &str, &str) -> Result<(), DecodeError>,
) -> Result<(), DecodeError> {
    if schema.is_scalar() || text.starts_with('"') && json::checked(text).is_ok() {
        return push_id_part(id, text, schema);
    }
    if let Some(fields) = text.strip_prefix("Struct{").and_then(|rest| rest.strip_suffix('}')) {
        return struct_text(fields, |column, value| push_column(id, column, value));
    }
    let inside = text.trim_ascii_start().strip_prefix('{').map(str::trim_ascii_start);
    if !inside.is_some_and(|inside| inside.starts_with(['"', '}'])) {
        id.push(text);
        return Ok(());
    }
    let mut has_value = false;
    json::members(text, |column, value| {
        has_value |= value != "null";
        push_column(id, &column, value)
    })?;
    has_value.then_some(()).ok_or_else(|| DecodeError::bad("it has no column with a value"))
}

/// `StringConverter` writes a struct as `Struct{a=1,b=x}`, and escapes nothing.
fn struct_text(
    fields: &str,
    mut each: impl FnMut(&str, &str) -> Result<(), DecodeError>,
) -> Result<(), DecodeError> {
    let refusal = |why| {
        DecodeError::bad(format_args!("StringConverter's Struct{{…}} text {why}; set key_columns"))
    };
    let is_single = fields.matches('=').count() == 1;
    for field in fields.splitn(if is_single { 1 } else { usize::MAX }, ',') {
        let (column, text) = field.split_once('=').ok_or_else(|| refusal("is ambiguous here"))?;
        // Java prints the address of an array and the size of a buffer, but not their content.
        if text.starts_with("[B@") || text.starts_with("java.nio.HeapByteBuffer") {
            return Err(refusal("does not hold the value of a binary column"));
        }
        match text.parse::<serde_json::Number>() {
            Ok(_) => each(column, text)?,
            Err(_) => each(column, &serde_json::Value::from(text).to_string())?,
        }
    }
    Ok(())
}
