//! Avro and Protobuf, in bytes that were worked out from their specifications.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use ifnewer::Trial;
use serde_json::json;

use crate::{assert_fails, delivered, events};

fn with_schema(file: &str) -> Trial {
    events(&format!(
        "id = 'device'\nversion = ['boot', 'seq']\nvalue_schema = '{}/schemas/{file}'",
        env!("CARGO_MANIFEST_DIR")
    ))
}

#[test]
fn a_local_schema_gives_the_same_row_from_either_format() {
    // 2^53 + 1 as a varint, and as a zigzag one.
    let protobuf = b"\x0a\x01d\x10\x02\x18\x81\x80\x80\x80\x80\x80\x80\x10";
    let avro = b"\x02d\x04\x82\x80\x80\x80\x80\x80\x80\x20\x00\x00";
    let framed = [b"\0\0\0\0\x07\0", &protobuf[..]].concat();
    for (file, bytes) in [
        ("device_report.avsc", &avro[..]),
        ("device_report.proto", protobuf),
        ("device_report.proto#fleet.DeviceReport", &framed),
    ] {
        let mut trial = with_schema(file);
        trial.append("", Some(bytes));
        let row = json!({ "device": "d", "boot": 2, "seq": 9_007_199_254_740_993_u64, "battery": 0, "retired": false });
        assert_eq!(delivered(&trial), json!({ "d": row }), "{file}");
        let offset = trial.append("", Some(&bytes[..bytes.len() - 3]));
        assert_fails(trial.deliver([offset]), &["does not match its schema"]);
    }
}

/// Answers as Confluent's registry does, after one outage.
fn registry() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let order = r#"syntax = "proto3"; import "money.proto"; import "google/protobuf/timestamp.proto";
        message Other {} message Outer { map<string, string> tags = 1; message Order { Money net_total = 1; google.protobuf.Timestamp at = 2; } }"#;
    std::thread::spawn(move || {
        for (count, mut stream) in listener.incoming().flatten().enumerate() {
            let request: Vec<_> = BufReader::new(&stream)
                .lines()
                .map(Result::unwrap)
                .take_while(|line| !line.is_empty())
                .collect();
            let (status, body) = match request[0].split([' ', '?']).nth(1).unwrap() {
                _ if count == 0 => (503, json!({})),
                "/schemas/ids/7" => (
                    200,
                    json!({ "schemaType": "PROTOBUF", "schema": order, "references": [{ "name": "money.proto", "subject": "money", "version": 1 }] }),
                ),
                "/subjects/money/versions/1" => (
                    200,
                    json!({ "schemaType": "PROTOBUF", "schema": "syntax = \"proto3\"; message Money { int64 cents = 1; }" }),
                ),
                _ => (404, json!({ "error_code": 40403 })),
            };
            write!(stream, "HTTP/1.1 {status} X\r\nConnection: close\r\n\r\n{body}").unwrap();
        }
    });
    url
}

#[test]
fn protobuf_comes_from_a_registry_with_references_and_nested_messages() {
    let mut trial = events(&format!("version = 'at'\n[registry]\nurl = '{}'", registry()));
    trial.append("a", Some(b"\0\0\0\0\x07\x04\x02\x00\x0a\x02\x08\x05\x12\x02\x08\x3c"));
    assert_eq!(
        delivered(&trial),
        json!({ "a": { "net_total": { "cents": 5 }, "at": "1970-01-01T00:01:00Z" } })
    );
    trial.append("a", Some(b"\0\0\0\0\x08\0"));
    assert_fails(trial.deliver([1]), &["schema 8", "does not have it"]);
}
