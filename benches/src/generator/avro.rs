//! The records as Confluent's Avro converter writes them: untyped tables, and no deletes.

use serde_json::{Value, json};

use super::{
    Change, Columns,
    encoder::{DEBEZIUM_VERSION, KEY_SCHEMA, Source, envelope_schema},
    rows::{Cell, Form},
};
use crate::workload::Shape;

const KEY_ID: u32 = 1;
const ENVELOPE_ID: u32 = 2;

/// What the registry must hold, by id.
pub fn avro_schemas(shape: &Shape) -> serde_json::Result<[(u32, String); 2]> {
    let convert = |connect: &str| {
        serde_json::from_str(connect).map(|schema| avro_type(&schema, &mut Vec::new()).to_string())
    };
    let envelope = envelope_schema(&Columns::new(shape));
    Ok([(KEY_ID, convert(KEY_SCHEMA)?), (ENVELOPE_ID, convert(&envelope)?)])
}

/// Converts a Connect schema, leaving aside whether it is optional.
fn avro_type(connect: &Value, defined: &mut Vec<Value>) -> Value {
    let name = &connect["name"];
    let mut avro = if let Some(fields) = connect["fields"].as_array() {
        if defined.contains(name) {
            return name.clone();
        }
        defined.push(name.clone());
        let (namespace, name) = name.as_str().and_then(|name| name.rsplit_once('.')).unzip();
        let fields: Vec<_> = fields.iter().map(|field| avro_field(field, defined)).collect();
        json!({"type": "record", "name": name, "namespace": namespace, "fields": fields})
    } else {
        let primitive = match connect["type"].as_str() {
            Some("int32") => Some("int"),
            Some("int64") => Some("long"),
            same => same,
        };
        if name.is_null() {
            return json!(primitive);
        }
        json!({"type": primitive})
    };
    for property in ["name", "version", "parameters", "default"] {
        if let Some(value) = connect.get(property) {
            avro[format!("connect.{property}")] = value.clone();
        }
    }
    avro
}

fn avro_field(connect: &Value, defined: &mut Vec<Value>) -> Value {
    let (name, inner) = (&connect["field"], avro_type(connect, defined));
    match connect.get("default") {
        _ if connect["optional"] == false => json!({"name": name, "type": inner}),
        Some(default) => json!({"name": name, "type": [inner, "null"], "default": default}),
        None => json!({"name": name, "type": ["null", inner], "default": null}),
    }
}

pub fn write_key(out: &mut Vec<u8>, id: u32) {
    Writer::framed(out, KEY_ID).long(id.into());
}

pub fn write_envelope(out: &mut Vec<u8>, columns: &Columns, change: &Change, source: &Source) {
    let mut out = Writer::framed(out, ENVELOPE_ID);
    out.null().some();
    for (name, cell) in columns.cells(&change.row, Form::After) {
        match cell {
            Cell::Int(id) if name == "id" => out.long(id),
            Cell::Int(value) => out.some().long(value),
            Cell::Text(value) => out.some().text(value),
            Cell::Bool(value) => out.some().byte(value.into()),
            _ => unreachable!("the Avro workload has an untyped table"),
        };
    }
    let (commit, emit) = (source.commit_micros, source.emit_micros);
    out.text(DEBEZIUM_VERSION).text("postgresql").text("shop").long(commit / 1000);
    // `snapshot` has a default, so its string is the union's first branch.
    out.long(0).text(source.snapshot).text("shop").some().text(&source.sequence("\""));
    out.some().long(commit).some().long(commit * 1000).text("public").text("items");
    out.some().long(source.transaction).some().long(source.lsn).null().null().null();
    out.null().text(source.op);
    out.some().long(emit / 1000).some().long(emit).some().long(emit * 1000);
}

struct Writer<'a>(&'a mut Vec<u8>);

impl<'a> Writer<'a> {
    fn framed(out: &'a mut Vec<u8>, schema_id: u32) -> Self {
        out.clear();
        out.push(0);
        out.extend(schema_id.to_be_bytes());
        Self(out)
    }

    fn byte(&mut self, byte: u8) -> &mut Self {
        self.0.push(byte);
        self
    }

    fn long(&mut self, value: i64) -> &mut Self {
        let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
        while zigzag >= 0x80 {
            self.byte(zigzag as u8 | 0x80);
            zigzag >>= 7;
        }
        self.byte(zigzag as u8)
    }

    fn text(&mut self, text: &str) -> &mut Self {
        self.long(text.len() as i64).0.extend(text.as_bytes());
        self
    }

    /// The first branch of `["null", T]`.
    fn null(&mut self) -> &mut Self {
        self.long(0)
    }

    /// The second branch of `["null", T]`; the value follows.
    fn some(&mut self) -> &mut Self {
        self.long(1)
    }
}
