//! The settings that decide what the rows of one keyspace hold, in a canonical form.

use std::collections::{BTreeMap, BTreeSet};

use ifnewer_connectors::{MappingSettings, SettingRoles};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::config::projection::ProjectionSettings;
use crate::config::source::is_path;

/// The settings that shape the rows of a keyspace. Two configurations that store the same rows have
/// equal shapes, wherever their files are and whether a setting comes from the file or from the
/// environment.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Shape {
    /// The digest of the JSON array of the connector's name, its settings, `filter` and
    /// `expires_at`.
    decoding: u64,
    keep: Option<BTreeSet<String>>,
    drop: BTreeSet<String>,
    mask: BTreeSet<String>,
    rename: BTreeMap<String, String>,
    ttl_ms: Option<u128>,
}

/// The XXH3 hash of `value` as compact JSON, with the members of each object sorted by name.
pub(crate) fn digest(value: &Value) -> u64 {
    let mut value = value.clone();
    value.sort_all_objects();
    xxhash_rust::xxh3::xxh3_64(value.to_string().as_bytes())
}

/// A connector's settings as an environment variable would give them: each as text, and a list with
/// commas. Of a file's path only a `#fragment` is kept, and settings that are off are left out.
fn canonical(name: &str, value: &Value, roles: &SettingRoles) -> Value {
    match value {
        Value::Object(members) => {
            let is_off = |value: &Value| [json!(""), json!("false"), json!({})].contains(value);
            let is_by_column = roles.keyed_by_column.contains(&name);
            let members = members.iter().map(|(name, value)| {
                (name.clone(), canonical(if is_by_column { "" } else { name }, value, roles))
            });
            Value::Object(members.filter(|(_, value)| !is_off(value)).collect())
        }
        Value::Array(items) => {
            let texts = items.iter().map(|item| match canonical(name, item, roles) {
                Value::String(text) => text,
                other => other.to_string(),
            });
            texts.collect::<Vec<_>>().join(",").into()
        }
        Value::String(path) if is_path(name, path) => {
            format!("file#{}", path.rsplit_once('#').map_or("", |(_, fragment)| fragment)).into()
        }
        Value::String(text) => text.split(',').map(str::trim).collect::<Vec<_>>().join(",").into(),
        other => other.to_string().into(),
    }
}

impl Shape {
    /// `decoding` holds the connector's own settings.
    pub(crate) fn new(
        settings: &ProjectionSettings,
        decoding: &Value,
        roles: &SettingRoles,
        mapping: &MappingSettings,
    ) -> Self {
        let MappingSettings { keep, drop, rename, mask, filter, expires_at, .. } = mapping;
        let set = |columns: &[String]| columns.iter().cloned().collect();
        let decoding =
            json!([settings.connector, canonical("", decoding, roles), filter, expires_at]);
        Self {
            decoding: digest(&decoding),
            keep: keep.as_deref().map(set),
            drop: set(drop),
            mask: set(mask),
            rename: rename.clone(),
            ttl_ms: settings.ttl.map(|ttl| ttl.0.as_millis()),
        }
    }

    pub(crate) fn digest(&self) -> u64 {
        digest(&json!(self))
    }

    /// Whether it masks or leaves out any column.
    pub(crate) fn hides_columns(&self) -> bool {
        self.keep.is_some() || !self.drop.is_empty() || !self.mask.is_empty()
    }

    pub(crate) fn without_keep(&self) -> Self {
        Self { keep: None, ..self.clone() }
    }

    fn stores(&self, column: &str) -> bool {
        !self.drop.contains(column) && self.keep.as_ref().is_none_or(|keep| keep.contains(column))
    }

    /// The shape that its rows have once the masks and drops of `other` are applied to them too.
    pub(crate) fn hiding_also(&self, other: &Self) -> Self {
        let is_stored = |column: &String| self.stores(column) && other.stores(column);
        let keep = self.keep.as_ref().or(other.keep.as_ref());
        let keep = keep.map(|columns| columns.iter().filter(|it| is_stored(it)).cloned().collect());
        let renamed = self.rename.iter().filter(|(column, _)| is_stored(column));
        Self {
            drop: if keep.is_some() { BTreeSet::new() } else { &self.drop | &other.drop },
            keep,
            mask: self.mask.union(&other.mask).filter(|it| is_stored(it)).cloned().collect(),
            rename: renamed.map(|(column, name)| (column.clone(), name.clone())).collect(),
            ..self.clone()
        }
    }

    /// Whether it shows a column that `other` masks or leaves out.
    pub(crate) fn reveals_more_than(&self, other: &Self) -> bool {
        self.hiding_also(other) != *self
    }

    /// Whether both shapes make the same rows. A change of `ttl` applies to rows as they next
    /// change, so it makes no difference here.
    pub(crate) fn makes_same_rows_as(&self, other: &Self) -> bool {
        Self { ttl_ms: other.ttl_ms, ..self.clone() } == *other
    }

    /// The name under which it stores `column`, unless another column takes that name.
    fn stored_name<'a>(&'a self, column: &'a String) -> Option<&'a String> {
        let is_taken = self.rename.values().any(|name| name == column);
        self.rename.get(column).or((!is_taken).then_some(column))
    }

    /// A mapping that applies this shape's masks and drops to rows that are stored already.
    ///
    /// Such a row has the names that one of `writers` gave to its columns. Where they disagree, a
    /// column is hidden under each of its names.
    pub(crate) fn for_stored_rows(&self, writers: &[&Self]) -> MappingSettings {
        let stored_names = |columns: &BTreeSet<String>| -> BTreeSet<String> {
            let names = writers.iter().flat_map(|writer| {
                columns.iter().filter_map(|column| writer.stored_name(column).cloned())
            });
            names.collect()
        };
        let mut drop = stored_names(&self.drop);
        let renamed = writers.iter().flat_map(|writer| &writer.rename);
        drop.extend(renamed.filter(|(column, _)| !self.stores(column)).map(|it| it.1.clone()));
        let keep = self.keep.as_ref().map(|keep| &stored_names(keep) - &drop);
        let mut mask = &stored_names(&self.mask) - &drop;
        if let Some(keep) = &keep {
            mask.retain(|column| keep.contains(column));
            drop.clear();
        }
        let list =
            |columns: &BTreeSet<String>| ifnewer_connectors::List(Vec::from_iter(columns.clone()));
        let named = &(&mask | &drop) | keep.as_ref().unwrap_or(&BTreeSet::new());
        MappingSettings {
            keep: keep.as_ref().map(list),
            drop: list(&drop),
            mask: list(&mask),
            optional_columns: list(&named),
            ..MappingSettings::default()
        }
    }
}
