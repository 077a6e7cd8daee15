//! Records as `kcat -J` writes them, and a table that makes them as Debezium would.

use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Rows;

/// Debezium's placeholder for a large column that an update has not changed.
pub const UNCHANGED: &str = "__debezium_unavailable_value";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Line {
    pub topic: String,
    pub partition: i32,
    pub offset: u64,
    pub ts: i64,
    #[serde(default)]
    pub headers: Vec<String>,
    pub key: Option<String>,
    pub payload: Option<String>,
}

impl Line {
    pub fn new(key: impl ToString, payload: impl ToString) -> Self {
        Self {
            key: Some(key.to_string()),
            payload: Some(payload.to_string()),
            ts: now_ms(),
            ..Self::default()
        }
    }

    /// Moves it to the partition that Kafka's default partitioner gives its key.
    pub fn at_home(self, partitions: i32) -> Self {
        let hash = murmur2::murmur2(self.key.as_ref().unwrap().as_bytes(), murmur2::KAFKA_SEED);
        Self { partition: (hash.cast_signed() & i32::MAX) % partitions, ..self }
    }

    pub fn value(&self) -> Value {
        let mut value: Value =
            serde_json::from_str(self.payload.as_deref().unwrap_or("null")).unwrap();
        if value.get("schema").is_some() { value["payload"].take() } else { value }
    }
}

pub fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

/// A PostgreSQL table and its change log. Every row has a `rev` that rises with each change.
pub struct Table {
    pub rows: Rows,
    pub log: Vec<Line>,
    /// The database's clock and Kafka's. It moves a millisecond with each change.
    pub clock_ms: i64,
    /// How many partitions its next records are spread over.
    pub partitions: i32,
    rev: u64,
    taken: usize,
}

impl Table {
    pub fn new(partitions: i32) -> Self {
        Self {
            rows: Rows::new(),
            log: Vec::new(),
            clock_ms: now_ms() - 600_000,
            partitions,
            rev: 0,
            taken: 0,
        }
    }

    pub fn put(&mut self, id: i32) -> &mut Self {
        self.put_with(id, json!({}))
    }

    pub fn put_all(&mut self, ids: std::ops::Range<i32>) -> &mut Self {
        ids.fold(self, Self::put)
    }

    /// A column that holds the TOAST placeholder keeps its value in the table.
    pub fn put_with(&mut self, id: i32, columns: Value) -> &mut Self {
        let mut sent = json!({ "id": id, "rev": self.rev + 1 });
        sent.as_object_mut().unwrap().extend(columns.as_object().unwrap().clone());
        let mut row = sent.clone();
        for (name, value) in row.as_object_mut().unwrap() {
            if *value == UNCHANGED {
                *value =
                    self.rows.get(&id.to_string()).map_or(Value::Null, |old| old[name].clone());
            }
        }
        let is_partial = row != sent;
        let is_update = self.rows.insert(id.to_string(), row).is_some() || is_partial;
        let op = if is_update { "u" } else { "c" };
        self.event(Some(id), op, Value::Null, sent, "false")
    }

    /// With the whole old row, and followed by its null.
    pub fn delete(&mut self, id: i32) -> &mut Self {
        let before = self.rows.remove(&id.to_string()).unwrap();
        self.event(Some(id), "d", before, Value::Null, "false");
        self.log.push(Line { payload: None, ..self.log.last().unwrap().clone() });
        self
    }

    /// Updates the primary key, and leaves the large column `body` out.
    pub fn change_key(&mut self, from: i32, to: i32) -> &mut Self {
        let mut row = self.rows[&from.to_string()].clone();
        let first = self.log.len();
        self.delete(from);
        // Both halves have the same position.
        self.rev -= 1;
        self.clock_ms -= 1;
        (row["id"], row["rev"]) = (to.into(), (self.rev + 1).into());
        self.rows.insert(to.to_string(), row.clone());
        row["body"] = UNCHANGED.into();
        self.event(Some(to), "c", Value::Null, row, "false");
        let header = |name: &str, id: i32| vec![name.into(), json!({ "id": id }).to_string()];
        self.log[first].headers = header("__debezium.newkey", to);
        self.log[first + 2].headers = header("__debezium.oldkey", from);
        self
    }

    /// Gives the row a large column.
    pub fn put_body(&mut self, id: i32, body: &str) -> &mut Self {
        self.put_with(id, json!({ "body": body }))
    }

    /// Updates the row, and leaves its large column out.
    pub fn touch(&mut self, id: i32) -> &mut Self {
        self.put_body(id, UNCHANGED)
    }

    pub fn truncate(&mut self) -> &mut Self {
        self.rows.clear();
        self.event(None, "t", Value::Null, Value::Null, "false")
    }

    pub fn snapshot(&mut self) -> &mut Self {
        let rows: Vec<_> = self.rows.values().cloned().collect();
        for (at, row) in rows.iter().enumerate() {
            let mark = if at + 1 == rows.len() {
                "last"
            } else if at == 0 {
                "first"
            } else {
                "true"
            };
            self.event(
                Some(row["id"].as_i64().unwrap() as i32),
                "r",
                Value::Null,
                row.clone(),
                mark,
            );
        }
        self
    }

    /// Sends one row as an incremental snapshot does.
    pub fn resend(&mut self, id: i32) -> &mut Self {
        let row = self.rows[&id.to_string()].clone();
        self.event(Some(id), "r", Value::Null, row, "incremental")
    }

    /// The records made since the last call.
    pub fn news(&mut self) -> Vec<Line> {
        self.log[std::mem::replace(&mut self.taken, self.log.len())..].to_vec()
    }

    fn event(
        &mut self,
        id: Option<i32>,
        op: &str,
        before: Value,
        after: Value,
        snapshot: &str,
    ) -> &mut Self {
        self.rev += 1;
        self.clock_ms += 1;
        let (lsn, ts) = ((1 << 53) + self.rev, self.clock_ms);
        let source = json!({
            "connector": "postgresql", "ts_ms": ts, "snapshot": snapshot, "table": "items", "lsn": lsn,
            "sequence": format!(r#"["{lsn}","{lsn}"]"#),
        });
        self.log.push(Line {
            partition: id.unwrap_or(0) % self.partitions,
            ts,
            key: id.map(|id| json!({ "id": id }).to_string()),
            payload: Some(format!(r#"{{"before":{before},"after":{after},"source":{source},"op":"{op}","ts_ms":{ts}}}"#)),
            ..Line::default()
        });
        self
    }
}
