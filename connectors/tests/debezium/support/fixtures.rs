//! Captures as Apicurio's AvroConverter wrote them. See `fixtures/README.md`.

use std::path::{Path, PathBuf};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use ifnewer_connectors::{Debezium, Registry};
use serde_json::Value;

use super::{Message, captures};

pub const BASIC: &str = "postgres-basic-schemas";
/// The id of the schema of the values of [`BASIC`].
pub const BASIC_VALUE: u64 = 5;

pub fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/debezium/fixtures/avro")
}

pub fn schema(id: u64) -> Option<String> {
    std::fs::read_to_string(folder().join(format!("{id}.avsc"))).ok()
}

/// A connector with this `[registry]` table.
pub fn connector(registry: Value) -> Debezium {
    let registry = Registry::new(&serde_json::from_value(registry).unwrap()).unwrap();
    Debezium::new(Default::default(), &registry)
}

/// Where a record names its schema.
#[derive(Debug, Clone, Copy)]
pub enum Framing {
    /// As the converter did.
    ApicurioGlobalHeader,
    ApicurioContentHeader,
    /// A zero and an id of this many bytes.
    Prefix(usize),
    ConfluentIdHeader,
    /// The GUID is the id as a 128-bit number.
    ConfluentGuidHeader,
}

pub fn records(capture: &str, framing: Framing) -> Vec<Message> {
    let bytes = |text: &Value| text.as_str().map(|text| BASE64_STANDARD.decode(text).unwrap());
    let lines = captures::json_lines(&folder().join(format!("{capture}.jsonl")));
    let message = |(line, offset): (Value, u64)| {
        let mut headers = Vec::new();
        let [key, value] = ["key", "value"].map(|side| {
            let body = bytes(&line[side])?;
            let id = bytes(&line["headers"][format!("apicurio.{side}.globalId")]).unwrap();
            let confluent = format!("__{side}_schema_id");
            let (name, value) = match framing {
                Framing::Prefix(size) => return Some([&[0], &id[8 - size..], &body].concat()),
                Framing::ApicurioGlobalHeader => (format!("apicurio.{side}.globalId"), id),
                Framing::ApicurioContentHeader => (format!("apicurio.{side}.contentId"), id),
                Framing::ConfluentIdHeader => (confluent, [&[0], &id[4..]].concat()),
                Framing::ConfluentGuidHeader => (confluent, [&[1][..], &[0; 8], &id].concat()),
            };
            let encoding = format!("apicurio.{side}.encoding");
            if name.starts_with("apicurio") {
                headers.push((encoding.clone(), bytes(&line["headers"][encoding])));
            }
            headers.push((name, Some(value)));
            Some(body)
        });
        Message { offset, key, value, headers, ..Message::default() }
    };
    lines.into_iter().zip(0..).map(message).collect()
}

/// Asserts that every Avro record gives the ids, versions and rows that its JSON original gives.
#[track_caller]
pub fn assert_same_as_json(capture: &str, framing: Framing, connector: &mut Debezium) {
    let (avro, json) = (records(capture, framing), captures::records(capture));
    assert_eq!(avro.len(), json.len());
    for (avro, json) in avro.iter().zip(json) {
        let expected = json.decode(&mut Debezium::default()).unwrap();
        assert_eq!(avro.decode(connector), Ok(expected), "{capture}, {framing:?}, {}", json.offset);
    }
}
