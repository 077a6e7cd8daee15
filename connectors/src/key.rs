use ifnewer_store::IdBuilder;

use crate::{DecodeError, Type, json};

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
    }
    Ok(())
}
