//! `version = "<column>"`.

use ifnewer_store::Number;

use super::event::Event;
use crate::{Action, DecodeError, Type, VersionPart, json};

/// A delete ranks just above the row that it deletes, and below that row's next version.
pub(super) fn read(
    column: &str,
    kind: &Type,
    event: &Event<'_>,
    action: Action<'_>,
) -> Result<Number, DecodeError> {
    let is_delete = matches!(action, Action::Delete | Action::Null);
    let row =
        (if is_delete { event.before } else { event.after }).map(json::unquoted).transpose()?;
    let value = row.as_deref().map(|row| json::member(row, column)).transpose()?.flatten();
    let value = value.map(super::mongo::scalar).transpose()?;
    let fault = |cause| DecodeError::bad(format_args!("version: {cause} {column:?}"));
    let no_old_row = || {
        fault(
            "run ALTER TABLE … REPLICA IDENTITY FULL (on MongoDB, enable pre-images), because the \
             delete does not carry the column",
        )
    };
    let number = match value.as_deref() {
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
    if number == 0
        && event.source.connector.text() == Some("postgresql")
        && is_filler(row.as_deref().unwrap_or("{}"))?
    {
        return Err(no_old_row());
    }
    Number::from(number).just_above().ok_or_else(no_old_row)
}

/// Without the old row, PostgreSQL's connector sends the key and fills NOT NULL columns with zeros.
fn is_filler(row: &str) -> Result<bool, DecodeError> {
    let (mut columns, mut filled) = (0, 0);
    json::members(row, |_, value| {
        columns += 1;
        filled +=
            usize::from(!matches!(value, "null" | "0" | "0.0" | "false" | "\"\"" | "\"AA==\""));
        Ok(())
    })?;
    Ok(columns > 2 && filled <= 1)
}
