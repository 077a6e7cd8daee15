//! A hash with a field for each column that is not null. The sibling holds the version.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use redis::Value;
use serde_json::value::RawValue;

use super::arguments::GuardArguments;
use super::plain::PlainCommands;
use super::{Format, LIVE, Scripts, Sibling, Stored};
use crate::metadata::sibling;
use crate::{Conflict, Entry, Write};

pub(super) struct HashFormat;

impl Format for HashFormat {
    fn name(&self) -> &'static str {
        "hash"
    }

    fn scripts(&self) -> &'static Scripts {
        static SCRIPTS: LazyLock<Scripts> =
            LazyLock::new(|| Scripts::new(include_str!("hash.lua")));
        &SCRIPTS
    }

    fn sibling(&self) -> Sibling {
        Sibling::Version
    }

    fn rows_per_write(&self) -> usize {
        32
    }

    fn push_rows(&self, writes: &[&Write<'_>], arguments: &mut GuardArguments) {
        let hashes: Vec<_> = writes.iter().map(|write| write.value.map(Fields::of)).collect();
        for (&write, hash) in writes.iter().zip(&hashes) {
            let value = hash.as_ref().map(|hash| hash.shape.as_str());
            let members = hash.as_ref().map(|hash| hash.sibling_members(write));
            arguments.entry(&Write { value, ..*write }, &members.unwrap_or_default());
        }
        for (write, hash) in writes.iter().zip(&hashes) {
            arguments.options(write, write.fence_ms());
            let Some(Fields { fields, .. }) = hash else {
                arguments.partner(None, 0);
                continue;
            };
            arguments.partner(write.ttl_ms(), 2 * fields.len());
            for (name, field) in fields {
                arguments.content(name.as_bytes());
                arguments.content(field.as_bytes());
            }
        }
    }

    fn push_plain(&self, write: &Write<'_>, commands: &mut PlainCommands) {
        let Some(hash) = write.value.map(Fields::of) else {
            commands.entry(&sibling(write.key), write, "", write.fence_ms());
            return commands.remove(write.key);
        };
        let version = Write { value: Some(&hash.shape), ..*write };
        commands.entry(
            &sibling(write.key),
            &version,
            &hash.sibling_members(write),
            write.fence_ms(),
        );
        let fields = hash.fields.iter().map(|(name, field)| (&**name, &**field));
        commands.hash(write.key, fields, write.ttl_ms());
    }

    fn entry(&self, stored: Stored<'_>) -> Result<Option<Entry>, Conflict> {
        stored.split_entry(matches!(stored.own, Value::Array(_)), |shape| value(stored.own, shape))
    }

    fn foreign_value(&self, own: &Value) -> Option<String> {
        value(own, "{}")
    }

    fn has_rows_without_keys(&self) -> bool {
        true
    }

    fn extra_commands(&self) -> &'static [&'static str] {
        &["hlen KEY", "hkeys KEY", "hdel KEY field", "persist KEY"]
    }
}

/// The value that the fields in `own` and their `shape` stand for, if `own` is a hash.
pub(super) fn value(own: &Value, shape: &str) -> Option<String> {
    let Value::Array(_) = own else { return None };
    Fields::join(redis::from_redis_value_ref(own).ok()?, shape)
}

/// The field that holds a value which is not an object.
const ONLY_FIELD: &str = "value";

/// A value as the fields of a hash.
struct Fields<'a> {
    pub fields: Vec<(Cow<'a, str>, Cow<'a, str>)>,
    /// What the fields do not say: `null` for each null column, and `1` for each that is not text.
    pub shape: String,
    /// Whether the shape alone proves that there is a field.
    shape_names_a_field: bool,
}

impl<'a> Fields<'a> {
    fn of(value: &'a str) -> Self {
        let Ok(columns) = serde_json::from_str::<BTreeMap<String, &RawValue>>(value) else {
            return Self {
                fields: vec![(ONLY_FIELD.into(), value.into())],
                shape: LIVE.into(),
                shape_names_a_field: true,
            };
        };
        let text = |json: &'a str| {
            let plain =
                json.strip_prefix('"')?.strip_suffix('"').filter(|text| !text.contains('\\'));
            plain.map(Cow::Borrowed).or_else(|| serde_json::from_str(json).ok().map(Cow::Owned))
        };
        let (mut fields, mut shape) = (Vec::with_capacity(columns.len()), BTreeMap::new());
        for (name, json) in &columns {
            let field = text(json.get()).or_else(|| {
                let field = Some(json.get()).filter(|json| *json != "null");
                shape.insert(name, field.map(|_| 1));
                field.map(Cow::Borrowed)
            });
            fields.extend(field.map(|field| (Cow::Owned(name.clone()), field)));
        }
        let shape_names_a_field = shape.values().any(Option::is_some);
        Self {
            fields,
            shape: serde_json::to_string(&shape).unwrap_or_default(),
            shape_names_a_field,
        }
    }

    /// More members for the sibling's entry. With them a reader can tell a row that has no fields
    /// from one whose hash has expired or was removed.
    fn sibling_members(&self, write: &Write<'_>) -> String {
        if self.shape_names_a_field {
            return String::new();
        }
        match (self.fields.len(), write.fence_ms().zip(write.ttl_ms())) {
            (0, Some((sibling_ms, row_ms))) => format!(r#","fence":{}"#, sibling_ms - row_ms),
            (0, None) => String::new(),
            (count, _) => format!(r#","fields":{count}"#),
        }
    }

    /// The value again, with its columns in the order of their names.
    fn join(mut fields: BTreeMap<String, String>, shape: &str) -> Option<String> {
        let Ok(shape) = serde_json::from_str::<BTreeMap<String, Option<u8>>>(shape) else {
            return fields.remove(ONLY_FIELD);
        };
        let mut columns = BTreeMap::new();
        for (name, field) in &fields {
            let json = shape.get(name).and_then(|_| RawValue::from_string(field.clone()).ok());
            columns.insert(name, json.or_else(|| serde_json::value::to_raw_value(field).ok()));
        }
        for (name, _) in shape.iter().filter(|(_, kind)| kind.is_none()) {
            columns.entry(name).or_insert(None);
        }
        serde_json::to_string(&columns).ok()
    }
}
