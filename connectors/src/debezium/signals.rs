//! Debezium's `execute-snapshot` signal, and the notifications of its incremental snapshots.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::event::Op;
use super::filter::{filter, is_plain_name};
use super::parser::EventParser;
use super::source::Source;
use super::{Debezium, DebeziumSettings};
use crate::decoding::key::{each_key_field, is_struct};
use crate::{
    Connector as _, Database, DecodeError, Document, Notification, Reader, Record, Registry,
    RowEvent, Side, Signals, SnapshotEvent, SourceTable, Type,
};

pub(super) struct DebeziumSignals {
    settings: Arc<DebeziumSettings>,
    keys: Reader,
    values: Reader,
    parser: EventParser,
    /// A connector that needs no version column, and so can decode a record without its value.
    unversioned: Debezium,
}

#[derive(Deserialize)]
struct NotificationValue {
    id: String,
    #[serde(rename = "type")]
    kind: String,
    aggregate_type: String,
    #[serde(default)]
    additional_data: Value,
}

impl DebeziumSignals {
    pub(super) fn new(settings: Arc<DebeziumSettings>, registry: &Registry) -> Self {
        let unversioned = DebeziumSettings { version: None, ..(*settings).clone() };
        Self {
            unversioned: Debezium::new(unversioned, registry),
            keys: Reader::new(Side::Key, registry.clone()).with_integer_keys(settings.integer_keys),
            values: Reader::new(Side::Value, registry.clone()),
            parser: EventParser::new(settings.clone()),
            settings,
        }
    }
}

impl Signals for DebeziumSignals {
    fn table(
        &mut self,
        topic: &str,
        known: Option<&str>,
        sample: Option<&Record<'_>>,
    ) -> Result<Option<SourceTable>, DecodeError> {
        let guessed = names_without_record(topic, known);
        let Some(record) = sample else {
            return Ok(guessed.map(|(source, name)| SourceTable {
                source,
                name,
                ..SourceTable::default()
            }));
        };
        let Some(value) = self.values.read(record)? else { return Ok(None) };
        let key = self.keys.read(record)?.and_then(|key| self.parser.unwrap_key(key));
        let event = self.parser.read(record, key, value)?;
        let Some(event) = event.filter(|event| event.op != Op::Truncate) else { return Ok(None) };
        let Some((source, name)) = names_in(&event.source).or(guessed) else { return Ok(None) };
        let key_columns = key_columns(&self.settings, key, event.row_type)?;
        Ok(Some(SourceTable { source, name, key_columns, database: event.database }))
    }

    fn can_select(&self, table: &SourceTable, id: &str) -> bool {
        filter(table, &[id.to_owned()]).is_some()
    }

