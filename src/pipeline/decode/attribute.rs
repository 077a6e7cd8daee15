//! Picks one column of each row, to store it as a value of its own.

use anyhow::Result;
use ifnewer_connectors::{Action, DecodeError, Merge, json, needs_stored_column};

/// The patch that leaves an attribute as it is. JSON has no such patch for a value that is not an
/// object. The key still takes the patch's version, so that the next patch finds no gap.
pub(crate) const UNCHANGED: &str = "";

/// What `action` means for the column `name`, if anything.
pub(crate) fn pick<'a>(name: &str, action: Action<'a>) -> Result<Option<Action<'a>>, DecodeError> {
    let (merge, row) = match action {
        Action::Put(row) => (None, row),
        Action::Merge(merge, row) => (Some(merge), row),
        other => return Ok(Some(other)),
    };
    match (merge, json::member(row, name).map_err(|error| error.within("the row"))?) {
        (Some(Merge::Fold), _) => Err(DecodeError::bad("attribute needs rows, not events to fold")),
        (Some(Merge::Patch), change) => {
            Ok(Some(Action::Merge(Merge::Patch, change.unwrap_or(UNCHANGED))))
        }
        (Some(Merge::Columns), Some(value)) if needs_stored_column(value) => {
            Ok(Some(Action::Merge(Merge::Columns, value)))
        }
        (_, Some(value)) => Ok(Some(Action::Put(value))),
        (_, None) => {
            Err(DecodeError::bad(format_args!("attribute: the row has no column {name:?}")))
        }
    }
}
