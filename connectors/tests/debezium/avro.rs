//! Avro data, with schemas from a folder.

use ifnewer_connectors::{Debezium, Registry};
use serde_json::{Value, json};

use crate::support::fixtures::{self, BASIC, Framing};
use crate::support::*;

fn from_fixtures() -> Debezium {
    fixtures::connector(json!({ "folder": fixtures::folder() }))
}

/// Decodes a flattened row, or says why not.
fn read(schema: Value, body: &[u8]) -> Result<Value, ifnewer_connectors::DecodeError> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("1.avsc"), schema.to_string()).unwrap();
    let connector = &mut fixtures::connector(json!({ "folder": folder.path() }));
    let message = Message::new([&[0, 0, 0, 0, 1], body].concat()).key("1");
    Ok(message.decode(connector)?[0].row().clone())
}

fn record_of(kind: Value) -> Value {
    json!({ "type": "record", "name": "Value", "fields": [{ "name": "c", "type": kind }] })
}

/// One connector meets all three captures' schemas in one topic, and the first ones again.
#[test]
fn avro_gives_what_json_gives_as_the_schema_changes() {
    let connector = &mut from_fixtures();
    for capture in ["postgres-types", BASIC, "postgres-types"] {
        fixtures::assert_same_as_json(capture, Framing::ApicurioGlobalHeader, connector);
    }
    let capture = "mysql-types-keep-null";
    for (avro, json) in
        fixtures::records(capture, Framing::Prefix(4)).iter().zip(captures::records(capture))
    {
        let mut expected = json.decode(connector).unwrap().remove(0);
        // This converter always writes a column's default in place of NULL.
        if let Did::Put(row) = &mut expected.did
            && row["with_default"].is_null()
        {
            (row["with_default"], row["int_default"]) = (json!("fallback"), json!(7));
        }
        assert_eq!(avro.decode(connector).unwrap()[0], expected);
    }
}

#[test]
fn a_body_that_looks_like_a_prefix_or_json_is_read_by_its_header() {
    for (body, id) in [(0, "0"), (b'{', "-62")] {
        let message = Message::null().key([body]).header("__key_schema_id", [0, 0, 0, 0, 1]);
        assert_eq!(message.change(&mut from_fixtures()).id, id);
    }
}

#[test]
fn avros_own_types_are_converted() {
    let logical = |base: &str, name: &str| json!({ "type": base, "logicalType": name });
    let mut decimal =
        json!({ "type": "fixed", "name": "D", "size": 2, "scale": 2, "precision": 4 });
    decimal["logicalType"] = json!("decimal");
    let entry = json!({
        "type": "record", "name": "MapEntry", "namespace": "io.confluent.connect.avro",
        "fields": [{ "name": "key", "type": "int" }, { "name": "value", "type": "boolean" }],
    });
    for (kind, body, expected) in [
        (decimal, &[0xFF, 0x1F][..], json!("-2.25")),
        (logical("int", "date"), &[2], json!("1970-01-02")),
        (logical("long", "timestamp-micros"), &[2], json!("1970-01-01T00:00:00.000001Z")),
        (logical("long", "local-timestamp-millis"), &[2], json!("1970-01-01T00:00:00.001")),
        (json!({ "type": "enum", "name": "E", "symbols": ["a", "b"] }), &[2], json!("b")),
        (json!({ "type": "map", "values": "string" }), b"\x02\x02\"\x02,\0", json!({ "\"": "," })),
        (json!({ "type": "array", "items": entry }), &[2, 6, 1, 0], json!([[3, true]])),
        // Blocks, the first with a negative count and its size.
        (json!({ "type": "array", "items": "int" }), &[1, 2, 2, 2, 4, 0], json!([1, 2])),
    ] {
        assert_eq!(read(record_of(kind.clone()), body), Ok(json!({ "c": expected })), "{kind}");
    }
}

#[test]
fn names_that_java_writers_accept_are_read() {
    let schema = json!({
        "type": "record", "name": "Value", "namespace": "my-shop.2024.artikel",
        "fields": [
            { "name": "größe", "type": { "type": "record", "name": "Maß", "fields": [] } },
            { "name": "again", "type": ["null", "my-shop.2024.artikel.Maß"] },
        ],
    });
    assert_eq!(read(schema, &[2]), Ok(json!({ "größe": {}, "again": {} })));
}

#[test]
fn data_that_does_not_match_its_schema_is_bad() {
    let huge = b"\xFE\xFF\xFF\xFF\xFF\xFF\xFF\xFF\x7F";
    for (kind, body) in [
        (json!("string"), &b"\x20hunter2"[..]),
        (json!("string"), b"\x0Ehunter2 and more"),
        (json!("string"), b"\x10hunter2\xFF"),
        (json!("string"), huge),
        (json!({ "type": "array", "items": "null" }), huge),
        (json!(["null", "int"]), &[4]),
        (json!(["null", "Value"]), &[2; 10_000]),
    ] {
        assert_bad(read(record_of(kind), body), "does not match its schema");
    }
}

#[test]
fn a_schema_that_is_missing_or_broken_is_named() {
    assert_bad(read(record_of(json!("Undefined")), &[]), "schema 1: not an Avro schema");
    let error = Message::new([0, 0, 0, 0, 99]).decode(&mut from_fixtures()).unwrap_err();
    assert!(error.to_string().contains("99.avsc"), "{error}");
    Message::new([0, 0]).refusal(&mut from_fixtures(), "too short");
}

#[test]
fn a_string_is_not_read_as_the_decimal_that_types_names() {
    let folder = tempfile::tempdir().unwrap();
    let schema = record_of(json!(["null", "string"]));
    std::fs::write(folder.path().join("1.avsc"), schema.to_string()).unwrap();
    let registry = serde_json::from_value(json!({ "folder": folder.path() })).unwrap();
    let settings = serde_json::from_value(json!({ "types": { "c": "Decimal(2)" } })).unwrap();
    let connector = &mut Debezium::new(settings, &Registry::new(&registry).unwrap());
    let message = Message::new([&[0, 0, 0, 0, 1, 2, 8][..], b"1234"].concat()).key("1");
    assert_eq!(message.change(connector).row(), &json!({ "c": "1234" }));
}
