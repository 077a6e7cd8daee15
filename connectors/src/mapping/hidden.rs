//! Makes `mask` and `drop` fail closed: a row is refused if a hidden column may be in it under
//! another name.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::{MappingSettings, Row, spelling};
use crate::{DecodeError, json};

/// Limits the memory for rows that use column names as data, and so keep bringing new ones.
const MAX_KNOWN: usize = 10_000;

/// The columns that the rows of an entity have had so far.
///
/// Each name is kept as the lower 32 bits of its XXH3 hash.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct KnownColumns {
    /// The columns that were stored as they are.
    clear: BTreeSet<u32>,
    /// The columns that were masked or dropped.
    hidden: BTreeSet<u32>,
}

/// What one row adds to the [`KnownColumns`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NewColumns {
    /// Columns that the mapping would store as they are, and that it does not name.
    unnamed: Vec<String>,
    /// The hashes of the other new columns that it would store as they are.
    named: Vec<u32>,
    /// The hashes of new columns that it masks or drops.
    hidden: Vec<u32>,
    /// Hidden columns that the row does not have, or that a patch removes.
    gone: Vec<String>,
    /// Hidden columns that a patch does not mention, and that are not optional.
    unmentioned: Vec<(&'static str, String)>,
}

/// The columns in `mask` and `drop`.
pub(super) struct HiddenColumns {
    /// For each column, the setting that hides it.
    settings: HashMap<String, &'static str>,
    optional: HashSet<String>,
    renamed: HashSet<String>,
    /// With `keep`, a column that the mapping does not name is never stored.
    keeps_others: bool,
}

fn hash(column: &str) -> u32 {
    xxhash_rust::xxh3::xxh3_64(column.as_bytes()) as u32
}

impl HiddenColumns {
    pub(super) fn new(settings: &MappingSettings) -> Self {
        let masked = settings.mask.iter().map(|column| (column.clone(), "mask"));
        let dropped = settings.drop.iter().map(|column| (column.clone(), "drop"));
        Self {
            settings: masked.chain(dropped).collect(),
            optional: settings.optional_columns.iter().cloned().collect(),
            renamed: settings.rename.keys().cloned().collect(),
            keeps_others: settings.keep.is_none(),
        }
    }

    /// Refuses a whole row that lacks a hidden column, unless that column is optional.
    pub(super) fn check(&self, row: &Row<'_>, is_patch: bool) -> Result<(), DecodeError> {
        for (column, setting) in &self.settings {
            if value_of(row, column).is_some() {
                continue;
            }
            if let Some(outer) = enclosing_column(row, column) {
                return Err(DecodeError::bad(format_args!(
                    "{setting} names {column:?}, but it cannot reach inside the column {outer:?}; \
                     name the whole column {outer:?} instead"
                )));
            }
            if !is_patch && !self.optional.contains(column) {
                return Err(lacks(setting, column, row));
            }
        }
        Ok(())
    }

    /// Returns the row's columns that `known` lacks, or `None` if there are none.
    pub(super) fn new_columns(
        &self,
        row: &Row<'_>,
        is_patch: bool,
        known: &KnownColumns,
    ) -> Option<Box<NewColumns>> {
        if self.settings.is_empty() || !self.keeps_others {
            return None;
        }
        let mut new = NewColumns::default();
        for (column, _) in row {
            let column_hash = hash(column);
            if self.settings.contains_key(&**column) {
                if !known.hidden.contains(&column_hash) {
                    new.hidden.push(column_hash);
                }
            } else if known.clear.contains(&column_hash) {
                continue;
            } else if self.optional.contains(&**column) || self.renamed.contains(&**column) {
                new.named.push(column_hash);
            } else {
                new.unnamed.push(column.to_string());
            }
        }
        if new == NewColumns::default() {
            return None;
        }
        for (column, setting) in &self.settings {
            match (value_of(row, column), is_patch) {
                (None, false) | (Some("null"), true) => new.gone.push(column.clone()),
                (None, true) if !self.optional.contains(column) => {
                    new.unmentioned.push((setting, column.clone()));
                }
                _ => {}
            }
        }
        Some(Box::new(new))
    }

