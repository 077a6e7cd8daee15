//! Refuses the changes of Debezium connectors that may send only a part of a row.

use super::DebeziumSettings;
use super::event::{Event, Op};
use super::source::Source;
use crate::{Database, DecodeError, json};

/// Connectors that send whole rows, besides those that [`Database`] names.
const WHOLE: [&str; 5] = ["db2", "ibmi", "informix", "vitess", "ticdc"];

/// Refuses every change of Cassandra. Call this before reading `op`, because Cassandra's codes have
/// other meanings.
pub(super) fn refuse_cassandra(source: &Source<'_>) -> Result<(), DecodeError> {
    if source.connector.text().is_some_and(|name| name.starts_with("cassandra") || name == "dse") {
        return Err(DecodeError::bad(
            "Debezium's Cassandra connector is not supported: it sends the cells that a statement \
             wrote, not rows. Publish whole rows to another topic, and read that with connector = \
             \"events\"",
        ));
    }
    Ok(())
}

pub(super) fn check(event: &Event<'_>, settings: &DebeziumSettings) -> Result<(), DecodeError> {
    let source = &event.source;
    let name = match (event.database, source.connector.text()) {
        // YugabyteDB's fork of the PostgreSQL connector keeps that connector's name.
        (Database::Postgres, _) if source.version.text().is_some_and(|it| it.contains(".yb.")) => {
            return check_cells(event, "yugabytedb");
        }
        (Database::Unknown, _) if !settings.flattened => return check_cells(event, ""),
        (Database::Other, Some(name)) => name,
        _ => return Ok(()),
    };
    if WHOLE.iter().any(|whole| whole.eq_ignore_ascii_case(name)) {
        return Ok(());
    }
    check_cells(event, name)?;
    // An INSERT in ScyllaDB changes an existing row as an UPDATE does.
    let may_be_partial =
        matches!(event.op, Op::Update | Op::Unknown) || event.op == Op::Create && name == "scylla";
    match source.value_capture_type.text() {
        _ if !may_be_partial => Ok(()),
        Some(capture) if capture.starts_with("NEW_ROW") => Ok(()),
        Some(_) => Err(DecodeError::bad(
            "this Spanner change stream sends null for the columns that an update did not change; \
             set its value_capture_type to NEW_ROW",
        )),
        None if settings.full_rows => Ok(()),
        None => Err(DecodeError::bad(format_args!(
            "Debezium's {name:?} connector is not known to send whole rows, and a partial one \
             would erase columns; if every update carries all columns, set full_rows = true"
        ))),
    }
}

/// Refuses a row whose columns are cells such as `{"value":7,"set":true}`.
fn check_cells(event: &Event<'_>, connector: &str) -> Result<(), DecodeError> {
    let mark = if connector == "scylla" { "value" } else { "set" };
    let Some(row) = event.row().filter(|row| row.starts_with('{') && row.contains("\"value\""))
    else {
        return Ok(());
    };
    json::members(row, |_, column| {
        let parts = if column.starts_with('{') { json::all_members(column)? } else { Vec::new() };
        let is_cell = json::find(&parts, "value").is_some()
            && json::find(&parts, mark).is_some()
            && parts.iter().all(|(name, _)| matches!(&**name, "value" | "set" | "deletion_ts"));
        if !is_cell {
            return Ok(());
        }
        let remedy = match connector {
            "scylla" => {
                "ScyllaDB's connector sends whole rows in its advanced format with \
                 cdc.include.after=full; use that, and set full_rows = true"
            }
            "yugabytedb" => "for YugabyteDB, use its logical replication with plugin.name=pgoutput",
            _ => {
                "that is how Cassandra, ScyllaDB and YugabyteDB send changes. If these are a \
                 table's own values, set flattened = true"
            }
        };
        Err(DecodeError::bad(format_args!(
            "the columns are wrapped in cells, where null means unchanged; {remedy}"
        )))
    })
}
