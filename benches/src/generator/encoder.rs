//! Turns changes into the bytes of Kafka records. Every change is a transaction of its own.

use std::fmt::Write;

use jiff::Timestamp;
use rdkafka::message::{Header, OwnedHeaders};

use super::keys::write_kafka_key;
use super::{Change, Columns, Op, avro, rows::Form};
use crate::workload::{Format, Shape};

pub const DEBEZIUM_VERSION: &str = "3.6.3.Final";
pub const KEY_SCHEMA: &str = r#"{"type":"struct","fields":[{"type":"int32","optional":false,"field":"id"}],"optional":false,"name":"shop.public.items.Key"}"#;
const HEADERS: [(&str, &str); 4] = [
    ("__debezium.context.connectorLogicalName", "shop"),
    ("__debezium.context.taskId", "0"),
    ("__debezium.context.connectorName", "postgresql"),
    ("__debezium.context.runId", "01a2d692-43dd-73cb-8819-88a8607b2224"),
];

pub fn envelope_schema(columns: &Columns) -> String {
    include_str!("envelope.json").trim().replace(r#""COLUMNS""#, &columns.schema())
}

/// What an envelope says besides its rows.
pub struct Source {
    pub op: &'static str,
    pub snapshot: &'static str,
    pub last_commit: Option<i64>,
    pub lsn: i64,
    pub transaction: i64,
    pub commit_micros: i64,
    pub emit_micros: i64,
}

impl Source {
    /// `quote` is how a quotation mark is spelled inside the string.
    pub fn sequence(&self, quote: &str) -> String {
        let lsn = self.lsn;
        match self.last_commit {
            Some(commit) => format!("[{quote}{commit}{quote},{quote}{lsn}{quote}]"),
            None => format!("[null,{quote}{lsn}{quote}]"),
        }
    }
}

pub struct Record<'a> {
    pub key: &'a [u8],
    pub value: Option<&'a [u8]>,
    pub headers: OwnedHeaders,
}

pub struct Encoder {
    shape: Shape,
    columns: Columns,
    schema: String,
    start_micros: i64,
    transactions: i64,
    key: Vec<u8>,
    json: String,
    avro: Vec<u8>,
}

impl Encoder {
    pub fn new(shape: &Shape) -> Self {
        let columns = Columns::new(shape);
        Self {
            shape: *shape,
            key: Vec::new(),
            schema: envelope_schema(&columns),
            columns,
            start_micros: Timestamp::now().as_microsecond(),
            transactions: 0,
            json: Default::default(),
            avro: Default::default(),
        }
    }

    pub fn encode(&mut self, change: &Change) -> Record<'_> {
        let source = self.source(change.op);
        write_kafka_key(&mut self.key, &self.shape, change.row.id);
        let value = if self.shape.format == Format::Avro {
            avro::write_envelope(&mut self.avro, &self.columns, change, &source);
            &self.avro[..]
        } else {
            self.write_json(change, &source).expect("a String takes any text");
            self.json.as_bytes()
        };
        let headers = HEADERS
            .iter()
            .fold(OwnedHeaders::new_with_capacity(HEADERS.len()), |headers, &(key, value)| {
                headers.insert(Header { key, value: Some(value) })
            });
        Record { key: &self.key, value: (change.op != Op::Tombstone).then_some(value), headers }
    }

    fn source(&mut self, op: Op) -> Source {
        let streamed = op != Op::Read;
        self.transactions += i64::from(streamed);
        let lsn = 26_366_600 + 280 * self.transactions;
        let commit_micros = self.start_micros + 2 * self.transactions;
        Source {
            op: match op {
                Op::Read => "r",
                Op::Create => "c",
                Op::Update => "u",
                Op::Delete | Op::Tombstone => "d",
            },
            snapshot: if streamed { "false" } else { "true" },
            last_commit: streamed.then_some(lsn - 48),
            lsn,
            transaction: 728 + self.transactions,
            commit_micros,
            emit_micros: commit_micros + 500,
        }
    }

    fn write_json(&mut self, change: &Change, source: &Source) -> std::fmt::Result {
        let inline = self.shape.format == Format::Inline;
        let value = &mut self.json;
        value.clear();
        if inline {
            value.extend([r#"{"schema":"#, &self.schema, r#","payload":"#]);
        }
        if self.shape.format == Format::Event {
            self.columns.write_json(value, &change.row, Form::After);
            return Ok(());
        }
        if change.op == Op::Delete {
            value.push_str(r#"{"before":"#);
            self.columns.write_json(value, &change.row, Form::Before);
            value.push_str(r#","after":null"#);
        } else {
            value.push_str(r#"{"before":null,"after":"#);
            self.columns.write_json(value, &change.row, Form::After);
        }
        let Source { op, snapshot, lsn, transaction, commit_micros, emit_micros, .. } = source;
        write!(
            value,
            r#","source":{{"version":"{DEBEZIUM_VERSION}","connector":"postgresql","name":"shop","ts_ms":{},"snapshot":"{snapshot}","db":"shop","sequence":"{}","ts_us":{commit_micros},"ts_ns":{commit_micros}000,"schema":"public","table":"items","txId":{transaction},"lsn":{lsn},"xmin":null,"origin":null,"origin_lsn":null}},"transaction":null,"op":"{op}","ts_ms":{},"ts_us":{emit_micros},"ts_ns":{emit_micros}000}}"#,
            commit_micros / 1000,
            source.sequence("\\\""),
            emit_micros / 1000,
        )?;
        if inline {
            value.push('}');
        }
        Ok(())
    }
}
