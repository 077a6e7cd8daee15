//! A real capture, and what the database held along the way.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use serde_json::Value;

use super::{Line, Rows};

pub struct Capture {
    pub name: &'static str,
    pub lines: Vec<Line>,
    pub expected: Rows,
}

impl Capture {
    pub fn load(name: &'static str) -> Self {
        let read = |file| {
            let path =
                Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/captures").join(name).join(file);
            std::fs::read_to_string(path).unwrap()
        };
        let lines =
            read("records.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let expected = match serde_json::from_str(&read("expected.json")).unwrap() {
            Value::Array(rows) => rows.into_iter().map(|row| (id(&row), row)).collect(),
            rows => serde_json::from_value(rows).unwrap(),
        };
        Self { name, lines, expected }
    }

    /// Each id's rows, in the order in which the database had them. A repeat adds nothing.
    pub fn lives(&self) -> BTreeMap<String, Vec<Option<Value>>> {
        let (mut lives, mut seen) = (BTreeMap::<_, Vec<_>>::new(), HashSet::new());
        for line in self.lines.iter().filter(|line| line.payload.is_some()) {
            let event = line.value();
            let key: Value = serde_json::from_str(line.key.as_ref().unwrap()).unwrap();
            let key = key.get("payload").unwrap_or(&key);
            let place = ["ts_us", "lsn", "file", "pos", "row"].map(|field| &event["source"][field]);
            if seen.insert(format!("{key} {place:?} {}", event["after"])) {
                lives
                    .entry(id(key))
                    .or_default()
                    .push(Some(event["after"].clone()).filter(Value::is_object));
            }
        }
        lives
    }

    /// The last record of each key, at its own offset.
    pub fn compacted(&self) -> Vec<Line> {
        let last: HashMap<_, _> = self.lines.iter().map(|line| (&line.key, line.offset)).collect();
        self.lines.iter().filter(|line| last[&line.key] == line.offset).cloned().collect()
    }

    pub fn spread(&self, partitions: u64) -> Vec<Line> {
        let spread = self.lines.iter().map(|line| {
            let mut hasher = DefaultHasher::new();
            line.key.hash(&mut hasher);
            Line { partition: (hasher.finish() % partitions) as i32, ..line.clone() }
        });
        spread.collect()
    }
}

fn id(row: &Value) -> String {
    let encoded = |part: &str| row[part].as_str().unwrap().replace('%', "%25").replace(':', "%3A");
    match row.get("slot") {
        Some(slot) => format!("{}:{}:{slot}", encoded("region"), encoded("code")),
        None => row["id"].to_string(),
    }
}
