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
