//! Large columns that an update did not change.

use ifnewer_connectors::Debezium;
use serde_json::{Value, json};

use crate::support::*;

const TEXT: &str = "__debezium_unavailable_value";
const BASE64: &str = "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==";

fn update(body: &Value) -> String {
    envelope("u", Value::Null, json!({ "id": 1, "qty": 2, "body": body }))
}

#[track_caller]
fn assert_body_is_kept(value: &str, connector: &mut Debezium) {
    let stored = json!({ "id": 1, "qty": 1, "body": ["large"], "dropped": true });
    let merged = Message::new(value).change(connector).merged(Some(&stored), connector);
    assert_eq!(merged, Ok(json!({ "id": 1, "qty": 2, "body": ["large"] })), "{value}");
}

#[test]
fn every_form_keeps_the_stored_value() {
    let of = |base: &str| json!({ "type": base });
    let array = |items| json!({ "type": "array", "items": items });
    let pair = json!({ TEXT: TEXT });
    for (schema, body) in [
        (of("string"), json!(TEXT)),
        (logical("string", "data.Json"), json!(TEXT)),
        (of("bytes"), json!(BASE64)),
        (of("string"), json!(hex::encode(TEXT))),
        (array(of("string")), json!([TEXT])),
        (array(logical("string", "data.Json")), json!([TEXT])),
        (array(of("bytes")), json!([BASE64])),
        (array(of("int64")), json!(TEXT.as_bytes())),
        (array(logical("int32", "time.Date")), json!(TEXT.as_bytes())),
        (array(logical("string", "data.Uuid")), json!(["b68a35a7-17ad-35b3-af2a-ae46edb4545a"])),
        (logical("string", "data.Json"), json!(pair.to_string())),
        (json!({ "type": "map", "keys": of("string"), "values": of("string") }), pair),
    ] {
        let typed = with_schema(&envelope_of(&[("body", schema)]), &update(&body));
        let flattened = json!({ "id": 1, "qty": 2, "body": body, "__op": "u" });
        let spaced = flattened.to_string().replace(',', ", ");
        for value in [update(&body), typed, flattened.to_string(), spaced] {
            assert_body_is_kept(&value, &mut Debezium::default());
            assert_body_is_kept(&value, &mut connector(json!({ "values": "raw" })));
        }
    }
}

#[test]
fn a_configured_placeholder_replaces_the_default() {
    for (setting, body) in [
        ("n/\"a\"", json!("n/\"a\"")),
        ("n/a", json!("bi9h")),
        ("hex:ff01", json!("/wE=")),
        ("hex:ff01", json!([-1, 1])),
    ] {
        let connector = &mut connector(json!({ "placeholder": setting }));
        assert_body_is_kept(&update(&body), connector);
        assert_eq!(Message::new(update(&json!(TEXT))).change(connector).row()["body"], TEXT);
    }
}

#[test]
fn values_that_only_resemble_it_are_stored() {
    for body in [json!(format!("see {TEXT}")), json!([TEXT, TEXT]), json!({ "a": TEXT })] {
        assert_eq!(Message::new(update(&body)).read().row()["body"], body);
    }
    let snapshot = envelope("r", Value::Null, json!({ "body": TEXT }));
    assert_eq!(Message::new(snapshot).read().row()["body"], TEXT);
}

#[test]
fn without_a_stored_value_the_record_is_bad() {
    let seen = Message::new(update(&json!(TEXT))).read();
    for stored in [None, Some(&json!({ "id": 1, "name": SECRET }))] {
        assert_bad(seen.merged(stored, &mut Debezium::default()), "REPLICA IDENTITY FULL");
    }
}

#[test]
fn an_old_row_that_may_be_partial_does_not_make_it_text() {
    let after = json!({ "id": 1, "qty": 2, "body": TEXT });
    let mut old_rows = vec![
        // The key is outside the replica identity, so "none" is only the column's default.
        json!({ "id": 0, "qty": 1, "body": "none" }),
        json!({ "id": null, "qty": 1, "body": "none" }),
        json!({ "id": 1, "qty": 1 }),
    ];
    let fillers =
        [Value::Null, json!(""), json!("{}"), json!("[]"), json!([]), json!({}), json!(TEXT)];
    old_rows.extend(fillers.map(|filler| json!({ "id": 1, "qty": 1, "body": filler })));
    for before in old_rows {
        for name in [json!("postgresql"), json!("oracle"), json!("sqlserver"), Value::Null] {
            let source = json!({ "connector": name });
            let value = envelope_from(source, "u", before.clone(), after.clone());
            assert_body_is_kept(&value, &mut Debezium::default());
        }
    }
}

#[test]
fn it_is_text_where_postgres_is_declared_to_log_whole_old_rows() {
    let row = json!({ "id": 1, "qty": 2, "body": TEXT });
    let connector = &mut connector(json!({ "full_old_rows": true }));
    let from_null = envelope("u", json!({ "id": 1, "qty": 1, "body": null }), row.clone());
    for value in [from_null, create(row.clone())] {
        assert_eq!(Message { offset: 7, ..Message::new(value) }.change(connector).row(), &row);
    }
    assert_body_is_kept(&update(&json!(TEXT)), connector);
}

/// A create with the placeholder, as an envelope and as a flattened row.
fn creates() -> [Message; 2] {
    let flattened = json!({ "id": 1, "body": TEXT, "__op": "c" }).to_string();
    [create(json!({ "id": 1, "body": TEXT })), flattened].map(Message::new)
}

#[test]
fn a_create_that_may_be_a_key_change_without_its_header_is_bad() {
    let plain = Message::new(create(json!({ "id": 1, "body": "large" })));
    let delete = Message::new(envelope("d", json!({ "id": 1 }), Value::Null));
    let elsewhere = Message { partition: 1, ..delete.clone() };
    for (earlier, partition, offset) in [
        (vec![delete], 0, 1),
        (vec![Message::null()], 0, 1),
        (vec![], 0, 1),
        (vec![plain.clone()], 0, 2),
        (vec![], 1, 0),
        (vec![elsewhere, plain], 0, 1),
    ] {
        for message in creates() {
            let connector = &mut Debezium::default();
            for message in &earlier {
                message.change(connector);
            }
            let seen = Message { partition, offset, ..message }.change(connector);
            assert_bad(seen.merged(None, connector), "snapshot the row again");
        }
    }
    let snapshot = envelope("r", Value::Null, json!({ "id": 1, "body": "large" }));
    assert_eq!(Message { offset: 3, ..Message::new(snapshot) }.read().row()["body"], "large");
}

#[test]
fn it_is_text_in_a_create_that_is_known_to_be_an_insert() {
    for message in creates() {
        let connector = &mut Debezium::default();
        for offset in [0, 1] {
            assert_eq!(Message { offset, ..message.clone() }.change(connector).row()["body"], TEXT);
        }
        let with_headers = message.header("__debezium.context.taskId", "0");
        assert_eq!(Message { partition: 2, offset: 7, ..with_headers }.read().row()["body"], TEXT);
    }
}