    fn request(&self, signal_id: &str, table: &SourceTable, ids: &[String]) -> String {
        // Debezium reads a table's name as a regular expression.
        let is_plain = table.name.split('.').all(is_plain_name);
        let pattern = if is_plain { table.name.clone() } else { format!(r"\Q{}\E", table.name) };
        let mut data = json!({ "type": "incremental", "data-collections": [pattern] });
        if let Some(filter) = filter(table, ids) {
            data["additional-conditions"] =
                json!([{ "data-collection": pattern, "filter": filter }]);
        }
        format!(r#"{{"id":{},"type":"execute-snapshot","data":{data}}}"#, json!(signal_id))
    }

    fn signal_id(&self, signal: &Record<'_>) -> Option<String> {
        let signal: Value = serde_json::from_slice(signal.value?).ok()?;
        let id = signal["id"].as_str().unwrap_or_default();
        (signal["type"] == "execute-snapshot").then(|| id.to_owned())
    }

    fn notification(&mut self, record: &Record<'_>) -> Result<Option<Notification>, DecodeError> {
        let Some(value) = self.values.read(record)? else { return Ok(None) };
        let value: NotificationValue = serde_json::from_str(value.text)?;
        if value.aggregate_type != "Incremental Snapshot" {
            return Ok(None);
        }
        let field = |name: &str| value.additional_data[name].as_str().unwrap_or_default();
        let event = match value.kind.as_str() {
            "STARTED" => SnapshotEvent::Started,
            "IN_PROGRESS" => {
                let last_key = field("last_processed_key").to_owned();
                SnapshotEvent::Chunk { is_last: last_key == field("maximum_key"), last_key }
            }
            "COMPLETED" | "ABORTED" => SnapshotEvent::Ended,
            "TABLE_SCAN_COMPLETED" => {
                // Debezium resets its count only after a scan that has succeeded.
                let (rows, left_over) = match (field("status"), field("total_rows_scanned").parse())
                {
                    ("SUCCEEDED", Ok(rows)) => (Ok(rows), 0),
                    ("EMPTY", count) => (Ok(0), count.unwrap_or(0)),
                    (status, count) => (Err(status.to_owned()), count.unwrap_or(0)),
                };
                let table = field("scanned_collection").to_owned();
                SnapshotEvent::Scanned { table, rows, left_over }
            }
            _ => SnapshotEvent::InProgress,
        };
        let source = field("connector_name").to_owned();
        Ok(Some(Notification { source, signal_id: value.id, event }))
    }

    fn id_in_key(&mut self, record: &Record<'_>) -> Option<String> {
        let mut id = None;
        let tombstone = Record { value: None, ..*record };
        self.unversioned.decode(&tombstone, &mut |change| id = Some(change.id.to_owned())).ok()?;
        id
    }

    fn row_event(&mut self, record: &Record<'_>) -> Result<RowEvent, DecodeError> {
        let Some(value) = self.values.read(record)? else { return Ok(RowEvent::Other) };
        Ok(match self.parser.read(record, None, value)?.map(|event| event.op) {
            Some(Op::Read) => RowEvent::Snapshot,
            Some(Op::Update) => RowEvent::Update,
            Some(Op::Unknown) => RowEvent::Unknown,
            _ => RowEvent::Other,
        })
    }
}

/// Returns the connector's name and the table's, if the record has both.
fn names_in(source: &Source<'_>) -> Option<(String, String)> {
    let table = source.table.text().or(source.collection.text())?;
    let qualifier = match source.database() {
        Database::Postgres => source.schema.text()?.to_owned(),
        Database::MySql | Database::MongoDb => source.db.text()?.to_owned(),
        Database::Unknown => return None,
        _ => format!("{}.{}", source.db.text()?, source.schema.text()?),
    };
    Some((source.name.text()?.to_owned(), format!("{qualifier}.{table}")))
}

/// Takes the two names from a topic called `prefix.schema.table`. If earlier records have named
/// another table, the topic was renamed by a transformation, and their names count.
fn names_without_record(topic: &str, known: Option<&str>) -> Option<(String, String)> {
    let split = |name: &str| {
        let (rest, table) = name.rsplit_once('.')?;
        let (prefix, schema) = rest.rsplit_once('.')?;
        Some((prefix.to_owned(), format!("{schema}.{table}")))
    };
    let Some((server_and_database, table)) = known.and_then(split) else { return split(topic) };
    match split(topic) {
        Some(names) if names.1 == table => Some(names),
        _ => Some((server_and_database.split('.').next()?.to_owned(), table)),
    }
}

/// Returns the columns that make an id, or none if the value of one of them is converted.
fn key_columns(
    settings: &DebeziumSettings,
    key: Option<Document<'_>>,
    row_type: &Type,
) -> Result<Vec<String>, DecodeError> {
    let mut columns = settings.key_columns.clone();
    let mut types = row_type;
    if let Some(key) = key.filter(|key| columns.is_empty() && is_struct(*key)) {
        types = key.schema;
        each_key_field(key, |column, _| {
            columns.push(column.to_owned());
            Ok(())
        })?;
    }
    if !columns.iter().all(|column| settings.type_of(column, types).is_plain()) {
        columns.clear();
    }
    Ok(columns)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_without_records_still_names_its_table() {
        for (topic, known, expected) in [
            ("eu.shop.public.t", None, Some(("eu.shop", "public.t"))),
            ("eu.shop.public.t", Some("eu.shop.db.public.t"), Some(("eu.shop", "public.t"))),
            ("routed", Some("shop.db.public.t"), Some(("shop", "public.t"))),
            ("a.b.routed", Some("shop.db.t"), Some(("shop", "db.t"))),
            ("routed", Some("t"), None),
        ] {
            let expected = expected.map(|(source, table)| (source.into(), table.into()));
            assert_eq!(names_without_record(topic, known), expected, "{topic}");
        }
    }
}
