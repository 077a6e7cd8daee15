//! MongoDB's ids, documents and updates.

use ifnewer_connectors::Debezium;
use serde_json::{Value, json};

use crate::support::*;

const OID: &str = "65f000000000000000000001";

fn event(op: &str, after: Option<&str>, (name, more): (&str, Value)) -> Message {
    let source = json!({ "connector": "mongodb" });
    Message::new(json!({ "after": after, "source": source, "op": op, name: more }).to_string())
}

fn insert(document: &str) -> Message {
    event("c", Some(document), ("updateDescription", Value::Null))
}

fn update(description: Value) -> Message {
    event("u", None, ("updateDescription", description))
}

#[test]
fn the_capture_gives_the_collection() {
    let mut expected = captures::expected("mongodb-basic");
    for document in expected.values_mut() {
        if let Some(hex) = document["_id"].get("$oid") {
            document["_id"] = hex.clone();
        }
    }
    assert_eq!(captures::final_rows("mongodb-basic", &mut Debezium::default()), expected);
}

#[test]
fn an_id_is_the_same_in_an_event_and_in_a_lone_null() {
    for (extended, id) in [
        (&*format!(r#"{{"$oid": "{OID}"}}"#), OID),
        ("1004", "1004"),
        (r#"{"$numberLong": "9007199254740993"}"#, "9007199254740993"),
        (r#""a: \"b\"""#, r#"a: "b""#),
        (r#"{"a": 1,"b": {"$numberLong": "2"}}"#, r#"{"a":1,"b":2}"#),
    ] {
        for key in [json!({ "id": extended }).to_string(), format!("Struct{{id={extended}}}")] {
            assert_eq!(insert("{}").key(&*key).read().id, id, "{key}");
            assert_eq!(Message::null().key(&*key).read().id, id, "the null of {key}");
        }
    }
}

/// The spellings are those of MongoDB's Java driver: legacy, relaxed and canonical.
#[test]
fn every_spelling_of_a_value_gives_the_same_plain_json() {
    let cases: [(Value, &[&str]); 10] = [
        (json!("NaN"), &["NaN", r#"{"$numberDouble": "NaN"}"#]),
        (json!(["infinity", "-infinity"]), &["[Infinity,-Infinity]"]),
        (json!("-infinity"), &["-Infinity", r#"{"$numberDouble": "-Infinity"}"#]),
        (json!(1e300), &["1.0E300", r#"{"$numberDouble": "1.0E300"}"#]),
        (json!(i64::MAX), &["9223372036854775807", r#"{"$numberLong": "9223372036854775807"}"#]),
        (json!("1.50"), &[r#"{"$numberDecimal": "1.50"}"#]),
        (
            json!("2024-02-29T11:45:59.12Z"),
            &[
                r#"{"$date": 1709207159120}"#,
                r#"{"$date": "2024-02-29T11:45:59.120Z"}"#,
                r#"{"$date": {"$numberLong": "1709207159120"}}"#,
            ],
        ),
        (
            json!("0b1e6f3a-7c52-4d19-9a80-2f4c6e8a1b3d"),
            &[
                r#"{"$binary": "Cx5vOnxSTRmagC9MboobPQ==", "$type": "04"}"#,
                r#"{"$binary": {"base64": "Cx5vOnxSTRmagC9MboobPQ==", "subType": "04"}}"#,
            ],
        ),
        (json!("AP8Q"), &[r#"{"$binary": "AP8Q", "$type": "00"}"#]),
        (json!([{ "$ref": "a", "$id": 2 }]), &[r#"[{"$ref": "a", "$id": {"$numberInt": "2"}}]"#]),
    ];
    for (plain, spellings) in cases {
        for spelling in spellings {
            let seen = insert(&format!(r#"{{"NaN": "\\\" NaN", "v": {spelling}}}"#)).read();
            assert_eq!(seen.row(), &json!({ "NaN": "\\\" NaN", "v": plain }), "{spelling}");
        }
    }
}

#[test]
fn what_has_no_plain_form_is_kept_whole() {
    let document = json!({
        "pattern": { "$regex": "a", "$options": "i" },
        "stamp": { "$timestamp": { "t": 1, "i": 2 } },
        "lookalike": { "$date": 5, "note": "a field of the application" },
    });
    assert_eq!(insert(&document.to_string()).read().row(), &document);
}

#[test]
fn raw_values_keep_extended_json_in_documents_and_updates() {
    let connector = &mut connector(json!({ "values": "raw" }));
    let document = json!({ "n": { "$numberLong": "1" } });
    assert_eq!(insert(&document.to_string()).change(connector).row(), &document);
    let seen = update(json!({ "updatedFields": document.to_string() })).change(connector);
    assert_eq!(seen.merged(Some(&json!({})), connector), Ok(document));
}

#[test]
fn an_update_without_its_document_is_applied_to_the_stored_one() {
    let stored = json!({ "a": { "b": 1, "c": 2 }, "list": [1, 2, 3], "gone": 1, "big": i64::MAX });
    let seen = update(json!({
        "removedFields": ["gone", "a.c"],
        "updatedFields": r#"{"a.b": {"$numberLong": "5"}, "list.1": 8, "list.2": 9, "new": null}"#,
        "truncatedArrays": [{ "field": "list", "size": 2 }],
    }));
    let merged = seen.read().merged(Some(&stored), &mut Debezium::default());
    assert_eq!(
        merged,
        Ok(json!({ "a": { "b": 5 }, "list": [1, 8, 9], "new": null, "big": i64::MAX }))
    );
}

#[test]
fn an_update_that_does_not_fit_is_bad() {
    let seen = update(json!({ "updatedFields": r#"{"a.5": "hunter2"}"# })).read();
    for stored in [None, Some(json!({})), Some(json!({ "a": SECRET })), Some(json!({ "a": [] }))] {
        let merged = seen.merged(stored.as_ref(), &mut Debezium::default());
        assert_bad(merged, "change_streams_update_full");
    }
}

#[test]
fn an_update_of_a_document_that_is_gone_is_passed_over() {
    let connector = &mut connector(json!({ "full_documents": true }));
    assert_eq!(update(json!({ "updatedFields": "{}" })).decode(connector), Ok(vec![]));
}

#[test]
fn an_oplog_patch_is_refused() {
    event("u", None, ("patch", json!(r#"{"$set": {"a": "hunter2"}}"#)))
        .refusal(&mut Debezium::default(), "oplog");
}

#[test]
fn broken_and_bottomless_documents_are_bad() {
    let connector = &mut Debezium::default();
    insert(r#"{"a": hunter2}"#).refusal(connector, "not valid JSON");
    let deep = format!(r#"{{"a":{}{}}}"#, "[".repeat(5000), "]".repeat(5000));
    insert(&deep).refusal(connector, "levels deep");
}
