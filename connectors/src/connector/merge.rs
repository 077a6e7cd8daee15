//! Applies a partial change to a stored value.

use std::borrow::Cow;

use foldhash::HashMap;

use crate::limits::SizeLimit;
use crate::{Connector, Database, DecodeError, MAX_DEPTH, Merge, UNAVAILABLE, json};

/// The text of [`UNAVAILABLE`] where it is a column's real value. It is the same JSON string with
/// one character escaped, so that a merge does not take it for the placeholder.
pub(crate) const UNAVAILABLE_AS_TEXT: &str = r#""\u005f_debezium_unavailable_value""#;

/// Begins a value that is a placeholder only if the change's old row was not the real one. A hash of
/// the old value follows, and then the value itself in hex. No converter escapes text in this way.
const DOUBTFUL: &str = r#""\u005f\u005fdebezium_unavailable_value"#;

/// Marks `value`, which looks like the placeholder, although the old row has `old` in its column.
///
/// A database can fill the old row with defaults. So the value is real only if `old` is stored.
pub(crate) fn doubtful(value: &str, old: &str) -> String {
    format!("{DOUBTFUL}{}{}\"", fingerprint(old), hex::encode(value))
}

/// Whether a column of a partial row needs the stored value.
pub fn needs_stored_column(value: &str) -> bool {
    value == UNAVAILABLE || value.starts_with(DOUBTFUL)
}

/// Sixteen digits that do not depend on how the JSON is spelt.
fn fingerprint(json: &str) -> String {
    let value = serde_json::from_str::<serde_json::Value>(json).unwrap_or_default();
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(value.to_string().as_bytes()))
}

/// Returns what a column of a partial row stands for, or `None` if that is not stored.
fn filled<'a>(value: &'a str, stored: Option<&'a str>) -> Option<Cow<'a, str>> {
    let Some(doubt) = value.strip_prefix(DOUBTFUL) else {
        return match value {
            UNAVAILABLE => stored.map(Cow::from),
            UNAVAILABLE_AS_TEXT => Some(UNAVAILABLE.into()),
            carried => Some(carried.into()),
        };
    };
    let (old, real) = doubt.trim_end_matches('"').split_at_checked(16)?;
    match stored {
        Some(stored) if fingerprint(stored) != old => Some(stored.into()),
        _ => String::from_utf8(hex::decode(real).ok()?).ok().map(Cow::from),
    }
}

/// Returns the value after `partial` is applied to `stored`. `None` means that the value does not
/// exist. `database` selects the remedy in an error.
pub fn apply_merge(
    merge: Merge,
    database: Database,
    stored: Option<&str>,
    partial: &str,
    connector: &mut dyn Connector,
) -> Result<Option<String>, DecodeError> {
    match merge {
        Merge::Columns if needs_stored_column(partial) => {
            let kept =
                filled(partial, stored).ok_or_else(|| unavailable("the attribute", database))?;
            Ok(Some(kept.into()))
        }
        Merge::Columns => fill_columns(stored.unwrap_or("{}"), partial, database).map(Some),
        Merge::Patch if json::checked(partial)? == "null" => Ok(None),
        Merge::Patch => {
            let mut patched = String::with_capacity(stored.map_or(0, str::len) + partial.len());
            patch(stored, partial, MAX_DEPTH, &mut patched)?;
            Ok(Some(patched))
        }
        Merge::Fold => connector.fold(stored, partial),
    }
}

/// Applies a JSON merge patch (RFC 7396). It works on text, so that numbers keep their spelling.
fn patch(
    target: Option<&str>,
    changes: &str,
    depth: usize,
    out: &mut String,
) -> Result<(), DecodeError> {
    let is_object = |json: &&str| json.trim_ascii_start().starts_with('{');
    if !is_object(&changes) {
        out.push_str(changes);
        return Ok(());
    }
    let depth =
        depth.checked_sub(1).ok_or_else(|| DecodeError::bad("the patch is nested too deeply"))?;
    let old = json::all_members(target.filter(is_object).unwrap_or("{}"))?;
    let changes = json::all_members(changes)?;
    let mut pending: HashMap<&str, &str> =
        changes.iter().map(|(name, change)| (&**name, *change)).collect();
    let old = old.iter().map(|(name, value)| (name, Some(*value)));
    out.push('{');
    for (name, value) in old.chain(changes.iter().map(|(name, _)| (name, None))) {
        match (pending.remove(&**name), value) {
            (Some("null"), _) | (None, None) => {}
            (Some(change), _) => {
                json::push_name(out, name);
                patch(value, change, depth, out)?;
            }
            (None, Some(value)) => {
                json::push_name(out, name);
                out.push_str(value);
            }
        }
    }
    out.push('}');
    Ok(())
}

fn fill_columns(stored: &str, row: &str, database: Database) -> Result<String, DecodeError> {
    let columns: HashMap<_, _> = json::all_members(stored)?.into_iter().collect();
    let mut merged = String::with_capacity(stored.len() + row.len());
    let size_limit = SizeLimit::new(row.len(), stored.len());
    json::rewrite_object(row, &mut merged, |name, value, out| {
        json::push_name(out, name);
        let value = filled(value, columns.get(name).copied());
        out.push_str(&value.ok_or_else(|| unavailable(&format!("column {name:?}"), database))?);
        size_limit.check(out.len())
    })?;
    Ok(merged)
}

fn unavailable(what: &str, database: Database) -> DecodeError {
    DecodeError::bad(format_args!(
        "{what} holds Debezium's placeholder for an unchanged large value, and no stored row has \
         that value. So that every change carries it, {}; then snapshot the row again",
        database.large_value_remedy()
    ))
}
