//! `types` in the configuration.

use ifnewer_connectors::Type;
use serde_json::json;

use crate::support::*;

#[test]
fn without_a_schema_nothing_is_guessed() {
    let row = json!({ "price": "ALxhTg==", "day": 19782, "doc": "{}", "big": u64::MAX });
    assert_eq!(Message::new(create(row.clone())).read().row(), &row);
}

#[test]
fn a_named_type_converts_its_column() {
    for (name, value, expected) in [
        ("Decimal(3)", json!("ALxhTg=="), json!("12345.678")),
        ("decimal(12, 3)[]", json!(["/w==", null]), json!(["-0.001", null])),
        ("VariableScaleDecimal", json!({ "scale": 1, "value": "BQ==" }), json!("0.5")),
        ("io.debezium.time.Date", json!(19782), json!("2024-02-29")),
        ("micro-timestamp", json!(1), json!("1970-01-01T00:00:00.000001")),
        ("MilliTime", json!(1), json!("00:00:00.001")),
        ("Json", json!(r#"{"a": 1}"#), json!({ "a": 1 })),
        ("Bits(12)", json!("AQA="), json!("000000000001")),
        ("Unsigned", json!(-1), json!(u64::MAX)),
    ] {
        let connector = &mut connector(json!({ "types": { "c": name } }));
        let seen = Message::new(create(json!({ "c": value, "other": value }))).change(connector);
        assert_eq!(seen.row(), &json!({ "c": expected, "other": value }), "{name}");
    }
}

#[test]
fn a_named_type_overrules_the_schema_and_raw_values() {
    let day = logical("int32", "time.Date");
    let schema = envelope_of(&[("a", day.clone()), ("b", day)]);
    let message = Message::new(with_schema(&schema, &create(json!({ "a": 1, "b": 1 }))));
    for (values, b) in [("readable", json!("1970-01-02")), ("raw", json!(1))] {
        let connector = &mut connector(json!({ "values": values, "types": { "a": "MilliTime" } }));
        assert_eq!(message.change(connector).row(), &json!({ "a": "00:00:00.001", "b": b }));
    }
}

#[test]
fn a_schemas_scale_or_unit_is_never_overruled() {
    let mut decimal = json!({ "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal" });
    decimal["parameters"] = json!({ "scale": "3" });
    let (array, micros) = (json!({ "type": "array", "items": decimal }), "time.MicroTimestamp");
    for (name, schema, value, expected) in [
        ("Decimal(2)", decimal, json!("Htw="), json!("7.900")),
        ("Decimal(2)[]", array, json!(["Htw="]), json!(["7.900"])),
        ("MilliTimestamp", logical("int64", micros), json!(1), json!("1970-01-01T00:00:00.000001")),
        ("Date", logical("int64", micros), json!(1), json!("1970-01-01T00:00:00.000001")),
        ("MicroTime", logical("int32", "time.Time"), json!(1), json!("00:00:00.001")),
    ] {
        let value = with_schema(&envelope_of(&[("c", schema)]), &create(json!({ "c": value })));
        for values in ["readable", "raw"] {
            let connector = &mut connector(json!({ "values": values, "types": { "c": name } }));
            assert_eq!(Message::new(&*value).change(connector).row()["c"], expected, "{name}");
        }
    }
}

#[test]
fn a_column_that_the_schema_calls_text_is_not_read_as_a_number_or_a_time() {
    let text = json!({ "type": "string" });
    for (name, schema, value, expected) in [
        ("Decimal(2)", text.clone(), json!("1234"), json!("1234")),
        ("Decimal(2)", logical("string", "data.Enum"), json!("1234"), json!("1234")),
        ("Decimal(2)", logical("string", "data.Json"), json!("1234"), json!(1234)),
        ("Decimal(2)[]", json!({ "type": "array", "items": text }), json!(["12"]), json!(["12"])),
        ("Decimal(2)[]", text.clone(), json!("1234"), json!("1234")),
        ("Bits(12)", text.clone(), json!("1234"), json!("1234")),
        ("Date", text.clone(), json!("soon"), json!("soon")),
        ("Json", text.clone(), json!("[1]"), json!([1])),
        ("Decimal(2)", json!({ "type": "bytes" }), json!("Htw="), json!("79.00")),
    ] {
        let (columns, row) = ([("c", schema)], json!({ "id": 1, "c": value }));
        let envelope = with_schema(&envelope_of(&columns), &create(row.clone()));
        for value in [envelope, with_schema(&struct_of(&columns), &row.to_string())] {
            let connector = &mut connector(json!({ "types": { "c": name } }));
            assert_eq!(Message::new(value).change(connector).row()["c"], expected, "{name}");
        }
    }
}

#[test]
fn a_key_that_the_schema_calls_text_is_not_read_as_a_decimal() {
    let key = with_schema(&struct_of(&[("c", json!({ "type": "string" }))]), r#"{"c":"1234"}"#);
    let connector = &mut connector(json!({ "types": { "c": "Decimal(2)" } }));
    assert_eq!(Message::null().key(key).change(connector).id, "1234");
}

#[test]
fn unclear_names_are_refused() {
    for (name, words) in
        [("Timestamp", "unit"), ("Decimal", "Decimal(SCALE)"), ("Money", "no type")]
    {
        let error = Type::try_from(name.to_owned()).unwrap_err();
        assert!(error.problem.contains(words), "{error}");
    }
}
