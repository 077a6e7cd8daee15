//! Real Debezium output, with the rows that the database held at its end.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ifnewer_connectors::Debezium;
use serde_json::Value;

use super::{DELETE, Did, Message, NULL};

pub type Rows = BTreeMap<String, Value>;

fn file(capture: &str, name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/captures").join(capture).join(name)
}

pub fn json_lines(file: &Path) -> Vec<Value> {
    let text = std::fs::read_to_string(file).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn records(capture: &str) -> Vec<Message> {
    let bytes = |text: &Value| text.as_str().map(Vec::from);
    let message = |line: Value| Message {
        topic: None,
        partition: 0,
        offset: line["offset"].as_u64().unwrap(),
        key: bytes(&line["key"]),
        value: bytes(&line["payload"]),
        headers: (line["headers"].as_array().into_iter().flat_map(|flat| flat.chunks(2)))
            .map(|pair| (pair[0].as_str().unwrap().into(), bytes(&pair[1])))
            .collect(),
    };
    json_lines(&file(capture, "records.jsonl")).into_iter().map(message).collect()
}

pub fn expected(capture: &str) -> Rows {
    serde_json::from_slice(&std::fs::read(file(capture, "expected.json")).unwrap()).unwrap()
}

/// The rows after every record has been applied in order.
pub fn final_rows(capture: &str, connector: &mut Debezium) -> Rows {
    let mut rows = Rows::new();
    for seen in records(capture).iter().flat_map(|record| record.decode(connector).unwrap()) {
        match seen.did {
            Did::Put(row) => drop(rows.insert(seen.id, row)),
            did if did == DELETE || did == NULL => drop(rows.remove(&seen.id)),
            _ => {}
        }
    }
    rows
}
