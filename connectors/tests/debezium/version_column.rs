//! `version = "<column>"`.

use ifnewer_connectors::Debezium;
use ifnewer_core::{Position, Version};
use serde_json::{Value, json};

use crate::support::*;

fn versioned() -> Debezium {
    connector(json!({ "version": "rev" }))
}

fn row(rev: Value) -> Value {
    json!({ "id": 1, "name": SECRET, "rev": rev })
}

fn put(rev: i64) -> Seen {
    Message::new(create(row(json!(rev)))).change(&mut versioned())
}

#[test]
fn the_column_is_the_version_and_the_log_is_the_origin() {
    let seen = put(i64::MAX);
    assert_eq!(seen.version, Version::from(i64::MAX));
    assert_eq!(seen.origin.unwrap().position(), Position::Wal { commit: Some(10), lsn: 20 });
}

#[test]
fn a_time_counts_in_microseconds() {
    for (name, rev) in [
        ("time.Timestamp", json!(1500)),
        ("time.MicroTimestamp", json!(1_500_000)),
        ("time.ZonedTimestamp", json!("1970-01-01T01:00:01.500+01:00")),
    ] {
        let schema = envelope_of(&[("rev", logical("int64", name))]);
        let seen = Message::new(with_schema(&schema, &create(row(rev)))).change(&mut versioned());
        assert_eq!(seen.version, Version::from(1_500_000), "{name}");
    }
}

#[test]
fn a_mongodb_field_is_unwrapped() {
    for rev in [json!(7), json!({ "$numberLong": "7" })] {
        let document = json!(json!({ "_id": 1, "rev": rev }).to_string());
        let value = envelope_from(json!({ "connector": "mongodb" }), "c", Value::Null, document);
        assert_eq!(Message::new(value).change(&mut versioned()).version, Version::from(7));
    }
}

#[test]
fn a_delete_ranks_between_its_row_and_the_next() {
    for rev in [0, 7] {
        let rewritten = json!({ "id": 1, "rev": rev, "__deleted": "true" }).to_string();
        for value in [envelope("d", row(json!(rev)), Value::Null), rewritten] {
            let delete = Message::new(value).change(&mut versioned());
            assert_eq!(delete.did, DELETE);
            assert!(delete.is_newer_than(&put(rev)) && put(rev + 1).is_newer_than(&delete));
        }
    }
}

#[test]
fn a_delete_without_the_column_is_bad() {
    let filled = json!({ "id": 1, "name": "", "rev": 0, "at": "1970-01-01T00:00:00.000000Z" });
    for before in [Value::Null, json!({ "id": 1 }), row(Value::Null), filled] {
        Message::new(envelope("d", before, Value::Null))
            .refusal(&mut versioned(), "REPLICA IDENTITY FULL");
    }
    Message::null().refusal(&mut versioned(), "REPLICA IDENTITY FULL");
}

#[test]
fn a_row_without_a_usable_version_is_bad() {
    for (row, words) in [
        (json!({ "id": SECRET }), r#"no column "rev""#),
        (row(Value::Null), "NULL"),
        (row(json!(SECRET)), "neither a 64-bit integer"),
        (row(json!(1.5)), "neither a 64-bit integer"),
        (row(json!(u64::MAX)), "neither a 64-bit integer"),
    ] {
        Message::new(create(row)).refusal(&mut versioned(), words);
    }
}
