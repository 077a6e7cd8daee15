//! Builds records, and keeps what the connector makes of them.

pub mod captures;
pub mod fixtures;

use ifnewer_connectors::{
    Action, Connector, Database, Debezium, DecodeError, Merge, Record, Registry, apply_merge,
};
use ifnewer_core::{ChangeVersion, Log, Position, Version};
use serde_json::{Value, json};

/// Stands for a user's data. [`Message::refusal`] fails if an error quotes it.
pub const SECRET: &str = "hunter2";

pub fn connector(settings: Value) -> Debezium {
    Debezium::new(serde_json::from_value(settings).unwrap(), &Registry::default())
}

/// A PostgreSQL change event.
pub fn envelope(op: &str, before: Value, after: Value) -> String {
    let source = json!({
        "connector": "postgresql", "table": "items", "ts_ms": 5, "lsn": 20,
        "sequence": r#"["10","20"]"#,
    });
    envelope_from(source, op, before, after)
}

/// The members are in Debezium's order, which `json!` would not keep.
pub fn envelope_from(source: Value, op: &str, before: Value, after: Value) -> String {
    format!(r#"{{"before":{before},"after":{after},"source":{source},"op":"{op}","ts_ms":9}}"#)
}

pub fn create(row: Value) -> String {
    envelope("c", Value::Null, row)
}

/// The Connect schema of a struct.
pub fn struct_of(fields: &[(&str, Value)]) -> Value {
    let named = fields.iter().map(|(name, schema)| {
        let mut schema = schema.clone();
        schema["field"] = json!(name);
        schema
    });
    json!({ "type": "struct", "fields": named.collect::<Vec<_>>() })
}

/// The Connect schema of an envelope whose rows have these columns.
pub fn envelope_of(columns: &[(&str, Value)]) -> Value {
    struct_of(&[("before", struct_of(columns)), ("after", struct_of(columns))])
}

/// The Connect schema of one of Debezium's types, such as `time.Date`.
pub fn logical(base: &str, name: &str) -> Value {
    json!({ "type": base, "name": format!("io.debezium.{name}") })
}

pub fn with_schema(schema: &Value, payload: &str) -> String {
    format!(r#"{{"schema":{schema},"payload":{payload}}}"#)
}

/// A record that owns its bytes.
#[derive(Debug, Clone, Default)]
pub struct Message {
    pub topic: Option<&'static str>,
    pub partition: u32,
    pub offset: u64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

impl Message {
    /// A record with the key `{"id":1}`.
    pub fn new(value: impl Into<Vec<u8>>) -> Self {
        Self { value: Some(value.into()), ..Self::null() }
    }

    /// The same without a value.
    pub fn null() -> Self {
        Self::default().key(r#"{"id":1}"#)
    }

    pub fn key(self, key: impl Into<Vec<u8>>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    pub fn keyless(self) -> Self {
        Self { key: None, ..self }
    }

    pub fn header(mut self, name: &str, value: impl Into<Vec<u8>>) -> Self {
        self.headers.push((name.into(), Some(value.into())));
        self
    }

    pub fn decode(&self, connector: &mut Debezium) -> Result<Vec<Seen>, DecodeError> {
        let (key, value) = (self.key.as_deref(), self.value.as_deref());
        let record = Record {
            topic: self.topic.unwrap_or("test"),
            log: Log::new(b"test", self.partition),
            key,
            value,
            headers: &self.headers,
            ..Record::new(self.offset, None, None)
        };
        let mut seen = Vec::new();
        connector.decode(&record, &mut |change| {
            let parse = |text| serde_json::from_str(text).expect("a change holds valid JSON");
            let did = match change.action {
                Action::Put(row) => Did::Put(parse(row)),
                Action::Merge(merge, partial) => Did::Merge(merge, partial.into()),
                Action::Delete => Did::Other(Action::Delete),
                Action::Null => Did::Other(Action::Null),
                Action::Truncate { sent_us } => Did::Other(Action::Truncate { sent_us }),
                Action::Snapshot(edge) => Did::Other(Action::Snapshot(edge)),
            };
            let (version, origin) = (change.version, change.origin);
            let (table, key_fields) = (change.table.into(), change.key_fields.into());
            seen.push(Seen { id: change.id.into(), version, origin, did, table, key_fields });
        })?;
        Ok(seen)
    }

    /// The record's only change.
    #[track_caller]
    pub fn change(&self, connector: &mut Debezium) -> Seen {
        let [seen] = self.decode(connector).unwrap().try_into().expect("one change");
        seen
    }

    /// The same with the default settings.
    #[track_caller]
    pub fn read(&self) -> Seen {
        self.change(&mut Debezium::default())
    }

    /// Asserts that the record is bad, for a cause that contains `words`.
    #[track_caller]
    pub fn refusal(&self, connector: &mut Debezium, words: &str) {
        assert_bad(self.decode(connector), words);
    }
}

#[track_caller]
pub fn assert_bad<T: std::fmt::Debug>(result: Result<T, DecodeError>, words: &str) {
    let Err(DecodeError::Bad(cause)) = result else { panic!("not bad for {words:?}: {result:?}") };
    assert!(cause.contains(words), "{cause:?} lacks {words:?}");
    assert!(!cause.contains(SECRET), "{cause:?} quotes the record");
}

/// A change that owns its text.
#[derive(Debug, Clone, PartialEq)]
pub struct Seen {
    pub id: String,
    pub version: Version,
    pub origin: Option<ChangeVersion>,
    pub did: Did,
    pub table: String,
    pub key_fields: String,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Did {
    Put(Value),
    Merge(Merge, String),
    Other(Action<'static>),
}

pub const DELETE: Did = Did::Other(Action::Delete);
pub const NULL: Did = Did::Other(Action::Null);

impl Seen {
    #[track_caller]
    pub fn row(&self) -> &Value {
        let Did::Put(row) = &self.did else { panic!("no put: {self:?}") };
        row
    }

    #[track_caller]
    pub fn position(&self) -> Position {
        let Version::Change(place) = self.version else { panic!("no place: {self:?}") };
        place.position()
    }

    pub fn is_newer_than(&self, stored: &Self) -> bool {
        self.version.is_newer_than(&stored.version).unwrap()
    }

    /// The value after this partial change has met `stored`.
    #[track_caller]
    pub fn merged(
        &self,
        stored: Option<&Value>,
        connector: &mut Debezium,
    ) -> Result<Value, DecodeError> {
        let Did::Merge(merge, partial) = &self.did else { panic!("no merge: {self:?}") };
        let merged = apply_merge(
            *merge,
            Database::Unknown,
            stored.map(Value::to_string).as_deref(),
            partial,
            connector,
        )?;
        Ok(serde_json::from_str(&merged.unwrap()).unwrap())
    }
}
