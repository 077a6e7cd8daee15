//! The type captures against the text that the database itself printed.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use ifnewer_connectors::Debezium;
use serde_json::{Value, json};

use crate::support::{captures, connector};

/// What a column should hold, given the database's text.
fn usable(column: &str, text: &str) -> Value {
    let parsed = || serde_json::from_str::<Value>(text).unwrap();
    let trimmed = |time: &str| match time.contains('.') {
        true => time.trim_end_matches('0').trim_end_matches('.').replace(' ', "T"),
        false => time.replace(' ', "T"),
    };
    match (column, text) {
        (_, "infinity" | "Infinity") => json!("infinity"),
        (_, "-infinity" | "-Infinity") => json!("-infinity"),
        (_, "NaN") => json!("NaN"),
        ("flag", "t" | "f") => json!(text == "t"),
        ("bit1", _) => json!(text == "1"),
        ("id" | "big" | "ubig" | "uint" | "y" | "flag" | "int_default" | "j" | "jb", _) => parsed(),
        ("f4" | "f8", _) => json!(parsed().as_f64()),
        ("cash", _) => json!(text.replace(['$', ','], "")),
        ("bits", _) => json!(format!("{text:0>12}")),
        ("raw" | "blb", _) => {
            json!(BASE64_STANDARD.encode(hex::decode(text.trim_start_matches("\\x")).unwrap()))
        }
        ("t" | "t3" | "ts" | "ts3" | "dt" | "dt3" | "dt6", _) => json!(trimmed(text)),
        ("tstz", _) => json!(trimmed(text.trim_end_matches("+00")) + "Z"),
        ("ints" | "texts" | "nums", "{}") => json!([]),
        ("ints", "{1,2,NULL}") => json!([1, 2, null]),
        ("texts", r#"{"a b","c,d",é}"#) => json!(["a b", "c,d", "é"]),
        ("texts", r#"{NULL,""}"#) => json!([null, ""]),
        ("nums", "{1.50,-2.25}") => json!(["1.50", "-2.25"]),
        // Debezium drops a free decimal's last zeros, a time's zone and an interval's months.
        ("num_free", "-1000000.50") => json!("-1000000.5"),
        ("ttz", "13:45:59+02") => json!("11:45:59Z"),
        ("ttz", "00:00:00-08") => json!("08:00:00Z"),
        ("span", "1 year 2 mons 3 days 04:05:06.789") => json!("PT10303H5M6.789S"),
        ("span", "-1 days -00:00:01") => json!("-PT24H1S"),
        ("span", "00:00:00") => json!("PT0S"),
        _ => json!(text),
    }
}

/// `adjust` has the last word on each expected value, given its column.
fn assert_rows(capture: &str, mut connector: Debezium, adjust: impl Fn(&str, Value) -> Value) {
    let (rows, expected) =
        (captures::final_rows(capture, &mut connector), captures::expected(capture));
    assert!(rows.keys().eq(expected.keys()));
    for (id, texts) in expected {
        let texts = texts.as_object().unwrap();
        assert_eq!(rows[&id].as_object().unwrap().len(), texts.len());
        for (column, text) in texts {
            let value = text.as_str().map_or(Value::Null, |text| usable(column, text));
            assert_eq!(rows[&id][column], adjust(column, value), "row {id}, column {column}");
        }
    }
}

#[test]
fn postgres() {
    assert_rows("postgres-types-keep-null", Debezium::default(), |_, value| value);
}

#[test]
fn postgres_where_the_converter_replaces_null_with_the_default() {
    assert_rows("postgres-types", Debezium::default(), |column, value| match (column, value) {
        ("with_default", Value::Null) => json!("fallback"),
        ("int_default", Value::Null) => json!(7),
        (_, value) => value,
    });
}

#[test]
fn mysql() {
    let connector = connector(json!({ "types": { "ubig": "Unsigned" } }));
    assert_rows("mysql-types-keep-null", connector, |column, value| match (column, value) {
        ("ts", Value::String(utc)) => json!(utc + "Z"),
        (_, value) => value,
    });
}

#[test]
fn raw_values_are_the_records_own() {
    let connector = &mut connector(json!({ "values": "raw" }));
    for record in captures::records("postgres-types") {
        let value: Value = serde_json::from_slice(record.value.as_ref().unwrap()).unwrap();
        assert_eq!(record.decode(connector).unwrap()[0].row(), &value["payload"]["after"]);
    }
}
