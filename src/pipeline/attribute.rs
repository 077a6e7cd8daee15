//! One column of each row, as a value of its own.

use ifnewer_connectors::{Action, DecodeError, Merge, UNAVAILABLE, json};

/// What `action` means for the column `name`, if anything.
pub(super) fn pick<'a>(name: &str, action: Action<'a>) -> Result<Option<Action<'a>>, DecodeError> {
    let (merge, row) = match action {
        Action::Put(row) => (None, row),
        Action::Merge(merge, row) => (Some(merge), row),
        other => return Ok(Some(other)),
    };
    match (merge, json::member(row, name).map_err(|error| error.within("the row"))?) {
        (Some(Merge::Fold), _) => Err(DecodeError::bad("attribute needs rows, not events to fold")),
        (Some(Merge::Patch), change) => {
            Ok(change.map(|change| Action::Merge(Merge::Patch, change)))
        }
        (Some(Merge::Columns), Some(UNAVAILABLE)) => {
            Ok(Some(Action::Merge(Merge::Columns, UNAVAILABLE)))
        }
        (_, Some(value)) => Ok(Some(Action::Put(value))),
        (_, None) => {
            Err(DecodeError::bad(format_args!("attribute: the row has no column {name:?}")))
        }
    }
}
