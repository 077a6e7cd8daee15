//! From a record's key, or from `key_columns`, to the id.

use ifnewer_connectors::{Debezium, Registry, RegistrySettings};
use serde_json::{Value, json};

use crate::support::*;

fn keyed(key: &str) -> Message {
    Message::new(create(json!({ "id": 1 }))).key(key)
}

fn by_sku() -> Debezium {
    connector(json!({ "key_columns": ["sku"] }))
}

#[test]
fn an_id_does_not_depend_on_the_keys_form() {
    let typed = |base: &str, payload| with_schema(&json!({ "type": base }), payload);
    let wrapped = with_schema(&struct_of(&[("id", json!({ "type": "int32" }))]), r#"{"id":42}"#);
    for (key, id) in [
        (r#"{"id":42}"#, "42"),
        (r#" { "id" : "42" } "#, "42"),
        (&wrapped, "42"),
        (&typed("int64", "42"), "42"),
        (&typed("string", r#""42""#), "42"),
        ("42", "42"),
        (r#""42""#, "42"),
        ("Struct{id=42}", "42"),
        (r#"{"id":9223372036854775807}"#, "9223372036854775807"),
        (r#"{"id":"a:b%\u00e9\""}"#, "a:b%é\""),
        ("a:b", "a:b"),
        ("{tag}a", "{tag}a"),
        ("Struct{id=a,b}", "a,b"),
        (r#"{"a":"a:b","b":7}"#, "a%3Ab:7"),
        ("Struct{a=a:b,b=7}", "a%3Ab:7"),
        (r#"{"b":"%","a":null}"#, "%25:%00"),
    ] {
        assert_eq!(keyed(key).read().id, id, "{key}");
        assert_eq!(Message::null().key(key).read().id, id, "the null of {key}");
    }
}

#[test]
fn a_typed_key_is_readable_also_with_raw_values() {
    let day = logical("int32", "time.Date");
    let in_struct = with_schema(&struct_of(&[("day", day.clone())]), r#"{"day":1}"#);
    for key in [in_struct, with_schema(&day, "1")] {
        assert_eq!(keyed(&key).change(&mut connector(json!({ "values": "raw" }))).id, "1970-01-02");
    }
    for key in [r#"{"day":1}"#, "Struct{day=1}"] {
        let mut named = connector(json!({ "types": { "day": "Date" } }));
        assert_eq!(keyed(key).change(&mut named).id, "1970-01-02", "{key}");
    }
}

#[test]
fn a_relational_id_that_holds_json_stays_verbatim() {
    assert_eq!(keyed(r#"{"id":"{\"a\": 1}"}"#).read().id, r#"{"a": 1}"#);
}

#[test]
fn keys_that_name_no_row_are_refused() {
    let connector = &mut Debezium::default();
    keyed("").keyless().refusal(connector, "key_columns");
    for (key, words) in [
        ("{}", "no column with a value"),
        (r#"{"id":null}"#, "no column with a value"),
        (r#"{"id":"hunter2""#, "not valid JSON"),
        ("Struct{a=hunter2,x,b=2}", "ambiguous"),
        ("Struct{id=[B@5ca881b5}", "binary column"),
        ("Struct{a=1,id=java.nio.HeapByteBuffer[pos=0 lim=16 cap=16]}", "binary column"),
    ] {
        keyed(key).refusal(connector, words);
    }
}

#[test]
fn key_columns_identify_the_rows_of_a_table_without_a_key() {
    let connector = &mut connector(json!({ "key_columns": ["shop", "sku"] }));
    let row = json!({ "sku": "a:b", "shop": 7, "qty": 0 });
    assert_eq!(Message::new(create(row.clone())).keyless().change(connector).id, "7:a%3Ab");
    let delete = Message::new(envelope("d", row, Value::Null)).keyless().change(connector);
    assert_eq!((&*delete.id, delete.did), ("7:a%3Ab", DELETE));
    assert_eq!(Message::null().keyless().decode(connector), Ok(vec![]));
}

#[test]
fn an_update_of_key_columns_deletes_the_former_id() {
    let update = |sku| Message::new(envelope("u", json!({ "sku": "a" }), json!({ "sku": sku })));
    let seen = update("b").decode(&mut by_sku()).unwrap();
    let seen: Vec<_> = seen.iter().map(|seen| (&*seen.id, seen.did.clone())).collect();
    assert_eq!(seen, [("a", DELETE), ("b", Did::Put(json!({ "sku": "b" })))]);
    assert_eq!(update("a").change(&mut by_sku()).id, "a");
}

#[test]
fn key_columns_within_the_records_key_need_no_old_row() {
    let key = r#"{"id":1,"sku":""}"#;
    let row = json!({ "id": 1, "sku": "", "qty": 0 });
    for message in [
        Message::new(envelope("u", Value::Null, row.clone())),
        Message::new(envelope("d", row, Value::Null)),
        Message::null(),
    ] {
        assert_eq!(message.key(key).change(&mut by_sku()).id, "");
    }
}

#[test]
fn other_key_columns_need_the_old_row() {
    let at = "1970-01-01T00:00:00.000000Z";
    for value in [
        envelope("u", Value::Null, json!({ "id": 1, "sku": SECRET })),
        envelope("d", json!({ "id": 1, "sku": null }), Value::Null),
        envelope("d", json!({ "id": 1, "sku": "", "qty": 0, "at": at }), Value::Null),
    ] {
        Message::new(value).refusal(&mut by_sku(), "REPLICA IDENTITY FULL");
    }
    let whole = json!({ "id": 1, "sku": "a", "qty": 0, "at": at });
    assert_eq!(Message::new(envelope("d", whole, Value::Null)).change(&mut by_sku()).id, "a");
}

#[test]
fn a_missing_key_column_is_named() {
    Message::new(create(json!({ "id": SECRET }))).refusal(&mut by_sku(), r#"no column "sku""#);
    Message::null().refusal(&mut by_sku(), r#"no column "sku""#);
}

#[test]
fn key_columns_give_the_ids_of_the_keys_own_order() {
    let listed = &mut connector(json!({ "key_columns": ["a", "b"] }));
    let whole = json!({ "a": "x:y", "b": 2, "name": "Ann" });
    let routed = json!({ "a": "x:y", "name": "Ann" });
    let filler = json!({ "a": "x:y", "b": 2, "name": "" });
    for (key, reordered) in [
        (r#"{"a":"x:y","b":2}"#, r#"{"b":2,"a":"x:y"}"#),
        ("Struct{a=x:y,b=2}", "Struct{b=2,a=x:y}"),
    ] {
        for message in [
            Message::new(create(whole.clone())),
            Message::new(envelope("u", Value::Null, whole.clone())),
            Message::new(envelope("u", routed.clone(), routed.clone())),
            Message::new(envelope("d", filler.clone(), Value::Null)),
            Message::new(routed.to_string()),
            Message::null(),
        ] {
            let own = message.clone().key(key).read();
            assert_eq!((&*own.id, &*own.key_fields), ("x%3Ay:2", "a,b"));
            let seen = message.key(reordered).change(listed);
            assert_eq!((seen.id, &*seen.key_fields), (own.id, ""));
        }
    }
    assert_eq!(keyed(r#"{"id":1}"#).read().key_fields, "");
}

#[test]
fn binary_integer_keys_are_read() {
    let folder = tempfile::tempdir().unwrap();
    let settings = RegistrySettings { folder: Some(folder.path().into()), ..Default::default() };
    let with_registry = || Debezium::new(Default::default(), &Registry::new(&settings).unwrap());
    // The last is the text "abcd".
    for id in [0, 7, -1, 70_000, 1_633_837_924_i32] {
        let message = Message::new(create(json!({ "id": id })));
        for key in [&id.to_be_bytes()[..], &i64::from(id).to_be_bytes()] {
            assert_eq!(message.clone().key(key).read().id, id.to_string());
        }
        assert_eq!(message.key(id.to_be_bytes()).change(&mut with_registry()).id, id.to_string());
    }
    assert_eq!(Message::null().key(7_i64.to_be_bytes()).change(&mut with_registry()).id, "7");
    assert_eq!(Message::new(create(json!({ "id": "abcd" }))).key("abcd").read().id, "abcd");

    let like_avro = Message::new(create(json!({ "id": 1 }))).key((1_i64 << 24).to_be_bytes());
    like_avro.refusal(&mut Debezium::default(), "integer_keys = true");
    like_avro.refusal(&mut with_registry(), "integer_keys = true");
    assert_eq!(like_avro.change(&mut connector(json!({ "integer_keys": true }))).id, "16777216");
}

#[test]
fn a_key_may_have_fields_that_the_flattened_row_lacks() {
    let message = Message::new(r#"{"id":1}"#).key(r#"{"id":1,"tenant":"north"}"#);
    assert_eq!(message.read().id, "1:north");
}