    /// The same for a row that the filter rejects. It is not stored, so it is never refused, but its
    /// columns count as known unless one of them may be a renamed one.
    #[cfg(feature = "cel")]
    pub(super) fn new_columns_of_rejected(
        &self,
        row: &Row<'_>,
        known: &KnownColumns,
    ) -> Option<Box<NewColumns>> {
        let mut new = self.new_columns(row, false, known)?;
        if !std::mem::take(&mut new.gone).is_empty() {
            new.unnamed.clear();
        }
        (*new != NewColumns::default()).then_some(new)
    }
}

fn value_of<'a>(row: &Row<'a>, column: &str) -> Option<&'a str> {
    row.iter().find(|(own, _)| own == column).map(|(_, value)| *value)
}

/// Returns the column that `path` points into. For `meta.email` that is `meta`, if it holds an
/// object or an array.
fn enclosing_column<'p>(row: &Row<'_>, path: &'p str) -> Option<&'p str> {
    let mut prefixes = path.match_indices(['.', '/', '[']).map(|(at, _)| &path[..at]);
    prefixes.find(|prefix| {
        let text = value_of(row, prefix).and_then(|value| json::unquoted(value).ok());
        text.is_some_and(|text| text.trim_start().starts_with(['{', '[']))
    })
}

fn lacks(setting: &str, column: &str, row: &Row<'_>) -> DecodeError {
    DecodeError::bad(format_args!(
        "{}; if it was renamed, list both names in {setting} and in optional_columns",
        spelling::missing(setting, column, row)
    ))
}

impl NewColumns {
    /// Returns the approximate size in memory, in bytes.
    pub fn size(&self) -> usize {
        let names = self.unnamed.iter().chain(&self.gone);
        size_of::<Self>() + names.map(|name| size_of::<String>() + name.len()).sum::<usize>()
    }
}

impl KnownColumns {
    /// Refuses a row that lacks a hidden column which earlier rows had, and has a column that they
    /// did not have. The new column may be the hidden one under another name.
    pub fn check(&self, new: &NewColumns) -> Result<(), DecodeError> {
        let unknown = new.unnamed.iter().find(|column| !self.clear.contains(&hash(column)));
        let Some(unknown) = unknown else { return Ok(()) };
        let was_seen = |column: &String| self.hidden.contains(&hash(column));
        if let Some(gone) = new.gone.iter().find(|column| was_seen(column)) {
            return Err(DecodeError::bad(format_args!(
                "the column {gone:?}, which mask or drop hides, is gone, and the column {unknown:?} \
                 is new, so it may have been renamed; list {unknown:?} in optional_columns, and \
                 also in mask or drop if it must be hidden"
            )));
        }
        match new.unmentioned.iter().find(|(_, column)| !was_seen(column)) {
            Some((setting, column)) => Err(DecodeError::bad(format_args!(
                "{setting} names the column {column:?}, which no patch has had; correct the name, \
                 or list it in optional_columns"
            ))),
            None => Ok(()),
        }
    }

    /// Adds the columns of a row that has passed [`Self::check`].
    pub fn learn(&mut self, new: &NewColumns) {
        self.hidden.extend(&new.hidden);
        let room = MAX_KNOWN.saturating_sub(self.clear.len());
        let unnamed = new.unnamed.iter().map(|column| hash(column));
        self.clear.extend(new.named.iter().copied().chain(unnamed.take(room)));
    }

    /// Adds the columns that another process knows.
    pub fn merge(&mut self, other: &Self) {
        self.clear.extend(&other.clear);
        self.hidden.extend(&other.hidden);
    }
}
