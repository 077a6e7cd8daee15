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
fn unclear_names_are_refused() {
    for (name, words) in
        [("Timestamp", "unit"), ("Decimal", "Decimal(SCALE)"), ("Money", "no type")]
    {
        let error = Type::try_from(name.to_owned()).unwrap_err();
        assert!(error.contains(words), "{error}");
    }
}
