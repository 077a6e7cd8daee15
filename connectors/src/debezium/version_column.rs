//! Reads a change's version from the column that the `version` setting names.

use ifnewer_core::Number;

use super::event::{Event, Op};
use super::mongo;
use crate::{Action, Database, DecodeError, Type, Values, VersionPart, json};

/// Returns the version. A delete ranks just above the row that it deletes, and below that row's
/// next version.
pub(super) fn read(
    column: &str,
    kind: &Type,
    event: &Event<'_>,
    action: Action<'_>,
    database: Database,
) -> Result<Number, DecodeError> {
    let is_delete = matches!(action, Action::Delete | Action::Null);
    let row = if is_delete { event.before } else { event.after };
    let mut document = String::new();
    let row = match row {
        Some(quoted) if quoted.starts_with('"') => {
            mongo::document(quoted, Values::Readable, &mut document)?;
            Some(&*document)
        }
        row => row,
    };
    let value = row.map(|row| json::member(row, column)).transpose()?.flatten();
    let fault = |cause| DecodeError::bad(format_args!("version: {cause} {column:?}"));
    let no_old_row = || {
        let flattening = if event.op == Op::Null {
            ", and flatten with delete.tombstone.handling.mode=rewrite if you flatten"
        } else {
            ""
        };
        DecodeError::bad(format_args!(
            "version: the delete does not carry the column {column:?}; {}{flattening}",
            database.old_row_remedy()
        ))
    };
    let value = match value {
        None | Some("null") if is_delete => return Err(no_old_row()),
        None => return Err(fault("the row has no column")),
        Some("null") => return Err(fault("the row holds NULL in the column")),
        Some(value) => value,
    };
    let part = VersionPart::read(value, kind)
        .map_err(|error| error.within(format_args!("version: column {column:?}")))?;
    let number = part.number();
    if !is_delete {
        return Ok(number.into());
    }
    if number == 0 && event.before_is_filler(None)? {
        return Err(no_old_row());
    }
    Number::from(number).just_above().ok_or_else(no_old_row)
}
