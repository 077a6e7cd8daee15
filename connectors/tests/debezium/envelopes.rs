//! The envelopes of other tools, and real rows that resemble them.

use ifnewer_connectors::Debezium;
use serde_json::{Value, json};

use crate::support::*;

fn foreign() -> Vec<(&'static str, Value)> {
    [unmistakable(), doubtful()].concat()
}

/// Envelopes that stay envelopes even if one of their members equals the key.
fn unmistakable() -> Vec<(&'static str, Value)> {
    let row = json!({ "id": 1, "name": SECRET });
    let cells = json!([{ "name": "id", "value": 1 }]);
    vec![
        ("Canal", json!({ "data": null, "database": "d", "isDdl": true, "type": "ALTER" })),
        ("Canal", json!({ "id": 1, "data": [row], "pkNames": ["id"], "type": "DELETE" })),
        ("GoldenGate", json!({ "table": "S.T", "op_type": "T", "op_ts": "", "pos": "01" })),
        ("GoldenGate", json!({ "op_type": "D", "op_ts": "", "pos": "01", "id": 1 })),
        ("GoldenGate", json!({ "op_type": "D", "op_ts": "", "current_ts": "", "id": 1 })),
        ("Oracle CDC", json!({ "op_type": "D", "op_ts": "", "scn": "1", "id": 1 })),
        ("wal2json", json!({ "action": "D", "schema": "s", "table": "t", "identity": cells })),
        ("wal2json", json!({ "action": "I", "xid": 1, "table": "t", "columns": cells })),
        ("wal2json", json!({ "xid": 1, "change": [{ "kind": "delete", "table": "t" }] })),
        ("DynamoDB", json!({ "eventName": "REMOVE", "dynamodb": { "Keys": { "id": {} } } })),
        ("Qlik", json!({ "data": row, "beforeData": null, "headers": { "operation": "DELETE" } })),
        ("Datastream", json!({ "payload": row, "source_metadata": { "is_deleted": true } })),
    ]
}

/// Envelopes whose members a table could also have.
fn doubtful() -> Vec<(&'static str, Value)> {
    let row = json!({ "id": 1, "name": SECRET });
    let metadata = |kind| json!({ "record-type": kind, "operation": "insert" });
    vec![
        ("Canal", json!({ "data": [row], "table": "t", "type": "DELETE", "id": 9 })),
        ("Maxwell", json!({ "database": "d", "table": "t", "type": "insert", "data": row })),
        ("Maxwell", json!({ "database": "d", "type": "bootstrap-start", "data": {} })),
        ("Maxwell", json!({ "database": "d", "type": "table-create", "sql": "" })),
        ("DMS", json!({ "data": row, "metadata": metadata("data") })),
        ("DMS", json!({ "control": {}, "metadata": metadata("control") })),
        ("GoldenGate", json!({ "table": "S.T", "op_type": "D", "before": row })),
        ("CockroachDB", json!({ "after": row })),
        ("CockroachDB", json!({ "after": null, "before": row, "updated": "1.0" })),
        ("CockroachDB", json!({ "resolved": "1.0" })),
        ("CockroachDB", json!({ "name": SECRET, "__crdb__": {} })),
        ("MongoDB's own", json!({ "_id": { "_data": "82" }, "operationType": "delete" })),
        ("wal2json", json!({ "action": "T", "schema": "s", "table": "t" })),
        ("another tool", json!({ "action": "UPDATE", "record": row })),
        ("Avro's JSON", json!({ "id": 1, "name": { "string": SECRET } })),
    ]
}

