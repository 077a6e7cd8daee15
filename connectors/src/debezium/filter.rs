//! Writes the SQL condition with which a signal selects rows.
//!
//! The database runs this text. Nothing is escaped, because the rules for that depend on the
//! server's settings. A name or a value that would need an escape is refused instead.

use ifnewer_core::IdBuilder;

use crate::{Database, SourceTable};

/// Longer ids would make a signal for many of them too large.
const MAX_ID_BYTES: usize = 256;

/// Returns the condition that selects the rows of `ids`, if each of them can be written safely.
pub(super) fn filter(table: &SourceTable, ids: &[String]) -> Option<String> {
    let quote = match table.database {
        Database::Postgres => '"',
        Database::MySql => '`',
        _ => return None,
    };
    if ids.is_empty() || table.key_columns.is_empty() {
        return None;
    }
    let mut columns = Vec::new();
    for column in &table.key_columns {
        if !is_plain_name(column) {
            return None;
        }
        columns.push(format!("{quote}{column}{quote}"));
    }
    let rows: Option<Vec<_>> = ids.iter().map(|id| row(id, columns.len())).collect();
    Some(format!("{} IN ({})", tuple(&columns), rows?.join(",")))
}

pub(super) fn is_plain_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|letter| letter.is_alphanumeric() || letter == '_')
}

fn row(id: &str, columns: usize) -> Option<String> {
    let parts = if columns == 1 { vec![id.to_owned()] } else { IdBuilder::split(id).collect() };
    if parts.len() != columns || id.len() > MAX_ID_BYTES {
        return None;
    }
    let literals: Option<Vec<_>> = parts.iter().map(|part| literal(part)).collect();
    Some(tuple(&literals?))
}

/// Numbers are quoted too, because both databases convert a quoted value to its column's type.
///
/// `=`, `+` and `/` are refused because such a value may be the base64 of a binary column, and
/// would then select nothing. `%` is refused because it marks a NULL.
fn literal(value: &str) -> Option<String> {
    let is_safe = |letter: char| letter.is_ascii_alphanumeric() || " _-.:@".contains(letter);
    (!value.is_empty() && value.chars().all(is_safe)).then(|| format!("'{value}'"))
}

fn tuple(items: &[String]) -> String {
    match items {
        [only] => only.clone(),
        _ => format!("({})", items.join(",")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filter_of(database: Database, columns: &[&str], ids: &[&str]) -> Option<String> {
        let owned = |texts: &[&str]| texts.iter().map(|&text| text.to_owned()).collect::<Vec<_>>();
        let table = SourceTable { key_columns: owned(columns), database, ..SourceTable::default() };
        filter(&table, &owned(ids))
    }

    #[test]
    fn each_database_gets_its_own_quotes() {
        let postgres = filter_of(Database::Postgres, &["Id"], &["-1", "a:b"]);
        assert_eq!(postgres.unwrap(), r#""Id" IN ('-1','a:b')"#);
        let mysql = filter_of(Database::MySql, &["order", "line"], &["7:1", "a%3Ab:2"]);
        assert_eq!(mysql.unwrap(), "(`order`,`line`) IN (('7','1'),('a:b','2'))");
    }

    #[test]
    fn nothing_but_a_plain_literal_is_written() {
        for database in [Database::Postgres, Database::MySql] {
            for id in ["o'brien", r"a\", "\"", "a\nb", "a\0", "?", "{x}", "%00", "AQ==", "ʼ", ""] {
                assert_eq!(filter_of(database, &["id"], &["1", id]), None, "{id}");
            }
            assert_eq!(filter_of(database, &["a", "b"], &["1"]), None);
            assert_eq!(filter_of(database, &["a", "b"], &["1:%00"]), None);
            assert_eq!(filter_of(database, &["a\"`"], &["1"]), None);
        }
        assert_eq!(filter_of(Database::MongoDb, &["id"], &["1"]), None);
    }
}
