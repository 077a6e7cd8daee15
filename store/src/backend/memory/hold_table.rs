//! The model of a [`HoldTable`] and of `swap.lua`. Each field of a hash is a key of its own here.

use std::collections::BTreeMap;
use std::ops::Bound;

use super::keys::{Keys, Row};
use crate::Version;
use crate::metadata::{FieldSwap, HoldTable, TableCounts, document};

fn field_key(table: &HoldTable, field: &str) -> String {
    format!("{} {field}", table.bucket_key(HoldTable::bucket_of(field)))
}

fn text_of(row: &Row) -> String {
    String::from_utf8_lossy(&row.text).into_owned()
}

fn add<K: Ord>(totals: &mut BTreeMap<K, u64>, name: K, step: i64) {
    let total = totals.remove(&name).unwrap_or(0).saturating_add_signed(step);
    if total > 0 {
        totals.insert(name, total);
    }
}

impl Keys {
    pub(crate) fn field(&self, table: &HoldTable, field: &str) -> Option<String> {
        self.get(&field_key(table, field)).map(text_of)
    }

    pub(crate) fn bucket(&self, table: &HoldTable, bucket: u8) -> Vec<(String, String)> {
        let prefix = format!("{} ", table.bucket_key(bucket));
        let rows = self.live_from(Bound::Included(&prefix));
        rows.map_while(|(key, row)| Some((key.strip_prefix(&prefix)?.to_owned(), text_of(row))))
            .collect()
    }

    pub(super) fn swap_fields(&mut self, table: &HoldTable, swaps: &[FieldSwap]) -> Vec<bool> {
        let mut counts: TableCounts = document::parse(&self.entry(&table.counts_key()));
        let mut are_made = Vec::new();
        for FieldSwap { field, old, new } in swaps {
            let is_unchanged = self.field(table, field) == *old;
            are_made.push(is_unchanged);
            if !is_unchanged {
                continue;
            }
            self.set(&field_key(table, field), new.clone().map(Row::lasting));
            for (value, step) in [(old, -1), (new, 1)] {
                if let Some(class) = value.as_ref().and_then(|value| value.chars().next()) {
                    add(&mut counts.classes, class, step);
                    add(&mut counts.buckets, HoldTable::bucket_of(field), step);
                }
            }
        }
        let value = serde_json::json!(counts);
        let entry = format!(r#"{{"version":"{}","value":{value}}}"#, Version::from(0));
        self.set(&table.counts_key(), (!counts.buckets.is_empty()).then(|| Row::lasting(entry)));
        are_made
    }
}
