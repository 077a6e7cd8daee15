//! Applies a partial change to a stored value.

use foldhash::HashMap;

use crate::{Connector, DecodeError, Merge, UNAVAILABLE, json};

impl Merge {
    /// The value after `partial` has met `stored`. `None` is a value that does not exist.
    pub fn apply(
        self,
        stored: Option<&str>,
        partial: &str,
        connector: &mut dyn Connector,
    ) -> Result<Option<String>, DecodeError> {
        match self {
            Self::Columns => fill_columns(stored.unwrap_or("{}"), partial).map(Some),
            Self::Fold => connector.fold(stored, partial),
        }
    }
}

fn fill_columns(stored: &str, row: &str) -> Result<String, DecodeError> {
    let mut columns = HashMap::default();
    json::members(stored, |name, value| {
        columns.insert(name, value);
        Ok(())
    })?;
    let mut merged = String::with_capacity(stored.len() + row.len());
    json::rewrite_object(row, &mut merged, |name, value, out| {
        json::push_name(out, name);
        out.push_str(match value {
            UNAVAILABLE => columns.get(name).ok_or_else(|| unavailable(name))?,
            carried => carried,
        });
        Ok(())
    })?;
    Ok(merged)
}

pub(crate) fn unavailable(column: &str) -> DecodeError {
    DecodeError::bad(format_args!(
        "column {column:?} holds Debezium's placeholder for an unchanged large (TOAST) value, and \
         no stored row has that value; run ALTER TABLE … REPLICA IDENTITY FULL so that every \
         change carries it, then snapshot the row again"
    ))
}
