//! The logical types that the captures do not hold.

use ifnewer_connectors::Debezium;
use serde_json::{Value, json};

use crate::support::*;

fn message(schema: Value, value: &Value) -> Message {
    Message::new(with_schema(&envelope_of(&[("c", schema)]), &create(json!({ "c": value }))))
}

#[track_caller]
fn assert_reads(schema: Value, value: Value, expected: Value) {
    assert_eq!(message(schema.clone(), &value).read().row()["c"], expected, "{schema}: {value}");
}

fn decimal(scale: i32) -> Value {
    let parameters = json!({ "scale": scale.to_string() });
    let name = "org.apache.kafka.connect.data.Decimal";
    json!({ "type": "bytes", "name": name, "parameters": parameters })
}

#[test]
fn times_in_every_unit() {
    for (name, value, expected) in [
        ("Date", json!(-719_528), "0000-01-01"),
        ("Date", json!(-719_529), "-0001-12-31"),
        ("Date", json!(2_932_897), "+10000-01-01"),
        ("NanoTime", json!(1), "00:00:00.000000001"),
        ("Time", json!(-1500), "-00:00:01.5"),
        ("NanoTimestamp", json!(-1), "1969-12-31T23:59:59.999999999"),
        ("NanoTimestamp", json!(i64::MAX), "infinity"),
        ("NanoTimestamp", json!(i64::MIN), "-infinity"),
        ("NanoDuration", json!(-1_500_000_000), "-PT1.5S"),
        ("ZonedTime", json!("10:00:00.250+02:00"), "10:00:00.25+02:00"),
        ("IsoDate", json!("2019-01-01Z"), "2019-01-01"),
        ("IsoTime", json!("10:00:00.000Z"), "10:00:00"),
        ("IsoTimestamp", json!("2019-01-01T10:00:00.10Z"), "2019-01-01T10:00:00.1"),
        ("Interval", json!("P1Y2M3DT4H5M6.78S"), "P1Y2M3DT4H5M6.78S"),
    ] {
        assert_reads(logical("int64", &format!("time.{name}")), value, json!(expected));
    }
}

#[test]
fn kafka_connects_own_times() {
    for (name, expected) in
        [("Date", "1970-01-02"), ("Time", "00:00:00.001"), ("Timestamp", "1970-01-01T00:00:00.001")]
    {
        let name = format!("org.apache.kafka.connect.data.{name}");
        assert_reads(json!({ "type": "int64", "name": name }), json!(1), json!(expected));
    }
}

#[test]
fn structured_times() {
    let zoned =
        |offset: i32| json!({ "hour": 1, "minute": 2, "second": 3, "offsetSeconds": offset });
    for (name, value, expected) in [
        ("Date", json!({ "year": 0, "month": 0, "day": 0 }), "0000-00-00"),
        ("Date", json!({ "year": null, "specialValue": "NEGATIVE_INFINITY" }), "-infinity"),
        ("Time", json!({ "hour": 24, "minute": 0, "second": 0, "nanos": 0 }), "24:00:00"),
        (
            "Timestamp",
            json!({ "year": 2024, "month": 2, "day": 29, "hour": 1, "nanos": 500, "precision": 7 }),
            "2024-02-29T01:00:00.0000005",
        ),
        ("ZonedTimestamp", json!({ "specialValue": "POSITIVE_INFINITY" }), "infinity"),
        ("ZonedTime", zoned(0), "01:02:03Z"),
        ("ZonedTime", zoned(-12_600), "01:02:03-03:30"),
        ("ZonedTime", zoned(3208), "01:02:03+00:53:28"),
        (
            "Duration",
            json!({ "years": 1, "days": -3, "seconds": -6, "nanos": -780_000_000 }),
            "P1Y0M-3DT0H0M-6.78S",
        ),
    ] {
        assert_reads(logical("struct", &format!("time.Structured{name}")), value, json!(expected));
    }
}

#[test]
fn decimals_of_any_size_and_scale() {
    for (scale, value, expected) in [
        (2, json!("gAAAAAAAAAAAAAAAAAAAAA=="), "-1701411834604692317316873037158841057.28"),
        (2, json!("AIAAAAAAAAAAAAAAAAAAAAA="), "1701411834604692317316873037158841057.28"),
        (-2, json!("BQ=="), "500"),
        (70, json!("/w=="), &format!("-0.{:0>70}", 1)),
        (3, json!(12.125), "12.125"),
        (9, json!(1e-9), "0.000000001"),
    ] {
        assert_reads(decimal(scale), value, json!(expected));
    }
}

#[test]
fn containers_are_converted_element_by_element() {
    let map = |keys: &str| json!({ "type": "map", "keys": { "type": keys }, "values": decimal(1) });
    assert_reads(
        map("string"),
        json!({ "a": "BQ==", "b": null }),
        json!({ "a": "0.5", "b": null }),
    );
    assert_reads(map("int16"), json!([[3, "BQ=="]]), json!([[3, "0.5"]]));
    let nested = json!({ "type": "array", "items": struct_of(&[("n", decimal(0))]) });
    assert_reads(nested, json!([{ "n": "BQ==", "m": 1 }]), json!([{ "n": "5", "m": 1 }]));
}

#[test]
fn types_without_an_encoding_pass_through() {
    for (schema, value) in [
        (logical("string", "data.Xml"), json!("<a/>")),
        (logical("string", "data.Ltree"), json!("a.b")),
        (logical("string", "data.Json"), json!("")),
        (logical("array", "data.FloatVector"), json!([0.5, 1.5])),
        (logical("struct", "data.SparseDoubleVector"), json!({ "vector": [[1, 0.5]] })),
        (logical("struct", "data.geometry.Geometry"), json!({ "wkb": "AQE=", "srid": 4326 })),
        (json!({ "type": "int32", "name": "com.example.Date" }), json!(1)),
    ] {
        assert_reads(schema, value.clone(), value);
    }
}

#[test]
fn a_propagated_source_type_reveals_unsigned_columns() {
    let parameters = json!({ "__debezium.source.column.type": "BIGINT UNSIGNED" });
    assert_reads(json!({ "type": "int64", "parameters": parameters }), json!(-1), json!(u64::MAX));
}

#[test]
fn a_value_that_does_not_fit_its_type_names_only_the_column() {
    let variable = logical("struct", "data.VariableScaleDecimal");
    for (schema, value) in [
        (logical("int32", "time.Date"), json!(SECRET)),
        (logical("bytes", "data.Bits"), json!(SECRET)),
        (logical("struct", "time.StructuredDate"), json!({ "year": SECRET })),
        (json!({ "type": "array", "items": decimal(0) }), json!(SECRET)),
        (decimal(0), json!(SECRET)),
        (variable.clone(), json!({ "scale": SECRET })),
        (variable, json!({ "scale": i32::MAX, "value": "BQ==" })),
    ] {
        message(schema, &value).refusal(&mut Debezium::default(), r#"column "c""#);
    }
}
