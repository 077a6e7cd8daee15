//! Signs in the records of Debezium settings that damage data.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ifnewer_connectors::{DebeziumSettings, Reader, Registry, Side, Type, UNAVAILABLE};
use ifnewer_store::Position;
use serde_json::Value;

use super::Findings;
use crate::Config;
use crate::pipeline::{Batch, Incoming as _, Owned, Partition};
use crate::projection::Projection;

/// What is wrong, and its fix.
type Sign = (&'static str, &'static str);

const DEFAULTS: Sign = (
    "a NULL arrives as its column's default, if the column has one",
    "set replace.null.with.default=false on JsonConverter and on the flattening transformation, or \
     ignore.default.for.nullables=true on Confluent's Avro converter; then take a new snapshot",
);
const UNSIGNED: Sign = (
    "a BIGINT is negative, which is wrong if the column is UNSIGNED",
    "if it is, name it in `types` as Unsigned, or set bigint.unsigned.handling.mode=precise",
);
const MONTHS: Sign = ("an interval's months arrive as hours", "set interval.handling.mode=string");
const MICROSECONDS: Sign =
    ("times arrive without their microseconds", "remove time.precision.mode=connect");
const NO_SCHEMA: Sign = (
    "the records have no schema, so decimals are stored as base64, and dates and times as numbers",
    "if there are such columns, name them in `types`, or set value.converter.schemas.enable=true",
);
const PLACEHOLDERS: Sign = (
    "updates leave out large values, and are bad if the key changes or earlier records are gone",
    "ALTER TABLE … REPLICA IDENTITY FULL",
);
const NO_DELETES: Sign = (
    "the rows are flattened and show no delete; before Debezium 3.2 deletes are dropped by default",
    "set delete.tombstone.handling.mode=rewrite on the transformation",
);
const NO_POSITION: Sign = (
    "the flattened rows have no position, so keys step back while Debezium repeats changes",
    "put op, source.ts_ms and the position, in PostgreSQL source.sequence, in add.fields",
);

pub(super) struct Damage {
    settings: DebeziumSettings,
    reader: Reader,
    /// The topics or columns that show each sign.
    signs: BTreeMap<Sign, BTreeSet<String>>,
    has_looked: bool,
}

impl Damage {
    /// None for another connector.
    pub(super) fn new(
        config: &Config,
        projection: &Projection,
        schemas: &Registry,
    ) -> Option<Self> {
        let sections = config.root.children("projections").ok()?;
        let (_, section) = sections.iter().find(|(name, _)| *name == projection.name)?;
        let settings = section.split(&["types", "values", "placeholder", "version"]).0.read(&[]);
        (projection.settings.connector == "debezium").then_some(Self {
            settings: settings.ok()?,
            reader: Reader::new(Side::Value, schemas.clone()),
            signs: BTreeMap::new(),
            has_looked: false,
        })
    }

    pub(super) fn look_at(
        &mut self,
        topic: &str,
        records: &[(Arc<Partition>, Owned)],
        batch: &Batch<'_>,
    ) {
        let Self { settings, reader, signs, has_looked } = self;
        let mut note = |sign, column: Option<&str>| {
            let place =
                column.map_or_else(|| topic.into(), |name| format!("{topic} column {name}"));
            signs.entry(sign).or_default().insert(place);
        };
        let (mut has_flat_changes, mut is_flattened, mut shows_deletes) = (false, false, false);
        for (partition, owned) in records {
            let record = owned.record(partition);
            let Ok(document) = reader.read(&record) else { continue };
            let Some(document) = document else {
                shows_deletes = true;
                continue;
            };
            let Ok(value @ Value::Object(_)) = serde_json::from_str(document.text) else {
                continue;
            };
            let whole: Value =
                serde_json::from_slice(record.value.unwrap_or_default()).unwrap_or_default();
            let seen = Seen::new(&value, document.schema, &whole);
            if seen.row.is_object() {
                seen.signs(settings, &mut note);
            }
            *has_looked = true;
            is_flattened |= seen.is_flattened;
            has_flat_changes |= seen.is_flattened && value["__op"] != "r";
            shows_deletes |= value.get("__deleted").is_some();
        }
        if is_flattened && !shows_deletes {
            note(NO_DELETES, None);
        }
        let has_position =
            batch.steps.iter().any(|step| step.item.origin.position() != Position::None);
        if has_flat_changes && !has_position && settings.version.is_none() {
            note(NO_POSITION, None);
        }
    }

    pub(super) fn report(self, findings: Findings<'_>) {
        if self.has_looked && self.signs.is_empty() {
            findings.ok("the records show no setting that damages data");
        }
        for ((what, fix), places) in self.signs {
            findings.warn(format_args!("{what}: {}", Vec::from_iter(places).join(", ")), fix);
        }
    }
}

/// One record.
struct Seen<'a> {
    value: &'a Value,
    is_flattened: bool,
    row: &'a Value,
    row_type: &'a Type,
    /// The columns of an inline schema.
    columns: Option<&'a Vec<Value>>,
    is_json: bool,
}

impl<'a> Seen<'a> {
    fn new(value: &'a Value, schema: &'a Type, whole: &'a Value) -> Self {
        let is_flattened = value.get("source").is_none_or(|source| source.get("ts_ms").is_none());
        let fields = whole["schema"]["fields"].as_array();
        let (row, row_type, columns) = if is_flattened {
            (value, schema, fields)
        } else {
            let after = fields.into_iter().flatten().find(|field| field["field"] == "after");
            let columns = after.and_then(|after| after["fields"].as_array());
            (&value["after"], schema.member("after"), columns)
        };
        Self { value, is_flattened, row, row_type, columns, is_json: !whole.is_null() }
    }

    fn signs(&self, settings: &DebeziumSettings, note: &mut impl FnMut(Sign, Option<&str>)) {
        let source = &self.value["source"];
        // Debezium leaves this field null in a streamed change, and "false" is its default.
        let replaces_nulls = source["snapshot"] == "false" && self.value["op"] != "r";
        let is_mysql = source["connector"] == "mysql" || source["connector"] == "mariadb";
        if self.columns.is_none() && replaces_nulls {
            note(DEFAULTS, None);
        }
        let converts = settings.values == Default::default() && settings.types.is_empty();
        if self.columns.is_none() && self.is_json && converts {
            note(NO_SCHEMA, None);
        }
        for column in self.columns.into_iter().flatten() {
            let name = column["field"].as_str().unwrap_or_default();
            let (cell, logical) = (&self.row[name], column["name"].as_str());
            let default = column.get("default").filter(|_| column["optional"] == true);
            if default.is_some_and(|default| replaces_nulls || self.is_flattened && default == cell)
            {
                note(DEFAULTS, Some(name));
            }
            let is_bare = logical.is_none() && settings.types.get(name).is_none();
            if is_mysql && is_bare && column["type"] == "int64" && cell.as_i64().unwrap_or(0) < 0 {
                note(UNSIGNED, Some(name));
            }
            if logical.is_some_and(|name| name.starts_with("org.apache.kafka.connect.data.Time")) {
                note(MICROSECONDS, Some(name));
            }
        }
        let placeholder = settings.placeholder.as_deref().unwrap_or(UNAVAILABLE.trim_matches('"'));
        let interval = Type::try_from("MicroDuration".to_owned()).ok();
        for (name, cell) in self.row.as_object().into_iter().flatten() {
            if cell == placeholder {
                note(PLACEHOLDERS, Some(name));
            }
            if Some(self.row_type.member(name)) == interval.as_ref() {
                note(MONTHS, Some(name));
            }
        }
    }
}
