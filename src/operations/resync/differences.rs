//! Finds the rows that a resync has changed, by reading Redis before and after it.
//!
//! A row that also had an ordinary change meanwhile is left out, because that explains its
//! difference. The rows' digests are kept in temporary files, so memory does not grow with the table.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result};
use ifnewer_connectors::RowEvent;
use ifnewer_store::Keyspace;
use serde::{Deserialize, Serialize};

use super::Resync;
use super::tables::signals_of;
use crate::operations::audit::spill::ShareWriter;
use crate::operations::came_back::{ids_of, key_of, read_since};
use crate::projection::shape::digest;
use crate::view::metadata::cut::Cut;
use crate::view::rows::{RowScan, Stored};

/// A report names at most this many keys.
const MAX_NAMED: usize = 100;

#[derive(Default, Serialize)]
pub(crate) struct Differences {
    pub added: u64,
    pub changed: u64,
    pub removed: u64,
    /// Some of the keys that differed, each with one of the three words above.
    pub keys: BTreeMap<String, &'static str>,
}

/// Each digest is `None` for a key without a row.
#[derive(Serialize, Deserialize)]
enum Fact {
    Before(Option<u64>),
    After(Option<u64>),
    OrdinaryChange,
}

#[derive(Default)]
struct Facts {
    before: Option<Option<u64>>,
    after: Option<u64>,
    has_ordinary_change: bool,
}

pub(super) struct Comparison<'a> {
    resync: &'a Resync<'a>,
    keyspace: &'a Keyspace,
    /// The keys that are compared, or `None` for all.
    keys: Option<Vec<String>>,
    /// Redis had every record before this when it was first read.
    written: Cut,
    facts: ShareWriter,
}

impl<'a> Comparison<'a> {
    /// Reads the rows of `ids`.
    pub(super) async fn begin(
        resync: &'a Resync<'a>,
        keyspace: &'a Keyspace,
        ids: &[String],
    ) -> Result<Self> {
        let written = resync.await_consumers().await?.ends();
        let projection = &resync.view().projection;
        let keys = Some(ids.iter().filter_map(|id| key_of(projection, keyspace, id)).collect());
        let mut comparison =
            Self { resync, keyspace, keys, written, facts: ShareWriter::default() };
        comparison.read_rows(Fact::Before).await?;
        Ok(comparison)
    }

    /// Reads all other rows too, and counts them.
    pub(super) async fn include_all_rows(&mut self) -> Result<u64> {
        self.keys = None;
        self.read_rows(Fact::Before).await
    }

    pub(super) async fn finish(mut self) -> Result<Differences> {
        self.read_rows(Fact::After).await?;
        self.read_ordinary_changes().await?;
        let mut differences = Differences::default();
        for share in self.facts.finish()?.into_iter().flatten() {
            let mut by_key = BTreeMap::<String, Facts>::new();
            share.read_bytes(|bytes| {
                let (key, fact) = postcard::from_bytes(bytes)?;
                let facts = by_key.entry(key).or_default();
                match fact {
                    Fact::Before(digest) => _ = facts.before.get_or_insert(digest),
                    Fact::After(digest) => facts.after = digest,
                    Fact::OrdinaryChange => facts.has_ordinary_change = true,
                }
                Ok(true)
            })?;
            for (key, facts) in by_key {
                differences.add(key, &facts);
            }
        }
        Ok(differences)
    }

    async fn read_rows(&mut self, fact: fn(Option<u64>) -> Fact) -> Result<u64> {
        let view = self.resync.view();
        let mut rows = 0;
        let mut add = |key: &str, stored: &Stored| {
            let value = stored.as_ref().ok().and_then(|entry| entry.as_ref()?.value.as_deref());
            rows += u64::from(value.is_some());
            (self.resync.progress)("reading", rows, 0);
            // A hash does not keep the order of its fields.
            let digest =
                value.map(|json| digest(&serde_json::from_str(json).unwrap_or(json.into())));
            spill(&mut self.facts, key, fact(digest))
        };
        if let Some(keys) = &self.keys {
            let mut left = &Vec::from_iter(keys.iter().map(String::as_str))[..];
            while !left.is_empty() {
                let entries = view.first_entries(left).await?;
                for (key, stored) in left.iter().zip(&entries) {
                    add(key, stored)?;
                }
                left = &left[entries.len()..];
            }
        } else {
            let mut pages = RowScan::of(view, self.keyspace);
            while let Some(page) = pages.next_entries().await? {
                let origin = |stored: &Stored| stored.as_ref().ok()?.as_ref()?.origin;
                for (key, stored) in pages.keep_own(page, origin).await? {
                    add(&key, &stored)?;
                }
            }
        }
        Ok(rows)
    }

    async fn read_ordinary_changes(&mut self) -> Result<()> {
        let projection = &self.resync.view().projection;
        let mut connector = (projection.connector)()?;
        let mut signals = signals_of(self.resync.view())?;
        let ranges = self.resync.topic_snapshot().await?.partition_ranges;
        read_since(self.resync.kafka, &ranges, &self.written, async |_, record| {
            // A flattened row may not say whether a snapshot has sent it.
            if matches!(signals.row_event(&record), Ok(RowEvent::Snapshot | RowEvent::Unknown)) {
                return Ok(());
            }
            for id in ids_of(projection, &mut *connector, record)?.unwrap_or_default() {
                if let Some(key) = key_of(projection, self.keyspace, &id) {
                    spill(&mut self.facts, &key, Fact::OrdinaryChange)?;
                }
            }
            Ok(())
        })
        .await
    }
}

fn spill(facts: &mut ShareWriter, key: &str, fact: Fact) -> Result<()> {
    facts.add(key, &(key, fact)).context("cannot write to the temporary folder (TMPDIR)")
}

impl Differences {
    fn add(&mut self, key: String, facts: &Facts) {
        let (count, word) = match (facts.before.flatten(), facts.after) {
            (before, after) if before == after || facts.has_ordinary_change => return,
            (None, _) => (&mut self.added, "added"),
            (_, None) => (&mut self.removed, "removed"),
            _ => (&mut self.changed, "changed"),
        };
        *count += 1;
        if self.keys.len() < MAX_NAMED {
            self.keys.insert(key, word);
        }
    }
}
