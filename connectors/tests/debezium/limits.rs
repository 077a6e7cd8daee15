//! Small records that ask for much memory, time or stack.

use ifnewer_connectors::{
    Database, Debezium, DecodeError, MAX_DEPTH, Merge, Reader, Record, Side, Type, UNAVAILABLE,
    apply_merge,
};
use serde_json::{Value, json};

use crate::support::{Message, assert_bad, create, envelope_of, logical, struct_of, with_schema};

const GROWS: &str = "would grow";

fn list(item: &str, count: usize) -> String {
    vec![item; count].join(",")
}

fn read(file: &str, schema: &str, value: &[u8]) -> Result<String, DecodeError> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(file);
    std::fs::write(&path, schema).unwrap();
    let mut reader = Reader::with_schema(Side::Value, path.to_str().unwrap()).unwrap();
    let record = Record { value: Some(value), ..Record::new(0, None, None) };
    Ok(reader.read(&record)?.unwrap().text.to_owned())
}

#[test]
fn a_scale_or_a_length_cannot_inflate_a_row_or_an_id() {
    let mut bits = logical("bytes", "data.Bits");
    bits["parameters"] = json!({ "length": "150000" });
    let decimal = logical("struct", "data.VariableScaleDecimal");
    let refuse = |message: Message| message.refusal(&mut Debezium::default(), GROWS);
    for (kind, item) in [
        (bits, r#""AQ==""#),
        (decimal.clone(), r#"{"scale":150000,"value":"AQ=="}"#),
        (decimal, r#"{"scale":-150000,"value":"AQ=="}"#),
    ] {
        let row = |kind: Value, row: &str| {
            let envelope = create(json!("ROW")).replace(r#""ROW""#, row);
            Message::new(with_schema(&envelope_of(&[("a", kind)]), &envelope))
        };
        let one = row(kind.clone(), &format!(r#"{{"a":{item}}}"#)).read();
        assert!(one.row()["a"].as_str().unwrap().len() >= 150_000);

        let columns = format!("{{{}}}", list(&format!(r#""a":{item}"#), 100));
        refuse(row(kind.clone(), &columns));
        let array = json!({ "type": "array", "items": kind });
        refuse(row(array, &format!(r#"{{"a":[{}]}}"#, list(item, 100))));
        let key = with_schema(&struct_of(&[("a", kind)]), &columns);
        refuse(Message::new(create(json!({}))).key(key));
    }
}

#[test]
fn a_negative_scale_appends_zeros_except_to_zero() {
    let kind = Type::try_from("Decimal(-30)".to_owned()).unwrap();
    for (value, digits) in [("AA==", "0".into()), ("9A==", format!("-12{}", "0".repeat(30)))] {
        let mut text = String::new();
        kind.convert(&json!(value).to_string(), &mut text).unwrap();
        assert_eq!(text, json!(digits).to_string());
    }
}

#[test]
fn a_stored_column_of_any_size_is_kept_but_not_multiplied() {
    let stored = format!(r#"{{"a":"{}"}}"#, "x".repeat(9 << 20));
    let merge = |count| {
        let row = format!("{{{}}}", list(&format!(r#""a":{UNAVAILABLE}"#), count));
        apply_merge(
            Merge::Columns,
            Database::Unknown,
            Some(&stored),
            &row,
            &mut Debezium::default(),
        )
    };
    assert!(merge(1).unwrap().unwrap() == stored);
    assert_bad(merge(20).map(drop), GROWS);
}

#[test]
fn the_paths_of_a_mongodb_update_cannot_nest_without_end() {
    let hundred = format!("{}{{}}{}", r#"{"a":"#.repeat(99), "}".repeat(99));
    let fields = (0..100).map(|step| format!(r#""{}a":{hundred}"#, "a.".repeat(100 * step)));
    let fields = format!("{{{}}}", fields.collect::<Vec<_>>().join(","));
    let update = json!({ "updatedFields": fields }).to_string();
    assert_bad(
        apply_merge(Merge::Fold, Database::Unknown, Some("{}"), &update, &mut Debezium::default()),
        "levels deep",
    );
}

#[test]
fn avro_counts_and_recursion_are_bounded() {
    let nulls = r#"{"type":"array","items":"null"}"#;
    assert_eq!(read("a.avsc", nulls, &[4, 0]).unwrap(), "[null,null]");
    // Four million, in five bytes.
    assert_bad(read("a.avsc", nulls, &[0x80, 0x80, 0x80, 4, 0]).map(drop), "too large");
    assert_bad(read("a.avsc", r#""string""#, &[0xFE, 0xFF, 0xFF, 0xFF, 0x7F]), "too large");

    let chain = r#"{"type":"record","name":"A","fields":[{"name":"a","type":["null","A"]}]}"#;
    let nested = |depth| read("a.avsc", chain, &[vec![2; depth], vec![0]].concat());
    assert_eq!(nested(1).unwrap(), r#"{"a":{"a":null}}"#);
    assert_eq!(nested(MAX_DEPTH - 1).unwrap().matches('{').count(), MAX_DEPTH);
    assert_bad(nested(100_000), "too deep");
}

#[cfg(feature = "protobuf")]
#[test]
fn protobuf_defaults_and_nested_anys_are_bounded() {
    let schema = format!(
        "syntax = 'proto3'; import 'google/protobuf/any.proto';
         message A {{ repeated A more = 1; google.protobuf.Any any = 2; int32 {} = 3; }}",
        "x".repeat(2000)
    );
    let read = |value: &[u8]| read("a.proto", &schema, value).map(drop);
    read(&[0x0A, 0].repeat(10)).unwrap();
    assert_bad(read(&[0x0A, 0].repeat(10_000)), GROWS);

    // The decoder's own limit starts afresh in each `Any`.
    let field = |tag: u8, bytes: &[u8]| {
        let length = [0, 7, 14].map(|shift| (bytes.len() >> shift) as u8 & 0x7F);
        [&[tag, length[0] | 0x80, length[1] | 0x80, length[2]], bytes].concat()
    };
    let wrap = |inner: Vec<u8>, _| {
        field(0x12, &[field(0x0A, b"type.googleapis.com/A"), field(0x12, &inner)].concat())
    };
    read(&(0..3).fold(Vec::new(), wrap)).unwrap();
    assert_bad(read(&(0..5000).fold(Vec::new(), wrap)), "levels deep");
}
