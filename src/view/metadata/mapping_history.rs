//! The mappings that have written the rows of one keyspace.

use std::collections::BTreeMap;

use anyhow::Result;
use ifnewer_connectors::Advice;
use ifnewer_store::metadata::Kind;
use ifnewer_store::{Keyspace, Log};
use serde::{Deserialize, Serialize};

use super::Metadata;
use super::floor::Floor;
use super::loss::remedy;
use crate::projection::shape::Shape;

/// How many digests of earlier mappings are kept, to recognise an outdated configuration.
const MAX_FORMER: usize = 32;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct MappingHistory {
    /// The mapping of the writer that started last.
    pub(crate) current: Shape,
    /// Whether that writer reads from Kafka, and not from a file.
    pub(crate) is_from_kafka: bool,
    /// The digests of the mappings before it.
    former: Vec<u64>,
    /// The shape that all rows had at the last repair, with every mask and drop since then.
    base: Shape,
    /// The mappings under whose names columns may be stored.
    writers: Vec<Shape>,
    /// For each log, the first offset that was written with another mapping than `base`.
    changed_from: BTreeMap<String, u64>,
    /// When the mapping last changed to one that differs from `base`.
    changed_ms: i64,
    /// A repair has found that the topic no longer has all the rows that it would have to rewrite.
    needs_snapshot: bool,
    /// How often stored rows were found to need the masks. `masks_applied` is the number of the
    /// last such request that was completed.
    pub(crate) masks_requested: u64,
    masks_applied: u64,
}

impl MappingHistory {
    pub(crate) fn key(keyspace: &Keyspace) -> String {
        Kind::Mapping.key(keyspace)
    }

    pub(crate) async fn read_all(
        metadata: &Metadata,
        keyspaces: &[&Keyspace],
    ) -> Result<Vec<Option<Self>>> {
        let keys: Vec<_> = keyspaces.iter().map(|keyspace| Self::key(keyspace)).collect();
        metadata.read_json(&keys).await
    }

    /// Creates the history of a keyspace whose rows, if it has any, were written with `shape`.
    pub(crate) fn new(shape: &Shape) -> Self {
        let writers = vec![shape.clone()];
        Self { current: shape.clone(), base: shape.clone(), writers, ..Self::default() }
    }

    /// Records that a writer with `shape` begins to write these logs at these offsets.
    pub(crate) fn register(&mut self, shape: &Shape, starts: &[(Log, u64)], now_ms: i64) {
        let was_uniform = self.is_uniform();
        if *shape != self.current {
            let former = std::mem::replace(&mut self.current, shape.clone()).digest();
            self.former.retain(|digest| ![former, shape.digest()].contains(digest));
            self.former.insert(0, former);
            self.former.truncate(MAX_FORMER);
            self.base = self.base.hiding_also(shape);
            self.request_masks();
            if !was_uniform || !shape.makes_same_rows_as(&self.base) {
                self.changed_ms = now_ms;
            }
        }
        if !self.writers.contains(shape) {
            self.writers.push(shape.clone());
        }
        if !shape.makes_same_rows_as(&self.base) {
            for (log, start) in starts {
                let first = self.changed_from.entry(log.to_string()).or_insert(*start);
                *first = (*first).min(*start);
            }
        }
    }

    /// Whether `shape` was in use once, and has been replaced.
    pub(crate) fn has_replaced(&self, shape: &Shape) -> bool {
        self.former.contains(&shape.digest())
    }

    /// Whether every row was written with the current mapping, apart from its masks and drops.
    pub(crate) fn is_uniform(&self) -> bool {
        self.changed_from.is_empty() && self.current.makes_same_rows_as(&self.base)
    }

    /// Whether every row has `shape`, once the masks and drops of `shape` are applied to the row.
    pub(crate) fn has_rows_of(&self, shape: &Shape) -> bool {
        self.changed_from.is_empty() && shape.makes_same_rows_as(&self.base.hiding_also(shape))
    }

    pub(crate) fn writers(&self) -> &[Shape] {
        &self.writers
    }

    pub(crate) fn request_masks(&mut self) {
        if self.current.hides_columns() {
            self.masks_requested += 1;
        }
    }

    /// Whether stored rows may hold a column that the current mapping hides.
    pub(crate) fn needs_masks(&self) -> bool {
        self.masks_applied < self.masks_requested && self.current.hides_columns()
    }

    /// Records that the masks have been applied to every stored row, for all requests up to
    /// `request`.
    pub(crate) fn finish_masks(&mut self, request: u64) {
        self.masks_applied = self.masks_applied.max(request);
        if self.is_uniform() && !self.needs_masks() {
            self.writers = vec![self.current.clone()];
        }
    }

    /// Records that a repair has rewritten every row that the logs have from these offsets on.
    ///
    /// `has_all_rows` says that the topic had the records for every row of the keyspace.
    pub(crate) fn finish_repair(
        &mut self,
        earliest: &[(Log, u64)],
        has_all_rows: bool,
        floor: &Floor,
    ) {
        if self.is_uniform() {
            return;
        }
        let was_read = |(log, first): (&String, &u64)| {
            earliest.iter().any(|(own, earliest)| own.to_string() == *log && earliest <= first)
        };
        let is_rolled_back =
            self.current.makes_same_rows_as(&self.base) && self.changed_from.iter().all(was_read);
        self.needs_snapshot =
            !(has_all_rows || is_rolled_back || floor.is_pruned_since(self.changed_ms));
        if !self.needs_snapshot {
            self.base = self.current.clone();
            self.changed_from.clear();
            self.finish_masks(0);
        }
    }

    /// Explains why the rows of `target` may be wrong or missing, and how to repair them.
    pub(crate) fn problem(&self, advice: &Advice, target: &str) -> Option<String> {
        if self.is_uniform() {
            return None;
        }
        let repair = format!("ifnewer verify {target} --repair");
        Some(if self.needs_snapshot {
            format!(
                "the mapping has changed, and the topic no longer has every row that it affects; \
                 {}; after that, run: {repair}",
                remedy(advice.resend_rows, target, self.changed_ms)
            )
        } else {
            format!(
                "the mapping has changed, so rows may be missing or have their old shape; to apply \
                 it to them, run: {repair}"
            )
        })
    }
}
