//! Turns the table's changes into the records of Debezium's PostgreSQL connector.

use serde_json::{Value, json};

use super::database::{Change, Database, Id, Lsn, Operation, Row};

const PLACEHOLDER: &str = "__debezium_unavailable_value";

/// A record for the topic, and what it says.
#[derive(Debug, Clone)]
pub(super) struct Outgoing {
    /// The record's key. A TRUNCATE has none.
    pub id: Option<Id>,
    /// Whoever has applied the record has the row as it was at this place, or newer.
    pub lsn: Lsn,
    pub value: Option<String>,
    /// The name of the header that marks one half of a change of the primary key.
    pub header: Option<&'static str>,
}

#[derive(Default)]
pub(super) struct Debezium {
    /// The last change that was sent.
    sent: Lsn,
    /// A restart goes on after this change.
    flushed: Lsn,
}

impl Debezium {
    /// The records of the changes that it has not sent yet.
    pub(super) fn poll(&mut self, database: &Database, now_ms: i64) -> Vec<Outgoing> {
        let unsent = &database.changes()[self.sent as usize..];
        self.sent = database.lsn();
        unsent.iter().flat_map(|change| records_of(change, now_ms)).collect()
    }

    pub(super) fn flush_offset(&mut self) {
        self.flushed = self.sent;
    }

    /// The next poll sends again all that followed the last flush of its offset.
    pub(super) fn restart(&mut self) {
        self.sent = self.flushed;
    }
}

/// The record of an incremental snapshot for `row`, which was read at `lsn`.
pub(super) fn snapshot_record(row: &Row, lsn: Lsn, now_ms: i64) -> Outgoing {
    let mut source = source(now_ms * 1000);
    source["snapshot"] = json!("incremental");
    let value = envelope("r", Value::Null, json!(row), source, now_ms);
    Outgoing { id: Some(row.id), lsn, value: Some(value), header: None }
}

fn records_of(change: &Change, now_ms: i64) -> Vec<Outgoing> {
    let without_body = |row: &Row| json!(Row { body: PLACEHOLDER.into(), ..*row });
    let event = |op, id, after| event(change, op, id, after, now_ms);
    let delete = |id: Id, header| {
        let record = Outgoing { header, ..event("d", Some(id), Value::Null) };
        vec![record.clone(), Outgoing { value: None, header: None, ..record }]
    };
    match &change.operation {
        Operation::Insert(row) => vec![event("c", Some(row.id), json!(row))],
        Operation::Update(row) => vec![event("u", Some(row.id), json!(row))],
        Operation::UpdateKeepingBody(row) => vec![event("u", Some(row.id), without_body(row))],
        Operation::KeyChange { from, row, keeps_body } => {
            let after = if *keeps_body { without_body(row) } else { json!(row) };
            let create =
                Outgoing { header: Some("__debezium.oldkey"), ..event("c", Some(row.id), after) };
            [delete(*from, Some("__debezium.newkey")), vec![create]].concat()
        }
        Operation::Delete(id) => delete(*id, None),
        Operation::Truncate => vec![event("t", None, Value::Null)],
    }
}

fn event(change: &Change, op: &str, id: Option<Id>, after: Value, now_ms: i64) -> Outgoing {
    let before =
        if op == "d" { json!({ "id": id, "revision": null, "body": null }) } else { Value::Null };
    // Each change is a transaction, which begins where the previous one was committed.
    let position = 1_000_000 + 100 * change.lsn;
    let mut source = source(change.time_us);
    source["sequence"] = json!(format!(r#"["{position}","{position}"]"#));
    source["lsn"] = json!(position);
    source["txId"] = json!(change.lsn);

    let value = Some(envelope(op, before, after, source, now_ms));
    Outgoing { id, lsn: change.lsn, value, header: None }
}

fn source(time_us: i64) -> Value {
    json!({
        "version": "3.6.3.Final", "connector": "postgresql", "name": "shop", "db": "shop",
        "schema": "public", "table": "items", "snapshot": "false",
        "ts_ms": time_us / 1000, "ts_us": time_us,
    })
}

fn envelope(op: &str, before: Value, after: Value, source: Value, now_ms: i64) -> String {
    let now_us = now_ms * 1000;
    let envelope = json!({
        "before": before, "after": after, "source": source, "op": op,
        "ts_ms": now_ms, "ts_us": now_us,
    });
    envelope.to_string()
}
