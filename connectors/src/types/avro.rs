//! Reads types from an Avro schema's JSON, because the Avro library drops the properties of
//! primitive types, which is where Debezium names most of its own.

use foldhash::HashMap;
use serde_json::Value;

use super::time::Unit::{Micro, Milli, Nano};
use super::{Kind, Type};

/// The type of the last of `schemas`. The ones before it define names that it refers to.
pub(crate) fn from_avro(schemas: &[Value]) -> Type {
    let mut named = NamedTypes::default();
    let mut last = Type::default();
    for schema in schemas {
        last = named.read(schema, "");
    }
    last
}

#[derive(Default)]
struct NamedTypes(HashMap<String, Type>);

impl NamedTypes {
    fn read(&mut self, schema: &Value, namespace: &str) -> Type {
        match schema {
            Value::String(name) if matches!(name.as_str(), "float" | "double") => Type(Kind::Float),
            Value::String(name) if name == "string" => Type(Kind::Text),
            Value::String(name) => {
                let known = self.0.get(&full_name(name, namespace)).or_else(|| self.0.get(name));
                known.cloned().unwrap_or_default()
            }
            Value::Array(union) => {
                let branches = union.iter().filter(|branch| *branch != "null");
                let mut types: Vec<_> =
                    branches.map(|branch| self.read(branch, namespace)).collect();
                // The branch is not kept with the value, so only an optional value has a type.
                if types.len() == 1 { types.remove(0) } else { Type::default() }
            }
            _ => self.read_object(schema, namespace),
        }
    }

    fn read_object(&mut self, schema: &Value, namespace: &str) -> Type {
        let namespace = schema["namespace"].as_str().unwrap_or(namespace);
        let name = schema["name"].as_str().map(|name| full_name(name, namespace));
        let namespace =
            name.as_ref().and_then(|name| name.rsplit_once('.')).map_or(namespace, |split| split.0);
        let base = match schema["type"].as_str() {
            Some("record") => {
                let fields = schema["fields"].as_array().map(Vec::as_slice).unwrap_or_default();
                let record = Type::record(fields.iter().map(|field| {
                    let name = field["name"].as_str().unwrap_or_default();
                    (name.to_owned(), self.read(&field["type"], namespace))
                }));
                if schema["connect.internal.type"] == "MapEntry" || schema["name"] == "MapEntry" {
                    Type(Kind::MapEntry(Box::new(
                        ["key", "value"].map(|part| record.member(part).clone()),
                    )))
                } else {
                    record
                }
            }
            Some("enum") => Type(Kind::Text),
            Some("array") => Type::array(self.read(&schema["items"], namespace)),
            Some("map") => Type::map(self.read(&schema["values"], namespace)),
            _ if schema["type"].is_null() => Type::default(),
            _ => self.read(&schema["type"], namespace),
        };
        let connect_name = schema["connect.name"].as_str().or(name.as_deref());
        let read = Type::logical(connect_name, |name| schema["connect.parameters"][name].as_str())
            .or_else(|| standard(schema).map(Type))
            .unwrap_or(base);
        if let Some(name) = name {
            self.0.insert(name, read.clone());
        }
        read
    }
}

fn standard(schema: &Value) -> Option<Kind> {
    Some(match schema["logicalType"].as_str()? {
        "decimal" => {
            Kind::Decimal { scale: schema["scale"].as_i64().unwrap_or(0).try_into().ok()? }
        }
        "date" => Kind::Date,
        "time-millis" => Kind::Time(Milli),
        "time-micros" => Kind::Time(Micro),
        "timestamp-millis" => Kind::Instant(Milli),
        "timestamp-micros" => Kind::Instant(Micro),
        "timestamp-nanos" => Kind::Instant(Nano),
        "local-timestamp-millis" => Kind::Timestamp(Milli),
        "local-timestamp-micros" => Kind::Timestamp(Micro),
        "local-timestamp-nanos" => Kind::Timestamp(Nano),
        _ => return None,
    })
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() {
        name.to_owned()
    } else {
        format!("{namespace}.{name}")
    }
}
