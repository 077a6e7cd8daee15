//! Columns for a terminal.

use crate::runtime::printable;

/// Formats a table. A column is aligned to the right if all its cells begin with a digit. Control
/// characters are escaped.
pub(crate) fn table<const N: usize>(
    headings: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let rows = rows.map(|row| row.map(printable::line));
    let rows = std::iter::once(headings.map(String::from)).chain(rows);
    let rows: Vec<_> = rows.collect();
    let columns: [_; N] = std::array::from_fn(|at| {
        let is_number =
            |row: &[String; N]| row[at].starts_with(|first: char| first.is_ascii_digit());
        let width = rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0);
        (width, rows[1..].iter().all(is_number))
    });
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(columns).map(|(cell, (width, are_numbers))| match are_numbers {
            true => format!("{cell:>width$}  "),
            false => format!("{cell:width$}  "),
        });
        String::from_iter(cells).trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
