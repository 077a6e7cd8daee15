//! Each column type gives a value that a person can use, the same from snapshot and stream.

use serde_json::{Value, json};

use super::{Chain, database_with};

/// Added to the id of a row's streamed twin.
const STREAMED: usize = 1000;

/// A column's type, a value as PostgreSQL reads it, and that value in Redis.
fn cases() -> Vec<(&'static str, &'static str, Value)> {
    let mut cases = vec![
        ("bigint", "9007199254740993", json!(9007199254740993_i64)),
        ("bigint", "-9223372036854775808", json!(i64::MIN)),
        ("boolean", "t", json!(true)),
        ("float8", "0.1", json!(0.1)),
        ("numeric(12,3)", "0", json!("0.000")),
        ("timestamp", "2024-02-29 13:45:00", json!("2024-02-29T13:45:00")),
        ("timestamp(3)", "1900-01-01 00:00:00.100", json!("1900-01-01T00:00:00.1")),
        ("timestamptz", "2024-02-29 13:45:59.123456+02", json!("2024-02-29T11:45:59.123456Z")),
        ("timestamptz", "1969-12-31 23:59:59.500+00", json!("1969-12-31T23:59:59.5Z")),
        ("json", r#"{"b": 1,  "a": [true, null]}"#, json!({ "a": [true, null], "b": 1 })),
        ("json", r#""text""#, json!("text")),
        ("jsonb", r#"{"a": 9007199254740993}"#, json!({ "a": 9007199254740993_i64 })),
        ("bytea", r"\x00ff10deadbeef", json!("AP8Q3q2+7w==")),
        ("bytea", r"\x", json!("")),
        ("int[]", "{1,2,NULL}", json!([1, 2, null])),
        ("int[]", "{}", json!([])),
        ("text[]", r#"{"a b","c,d",é}"#, json!(["a b", "c,d", "é"])),
        ("numeric(6,2)[]", "{1.50,-2.25}", json!(["1.50", "-2.25"])),
        ("date[]", "{2024-02-29,NULL}", json!(["2024-02-29", null])),
        ("jsonb[]", r#"{"{\"a\": 1}","[2]"}"#, json!([{ "a": 1 }, [2]])),
    ];
    let kept_as_written = [
        ("text", r#"{"looks": "like JSON"} \ ✓"#),
        ("uuid", "0b1e6f3a-7c52-4d19-9a80-2f4c6e8a1b3d"),
        ("mood", "calm"),
        ("numeric(12,3)", "12345.678"),
        ("numeric(12,3)", "-0.001"),
        ("numeric(30,0)", "123456789012345678901234567890"),
        ("numeric(30,0)", "-128"),
        ("numeric", "3.14159265358979323846264338"),
        ("numeric", "0.000000000000000000001"),
        ("date", "2024-02-29"),
        ("date", "1969-12-31"),
        ("time", "13:45:59.123456"),
        ("time", "00:00:00"),
        ("time(3)", "23:59:59.999"),
        ("timestamp", "2024-02-29T13:45:59.123456"),
        ("timestamp", "1969-12-31T23:59:59.999999"),
    ];
    cases.extend(kept_as_written.map(|(kind, text)| (kind, text, json!(text))));
    for kind in ["date", "timestamp", "timestamp(3)", "timestamptz"] {
        cases.extend(["infinity", "-infinity"].map(|text| (kind, text, json!(text))));
    }
    cases
}

/// Case N has column cN and row N, whose other columns are NULL.
#[test]
fn snapshot_and_stream_give_the_same_usable_values() {
    let cases = cases();
    let numbered = || cases.iter().enumerate();
    let columns: String = numbered().map(|(n, (kind, ..))| format!(", c{n} {kind}")).collect();
    let inserts = |base: usize| -> String {
        numbered()
            .map(|(n, (_, text, _))| {
                format!("INSERT INTO items (id, c{n}) VALUES ({}, '{text}');", base + n)
            })
            .collect()
    };
    let database = database_with(&format!(
        "CREATE TYPE mood AS ENUM ('calm', 'busy'); CREATE TABLE items (id int PRIMARY KEY{columns}); {}",
        inserts(0),
    ));
    let chain = Chain::start(&database, []);
    database.run(&inserts(STREAMED));

    let mut wrong = Vec::new();
    for (origin, base) in [("snapshot", 0), ("stream", STREAMED)] {
        for (n, (kind, text, expected)) in numbered() {
            let id = (base + n).to_string();
            let row = &chain.projection.await_row(&id);
            let actual = &row[format!("c{n}")];
            if actual != expected {
                wrong
                    .push(format!("{kind} '{text}' from the {origin} is {actual}, not {expected}"));
            }
            let nulls = row.as_object().unwrap().values().filter(|value| value.is_null());
            assert_eq!(nulls.count(), cases.len() - 1, "NULL stays null in {row}");
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
