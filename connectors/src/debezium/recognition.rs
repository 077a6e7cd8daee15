//! Decides whether an object that is not Debezium's envelope is a flattened row.
//!
//! Any JSON object could be a row. It is accepted only if it is not a known envelope, and if it
//! matches the record's key.

use crate::decoding::foreign;
use crate::decoding::key::{each_key_field, is_struct};
use crate::json::{self, Members};
use crate::{DecodeError, Document};

const IF_IT_IS_A_ROW: &str = "If it is a table's own row, set flattened = true";

/// Refuses the envelope of another tool, unless a table could have such columns and the key shows
/// that it is a row.
pub(super) fn check_is_no_envelope(
    members: &Members<'_>,
    key: Option<Document<'_>>,
) -> Result<(), DecodeError> {
    if key.is_some_and(|key| foreign::is_resume_token(key.text)) {
        return Err(foreign_record(foreign::MONGO));
    }
    if let Some(tool) = foreign::unmistakable_tool(members) {
        return Err(foreign_record(tool));
    }
    let tool = foreign::probable_tool(members);
    let is_suspect = tool.is_some() || foreign::is_like_an_envelope(members);
    if is_suspect && !key.is_some_and(|key| is_key_of(members, key)) {
        return Err(foreign_record(tool.unwrap_or("another tool")));
    }
    check_key_is_no_list(key)
}

/// Refuses a key that is a JSON array. Such a key identifies a CockroachDB changefeed, whose values
/// can have no envelope or imitate Debezium's.
pub(super) fn check_key_is_no_list(key: Option<Document<'_>>) -> Result<(), DecodeError> {
    if key.is_some_and(|key| key.text.starts_with('[') && json::checked(key.text).is_ok()) {
        return Err(foreign_record(foreign::COCKROACH));
    }
    Ok(())
}

pub(super) fn unsupported(shape: &str) -> DecodeError {
    DecodeError::bad(format_args!(
        "{shape} is not supported; use JsonConverter or Avro. {IF_IT_IS_A_ROW}"
    ))
}

pub(super) fn foreign_record(tool: &str) -> DecodeError {
    DecodeError::bad(format_args!(
        "it is a record of {tool}, which connector = \"debezium\" cannot read; capture the table \
         with Debezium. {IF_IT_IS_A_ROW}"
    ))
}

/// Whether the key holds the value of a column. `database` and `table` do not count, because
/// envelopes have them in both the key and the value.
fn is_key_of(members: &Members<'_>, key: Document<'_>) -> bool {
    let is_own = |name: &str| !matches!(name, "database" | "table");
    if !is_struct(key) {
        return members.iter().any(|(name, value)| is_own(name) && is_same(value, key.text));
    }
    let mut is_found = false;
    let read = each_key_field(key, |name, value| {
        is_found |= match json::find(members, name) {
            Some(column) => is_own(name) && is_same(column, &value),
            // In the key, Debezium calls a MongoDB document's `_id` just `id`, and encodes it
            // differently.
            None => name == "id" && json::find(members, "_id").is_some_and(is_scalar),
        };
        Ok(())
    });
    read.is_ok() && is_found
}

/// Whether a column is a string or a number that reads as `key` does.
pub(super) fn is_same(column: &str, key: &str) -> bool {
    is_scalar(column) && column.trim_matches('"') == key.trim_matches('"')
}

fn is_scalar(json: &str) -> bool {
    !json.starts_with(['{', '['])
}

/// Refuses a value that lacks its key, or holds it one level down, as an unknown envelope does. A
/// transformation can add fields to the key, so the row need not have them all.
pub(super) fn check_fits_key(members: &Members<'_>, key: Document<'_>) -> Result<(), DecodeError> {
    if json::find(members, "_id").is_some() {
        return Ok(());
    }
    if !is_struct(key) {
        let is_key = |_: &str, value: &str| is_same(value, key.text);
        if !is_key_of(members, key) && has_nested(members, is_key) {
            return Err(foreign_record("another tool, with the row inside an envelope"));
        }
        return Ok(());
    }
    let mut has_column = false;
    let mut is_nested = false;
    let mut missing = None;
    let read = each_key_field(key, |name, _| {
        if json::find(members, name).is_some() {
            has_column = true;
        } else if !name.starts_with("__") {
            is_nested |= has_nested(members, |inner, _| inner == name);
            missing = Some(name.to_owned());
        }
        Ok(())
    });
    read.map_err(|error| error.within("the key"))?;
    match missing {
        Some(column) if is_nested || !has_column => Err(DecodeError::bad(format_args!(
            "the value lacks the key's column {column:?}, so it is neither a Debezium envelope nor \
             a flattened row. {IF_IT_IS_A_ROW}"
        ))),
        _ => Ok(()),
    }
}

fn has_nested(members: &Members<'_>, is_wanted: impl Fn(&str, &str) -> bool) -> bool {
    let objects = members.iter().filter(|(_, value)| value.starts_with('{'));
    objects
        .filter_map(|(_, object)| json::all_members(object).ok())
        .any(|inner| inner.iter().any(|(name, value)| is_wanted(name, value)))
}

/// Refuses a row in Avro's JSON encoding, which wraps each optional value, as in `{"int":7}`.
pub(super) fn check_has_no_unions(members: &Members<'_>) -> Result<(), DecodeError> {
    const TYPES: [&str; 8] =
        ["string", "int", "long", "float", "double", "boolean", "bytes", "array"];
    let is_wrapper = |value: &str| {
        value.starts_with('{') && only_member(value).is_some_and(|name| TYPES.contains(&name))
    };
    let is_wrapped = matches!(members, [(name, _)] if is_avro_record(name));
    if is_wrapped || members.iter().any(|(_, value)| is_wrapper(value)) {
        return Err(DecodeError::bad(format_args!("{AVRO_JSON}. {IF_IT_IS_A_ROW}")));
    }
    Ok(())
}

pub(super) const AVRO_JSON: &str = "Avro's JSON encoding, which wraps values in the names of their \
    types, is not supported; use binary Avro with a registry, or JsonConverter";

/// Whether an envelope's row is wrapped in the name of its Avro record.
pub(super) fn is_wrapped_row(row: &str) -> bool {
    row.ends_with("}}") && first_name(row).is_some_and(is_avro_record)
}

fn is_avro_record(name: &str) -> bool {
    name.ends_with(".Value") || name.ends_with(".Envelope")
}

fn first_name(object: &str) -> Option<&str> {
    let rest = object.strip_prefix('{')?.trim_ascii_start().strip_prefix('"')?;
    rest.split_once('"').map(|(name, _)| name)
}

fn only_member(object: &str) -> Option<&str> {
    let name = first_name(object).filter(|name| name.len() <= "boolean".len())?;
    json::all_members(object).is_ok_and(|members| members.len() == 1).then_some(name)
}
