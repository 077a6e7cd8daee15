//! Applies a partial change to a stored value.

use foldhash::HashMap;

use crate::format::Ceiling;
use crate::{Connector, DecodeError, MAX_DEPTH, Merge, UNAVAILABLE, json};

impl Merge {
    /// The value after `partial` has met `stored`. `None` is a value that does not exist.
    pub fn apply(
        self,
        stored: Option<&str>,
        partial: &str,
        connector: &mut dyn Connector,
    ) -> Result<Option<String>, DecodeError> {
        match self {
            Self::Columns if partial == UNAVAILABLE => {
                stored.map(String::from).ok_or_else(|| unavailable("the attribute")).map(Some)
            }
            Self::Columns => fill_columns(stored.unwrap_or("{}"), partial).map(Some),
            Self::Patch if json::checked(partial)? == "null" => Ok(None),
            Self::Patch => {
                let mut patched = String::with_capacity(stored.map_or(0, str::len) + partial.len());
                patch(stored, partial, MAX_DEPTH, &mut patched).map(|()| Some(patched))
            }
            Self::Fold => connector.fold(stored, partial),
        }
    }
}

/// RFC 7396, on text, so that numbers stay as they are written.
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
    let (old, changes) =
        (json::all_members(target.filter(is_object).unwrap_or("{}"))?, json::all_members(changes)?);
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

fn fill_columns(stored: &str, row: &str) -> Result<String, DecodeError> {
    let columns: HashMap<_, _> = json::all_members(stored)?.into_iter().collect();
    let mut merged = String::with_capacity(stored.len() + row.len());
    let ceiling = Ceiling::new(row.len(), stored.len());
    json::rewrite_object(row, &mut merged, |name, value, out| {
        json::push_name(out, name);
        out.push_str(match value {
            UNAVAILABLE => {
                columns.get(name).ok_or_else(|| unavailable(&format!("column {name:?}")))?
            }
            carried => carried,
        });
        ceiling.check(out.len())
    })?;
    Ok(merged)
}

fn unavailable(what: &str) -> DecodeError {
    DecodeError::bad(format_args!(
        "{what} holds Debezium's placeholder for an unchanged large (TOAST) value, and \
         no stored row has that value; run ALTER TABLE … REPLICA IDENTITY FULL so that every \
         change carries it, then snapshot the row again"
    ))
}
