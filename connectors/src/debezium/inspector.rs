//! Finds signs in sample records that a setting of Debezium or its converter damages data.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

use super::DebeziumSettings;
use crate::{
    Database, Finding, Inspector, Reader, Registry, SampledRecord, Side, Type, UNAVAILABLE, Values,
};

/// What is wrong, and its fix.
type Warning = (&'static str, &'static str);

const DEFAULTS: Warning = (
    "a NULL arrives as its column's default, if the column has one",
    "set replace.null.with.default=false on JsonConverter and on the flattening transformation, or \
     ignore.default.for.nullables=true on Confluent's Avro converter; then take a new snapshot",
);
const UNSIGNED: Warning = (
    "a BIGINT is negative, which is wrong if the column is UNSIGNED",
    "if it is, name it in `types` as Unsigned, or set bigint.unsigned.handling.mode=precise",
);
const MONTHS: Warning =
    ("an interval's months arrive as hours", "set interval.handling.mode=string");
const MICROSECONDS: Warning =
    ("times arrive without their microseconds", "remove time.precision.mode=connect");
const NO_SCHEMA: Warning = (
    "the records have no schema, so decimals are stored as base64, and dates and times as numbers",
    "if there are such columns, name them in `types`, or set value.converter.schemas.enable=true",
);
/// The fix for this problem depends on the database.
const PLACEHOLDERS: &str =
    "updates leave out large values, and are bad if the key changes or earlier records are gone";
const NO_DELETES: Warning = (
    "the rows are flattened and show no delete; before Debezium 3.2 deletes are dropped by default",
    "set delete.tombstone.handling.mode=rewrite on the transformation",
);
const NO_POSITION: Warning = (
    "the flattened rows have no position, so keys step back while Debezium repeats changes",
    "put op, source.ts_ms and the position in add.fields: in PostgreSQL source.sequence, and in \
     MySQL source.file, source.pos, source.server_id and source.gtid",
);

pub(super) struct DebeziumInspector {
    settings: Arc<DebeziumSettings>,
    values: Reader,
}

impl DebeziumInspector {
    pub(super) fn new(settings: Arc<DebeziumSettings>, registry: Registry) -> Self {
        Self { settings, values: Reader::new(Side::Value, registry) }
    }
}

impl Inspector for DebeziumInspector {
    fn inspect(&mut self, sample: &[SampledRecord<'_>]) -> Option<Vec<Finding>> {
        let mut findings = Findings::default();
        let mut has_event = false;
        let mut has_flattened_rows = false;
        let mut has_flattened_changes = false;
        let mut shows_deletes = false;
        for sampled in sample {
            let Ok(document) = self.values.read(&sampled.record) else { continue };
            let Some(document) = document else {
                shows_deletes = true;
                continue;
            };
            let Ok(value @ Value::Object(_)) = serde_json::from_str(document.text) else {
                continue;
            };
            let value = without_wrapper(value);
            let bytes = sampled.record.value.unwrap_or_default();
            let with_schema: Value = serde_json::from_slice(bytes).unwrap_or_default();
            let event = SampledEvent::new(&value, document.schema, &with_schema);
            event.check_columns(&self.settings, &mut findings);
            // The placeholder's text can also be an ordinary value, which gives no merge.
            if sampled.is_merge {
                event.check_placeholders(&self.settings, &mut findings);
            }
            has_event = true;
            has_flattened_rows |= event.is_flattened;
            has_flattened_changes |= event.is_flattened && value["__op"] != "r";
            shows_deletes |= value.get("__deleted").is_some();
        }
        if has_flattened_rows && !shows_deletes {
            findings.add(NO_DELETES, None);
        }
        let has_position = sample.iter().any(|sampled| sampled.has_position);
        if has_flattened_changes && !has_position && self.settings.version.is_none() {
            findings.add(NO_POSITION, None);
        }
        has_event.then(|| Vec::from_iter(findings.0))
    }
}

#[derive(Default)]
struct Findings(BTreeSet<Finding>);

impl Findings {
    fn add(&mut self, (problem, fix): Warning, column: Option<&str>) {
        self.0.insert(Finding::new(problem, fix, column));
    }
}

/// Unwraps a `{"payload":…}` that has no schema.
fn without_wrapper(mut value: Value) -> Value {
    let is_wrapper = value.as_object().is_some_and(|members| members.len() == 1);
    if is_wrapper && value["payload"].is_object() { value["payload"].take() } else { value }
}

/// The value of one record, which is an envelope or a flattened row.
struct SampledEvent<'a> {
    value: &'a Value,
    is_flattened: bool,
    row: &'a Value,
    row_type: &'a Type,
    /// The columns of the inline schema, if there is one.
    columns: Option<&'a Vec<Value>>,
    is_json: bool,
}

