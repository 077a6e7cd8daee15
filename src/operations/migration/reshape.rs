//! Gives a stored value the shape of another key version.

use std::collections::BTreeMap;

use anyhow::Result;
use ifnewer_connectors::{Action, Database, DecodeError, List, Mapping, MappingSettings};

/// Two mappings. The first undoes the old mapping's renames, and the second is the new mapping.
pub(crate) struct Reshape([Option<Mapping>; 2]);

/// A row, and its expiry time if it has one of its own.
type Row = (String, Option<i64>);

impl Reshape {
    /// Returns `None` if `old` has left out or hidden something that `new` needs.
    pub(crate) fn new(old: &MappingSettings, new: &MappingSettings) -> Option<Self> {
        let is_stored = |by: &MappingSettings, column: &String| {
            !by.drop.contains(column) && by.keep.as_ref().is_none_or(|keep| keep.contains(column))
        };
        let has_columns = match (&old.keep, &new.keep) {
            (_, Some(keep)) => keep.iter().all(|column| is_stored(old, column)),
            (None, None) => old.drop.iter().all(|column| !is_stored(new, column)),
            (Some(_), None) => false,
        };
        let is_hidden = |column: &String| new.mask.contains(column) || !is_stored(new, column);
        let has_rows = old.filter == new.filter || old.filter.is_none() && old.mask.is_empty();
        if !(has_columns && old.mask.iter().all(is_hidden) && has_rows) {
            return None;
        }
        let rename: BTreeMap<_, _> =
            old.rename.iter().map(|(a, b)| (b.clone(), a.clone())).collect();
        let optional_columns = List(rename.keys().cloned().collect());
        let backwards = MappingSettings { rename, optional_columns, ..MappingSettings::default() };
        let forwards = MappingSettings {
            filter: new.filter.clone().filter(|_| old.filter.is_none()),
            drop: List(new.drop.iter().filter(|column| is_stored(old, column)).cloned().collect()),
            // A stored row can be older than a column.
            optional_columns: List([&new.optional_columns[..], &new.mask, &new.drop].concat()),
            ..new.clone()
        };
        Some(Self([Mapping::new(&backwards).ok()?, Mapping::new(&forwards).ok()?]))
    }

    /// Leaves values as they are.
    pub(crate) fn none() -> Self {
        Self([None, None])
    }

    /// Returns the reshaped row, or `None` if the new filter leaves it out.
    pub(crate) fn apply(&mut self, value: String) -> Result<Option<Row>, DecodeError> {
        let mut row = (value, None);
        for mapping in self.0.iter_mut().flatten() {
            let mapped = mapping.apply(Action::Put(&row.0), None, Database::Unknown)?;
            let Action::Put(value) = mapped.action else { return Ok(None) };
            row = (value.to_owned(), mapped.expires_at_ms);
        }
        Ok(Some(row))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn reshaped(old: Value, new: Value, value: Value) -> Option<Value> {
        let [old, new] = [old, new].map(|settings| serde_json::from_value(settings).unwrap());
        let row = Reshape::new(&old, &new)?.apply(value.to_string()).unwrap();
        Some(row.map_or(Value::Null, |(value, _)| serde_json::from_str(&value).unwrap()))
    }

    #[test]
    fn a_value_is_reshaped_only_if_it_holds_all_that_the_new_shape_needs() {
        let old = json!({ "rename": { "a": "x" }, "mask": ["b"], "drop": ["c"] });
        let new = json!({ "rename": { "a": "y" }, "drop": ["b", "c"] });
        assert_eq!(
            reshaped(old.clone(), new, json!({ "x": 1, "b": "***" })),
            Some(json!({ "y": 1 }))
        );
        for new in [json!({ "drop": ["b"] }), json!({ "drop": ["c"] }), json!({ "keep": ["c"] })] {
            assert_eq!(reshaped(old.clone(), new.clone(), json!({})), None, "{new}");
        }
        assert_eq!(reshaped(json!({ "keep": ["a"] }), json!({}), json!({})), None);
        assert_eq!(reshaped(json!({ "filter": "a > 1" }), json!({}), json!({})), None);
        assert_eq!(
            reshaped(json!({}), json!({ "filter": "a > 1" }), json!({ "a": 1 })),
            Some(Value::Null)
        );
    }
}
