//! `version = "<column>"`.

use ifnewer_store::Number;

use super::event::Event;
use super::mongo;
use crate::{Action, DecodeError, Type, Values, VersionPart, json};

/// A delete ranks just above the row that it deletes, and below that row's next version.
pub(super) fn read(
    column: &str,
    kind: &Type,
    event: &Event<'_>,
    action: Action<'_>,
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
        fault(
            "run ALTER TABLE … REPLICA IDENTITY FULL (on MongoDB, enable pre-images), because the \
             delete does not carry the column",
        )
    };
    let number = match value {
        None | Some("null") if is_delete => return Err(no_old_row()),
        None => return Err(fault("the row has no column")),
        Some("null") => return Err(fault("the row holds NULL in the column")),
        Some(value) => VersionPart::read(value, kind),
    };
    let number =
        number.map_err(|error| error.within(format_args!("version: column {column:?}")))?.number();
    if !is_delete {
        return Ok(number.into());
    }
    if number == 0 && event.before_is_filler()? {
        return Err(no_old_row());
    }
    Number::from(number).just_above().ok_or_else(no_old_row)
}