#[test]
fn known_envelopes_are_refused_by_name_whatever_their_key() {
    let keys = ["1", "[1]", "S.T", r#"{"id":1}"#, r#"{"database":"d","table":"t","pk.id":1}"#];
    for (tool, value) in foreign() {
        for settings in [json!({}), json!({ "key_columns": ["id"] })] {
            let (connector, message) = (&mut connector(settings), Message::new(value.to_string()));
            message.clone().keyless().refusal(connector, tool);
            for key in keys {
                message.clone().key(key).refusal(connector, tool);
            }
            Message::new(json!({ "payload": value }).to_string()).refusal(connector, tool);
        }
    }
}

#[test]
fn a_setting_declares_that_such_a_value_is_a_row() {
    for (_, mut row) in foreign().into_iter().chain([("", json!({ "payload": { "a": 1 } }))]) {
        let seen =
            Message::new(row.to_string()).change(&mut connector(json!({ "flattened": true })));
        row.as_object_mut().unwrap().remove("__crdb__");
        assert_eq!(seen.row(), &row);
    }
}

#[test]
fn a_row_with_such_columns_is_known_by_its_key_or_its_added_fields() {
    for (_, mut row) in doubtful().into_iter().filter(|(tool, _)| !tool.contains("Avro")) {
        row.as_object_mut().unwrap().remove("__crdb__");
        row["id"] = json!(1);
        let message = Message::new(row.to_string());
        assert_eq!(message.read().row(), &row);
        assert_eq!(message.clone().key("1").read().row(), &row);
        let by_id = &mut connector(json!({ "key_columns": ["id"] }));
        assert_eq!(message.keyless().header("__op", "c").change(by_id).row(), &row);
    }
}

#[test]
fn the_transaction_records_of_wal2json_are_refused() {
    for value in [r#"{"action":"B"}"#, r#"{"action":"C","xid":7}"#, r#"{"change":[]}"#] {
        Message::new(value).key("1").refusal(&mut Debezium::default(), "wal2json");
    }
}

#[test]
fn ordinary_columns_need_no_key_to_be_a_row() {
    let by_id = &mut connector(json!({ "key_columns": ["id"] }));
    for row in [
        json!({ "id": 1, "type": "insert", "data": "{}", "database": "d", "table": "t" }),
        json!({ "id": 1, "action": "C", "change": [], "op_type": "D", "dynamodb": {} }),
        json!({ "id": 1, "type": "lamp", "data": { "watts": 5 }, "metadata": { "a": 1 } }),
        json!({ "id": 1, "after": { "a": 1 }, "before": null, "payload": { "a": 1 } }),
    ] {
        assert_eq!(Message::new(row.to_string()).keyless().change(by_id).row(), &row);
    }
}

#[test]
fn an_unknown_envelope_is_known_by_where_its_key_is() {
    let value = json!({ "tenant": "t", "content": { "id": 1 } }).to_string();
    let connector = &mut Debezium::default();
    Message::new(&*value).key("1").refusal(connector, "inside an envelope");
    Message::new(value).key(r#"{"id":1,"tenant":"t"}"#).refusal(connector, "flattened = true");
}

#[test]
fn mongodbs_own_connector_is_known_in_its_other_forms() {
    let (connector, token) = (&mut Debezium::default(), r#"{"_id": {"_data": "82"}}"#);
    let event = json!({ "operationType": "insert", "documentKey": { "_id": 1 } }).to_string();
    Message::new(json!(event).to_string()).refusal(connector, "MongoDB's own");
    Message::new(r#"{"_id":1}"#).key(token).refusal(connector, "MongoDB's own");
}

#[test]
fn a_changefeed_with_another_envelope_is_known_by_its_key() {
    for value in [r#"{"id":1}"#, r#"{"after":{"id":1},"op":"c","ts_ns":1}"#] {
        Message::new(value).key("[1]").refusal(&mut Debezium::default(), "CockroachDB");
    }
}

#[test]
fn a_flattened_document_may_look_like_an_envelope() {
    let document = json!({ "_id": "65f0", "type": "update", "data": { "a": 1 } });
    let key = json!({ "id": r#"{"$oid": "65f0"}"# }).to_string();
    assert_eq!(Message::new(document.to_string()).key(key).read().row(), &document);
}

#[test]
fn a_payload_without_a_schema_is_unwrapped() {
    let wrapped = |value: &str| {
        Message::new(format!(r#"{{"payload":{value}}}"#)).key(r#"{"payload":{"id":1}}"#)
    };
    for value in [&*create(json!({ "id": 1 })), r#"{"id":1}"#] {
        let seen = wrapped(value).read();
        assert_eq!((&*seen.id, seen.row()), ("1", &json!({ "id": 1 })));
    }
    assert_eq!(wrapped("null").read().did, NULL);
}

#[test]
fn avros_json_encoding_of_an_envelope_is_refused() {
    let row = json!({ "shop.public.items.Value": { "id": 1 } });
    for value in [create(row.clone()), envelope("d", row, Value::Null)] {
        Message::new(value).refusal(&mut Debezium::default(), "Avro's JSON");
    }
}

#[test]
fn rows_of_cells_are_refused_by_name() {
    let full_rows = &mut connector(json!({ "full_rows": true }));
    let (cell, bare) = (json!({ "value": SECRET, "set": true }), json!({ "value": SECRET }));
    for (source, op, cell, words) in [
        (json!({ "connector": "cassandra" }), "i", &cell, "Cassandra"),
        (json!({ "connector": "cassandra" }), "r", &Value::Null, "Cassandra"),
        (json!({ "connector": "scylla" }), "c", &bare, "ScyllaDB"),
        (json!({ "connector": "yugabytedb" }), "c", &cell, "pgoutput"),
        (json!({ "connector": "postgresql", "version": "dz.2.5.2.yb.1" }), "u", &cell, "pgoutput"),
    ] {
        let value = envelope_from(source, op, Value::Null, json!({ "id": 1, "name": cell }));
        Message::new(value).refusal(full_rows, words);
    }
    Message::new(json!({ "id": 1, "name": cell }).to_string()).refusal(full_rows, "cells");
}