impl<'a> SampledEvent<'a> {
    /// `with_schema` is the record's value with its inline schema, or null if it is not JSON.
    fn new(value: &'a Value, schema: &'a Type, with_schema: &'a Value) -> Self {
        let is_flattened = value["source"].get("ts_ms").is_none();
        let is_json = !with_schema.is_null();
        let fields = with_schema["schema"]["fields"].as_array();
        if is_flattened {
            return Self {
                value,
                is_flattened,
                row: value,
                row_type: schema,
                columns: fields,
                is_json,
            };
        }
        let after = fields.into_iter().flatten().find(|field| field["field"] == "after");
        let columns = after.and_then(|after| after["fields"].as_array());
        let row_type = schema.member("after");
        Self { value, is_flattened, row: &value["after"], row_type, columns, is_json }
    }

    fn database(&self) -> Database {
        Database::named(self.value["source"]["connector"].as_str())
    }

    /// Whether the converter replaces nulls with defaults. Debezium leaves `source.snapshot` null
    /// in a streamed change, and "false" is that field's default.
    fn replaces_nulls(&self) -> bool {
        self.value["source"]["snapshot"] == "false" && self.value["op"] != "r"
    }

    fn check_columns(&self, settings: &DebeziumSettings, findings: &mut Findings) {
        let Some(row) = self.row.as_object() else { return };
        if let Some(columns) = self.columns {
            for column in columns {
                self.check_inline_column(column, settings, findings);
            }
        } else {
            if self.replaces_nulls() {
                findings.add(DEFAULTS, None);
            }
            let needs_schema = settings.values == Values::Readable && settings.types.is_empty();
            if self.is_json && needs_schema {
                findings.add(NO_SCHEMA, None);
            }
        }
        for name in row.keys() {
            if self.row_type.member(name).is_micro_duration() {
                findings.add(MONTHS, Some(name));
            }
        }
    }

    /// `column` is the column's entry in the inline schema.
    fn check_inline_column(
        &self,
        column: &Value,
        settings: &DebeziumSettings,
        findings: &mut Findings,
    ) {
        let name = column["field"].as_str().unwrap_or_default();
        let value = &self.row[name];
        let logical_type = column["name"].as_str();
        if column["optional"] == true
            && let Some(default) = column.get("default")
        {
            let may_be_replaced = self.is_flattened && default == value;
            if self.replaces_nulls() || may_be_replaced {
                findings.add(DEFAULTS, Some(name));
            }
        }
        let has_type = logical_type.is_some() || settings.types.get(name).is_some();
        let is_negative_bigint = column["type"] == "int64" && value.as_i64().unwrap_or(0) < 0;
        if self.database() == Database::MySql && is_negative_bigint && !has_type {
            findings.add(UNSIGNED, Some(name));
        }
        if logical_type.is_some_and(|name| name.starts_with("org.apache.kafka.connect.data.Time")) {
            findings.add(MICROSECONDS, Some(name));
        }
    }

    fn check_placeholders(&self, settings: &DebeziumSettings, findings: &mut Findings) {
        let Some(row) = self.row.as_object() else { return };
        let placeholder = settings.placeholder.as_deref().unwrap_or(UNAVAILABLE.trim_matches('"'));
        for (name, value) in row {
            if value == placeholder {
                findings.add((PLACEHOLDERS, self.database().large_value_remedy()), Some(name));
            }
        }
    }
}
