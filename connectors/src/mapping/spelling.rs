//! Finds misspelt columns in a mapping.
//!
//! A named column may be absent for a good reason: it is optional, or was added to the table later.
//! So a row is refused only if it has a column with a similar name. Otherwise a warning is logged.
//! `hidden.rs` has stricter rules for the columns of `mask` and `drop`.

use foldhash::HashSet;

use super::Row;
use crate::DecodeError;

/// Limits the memory for rows that use column names as data, and so keep bringing new ones.
const MAX_CHECKED: usize = 10_000;

pub(super) struct SpellingCheck {
    /// The named columns that no row has had yet.
    unseen: Vec<String>,
    /// Names that need no further check: they are in the settings, or resemble none of `unseen`.
    checked: HashSet<String>,
    has_warned: bool,
}

impl SpellingCheck {
    pub(super) fn new(named: Vec<String>, optional: &[String]) -> Self {
        let unseen = named.iter().filter(|name| !optional.contains(name)).cloned().collect();
        Self { unseen, checked: named.into_iter().collect(), has_warned: false }
    }

    pub(super) fn check(&mut self, row: &Row<'_>) -> Result<(), DecodeError> {
        self.unseen.retain(|name| row.iter().all(|(own, _)| own != name));
        if self.unseen.is_empty() {
            return Ok(());
        }
        for (own, _) in row {
            if self.checked.contains(&**own) {
                continue;
            }
            if let Some(name) = self.unseen.iter().find(|name| is_near(name, own)) {
                return Err(missing("the mapping", name, row));
            }
            if self.checked.len() < MAX_CHECKED {
                self.checked.insert(own.to_string());
            }
        }
        if !self.has_warned {
            self.has_warned = true;
            tracing::warn!(
                "the mapping names the columns {:?}, which the first row does not have; if that is \
                 as it should be, list them in optional_columns",
                self.unseen
            );
        }
        Ok(())
    }
}

fn is_near(a: &str, b: &str) -> bool {
    let [a, b] = [a, b].map(|name| name.to_lowercase().replace(['_', '-', ' '], ""));
    let slack = match a.len().min(b.len()) {
        0..3 => 0,
        3..8 => 1,
        _ => 2,
    };
    a.len().abs_diff(b.len()) <= slack && strsim::damerau_levenshtein(&a, &b) <= slack
}

pub(super) fn missing(setting: &str, name: &str, row: &Row<'_>) -> DecodeError {
    let near = row.iter().find(|(own, _)| is_near(name, own));
    let hint = near.map(|(own, _)| format!("did you mean {own:?}? ")).unwrap_or_default();
    DecodeError::bad(format_args!(
        "{setting} names the column {name:?}, which the row does not have; {hint}if some rows lack \
         it, list it in optional_columns"
    ))
}
