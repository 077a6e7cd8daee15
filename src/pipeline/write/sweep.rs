//! Raises an entity's floor, and turns the rows below it into tombstones.

use std::time::Duration;

use anyhow::Result;
use ifnewer_store::{Condition, EntryHead, Keyspace, Layout, Outcome, Write};

use super::row_writer::RowWriter;
use crate::runtime::retry::retry_while_unavailable;
use crate::view::metadata::floor::{Floor, Truncate, TruncateState};
use crate::view::metadata::known_schema::KnownSchema;
use crate::view::rows::RowScan;

pub(crate) struct Sweeper<'a> {
    writer: &'a RowWriter,
    keyspace: &'a Keyspace,
    tombstone_ttl: Duration,
}

impl<'a> Sweeper<'a> {
    pub(crate) fn new(
        writer: &'a RowWriter,
        keyspace: &'a Keyspace,
        tombstone_ttl: Duration,
    ) -> Self {
        Self { writer, keyspace, tombstone_ttl }
    }

    /// Stores a TRUNCATE in the floor, and sweeps the rows below it.
    ///
    /// The record's offset is committed only after this returns. So a sweep that is interrupted, or
    /// that a shard has lost, is resumed when the record is read again.
    pub(crate) async fn truncate(&self, truncate: Truncate) -> Result<()> {
        // A dry run would wait for ever for its floor to be stored.
        if self.writer.is_dry_run() {
            return Ok(());
        }
        let place = truncate.place;
        let [key, ..] = Floor::keys(self.keyspace);
        let metadata = self.writer.view.metadata();
        let mut has_swept = false;
        loop {
            let floor = Floor::read_all(metadata, &[self.keyspace]).await?[0];
            let next = match floor.truncate {
                Some(known) if known.includes(&place) => {
                    if known.state.swept && (has_swept || known.place != place) {
                        return Ok(());
                    }
                    has_swept = true;
                    let removed = self.sweep(&floor).await?;
                    let prefix = self.keyspace.prefix();
                    tracing::info!("TRUNCATE removed {removed} rows of {prefix}*");
                    Truncate { state: TruncateState { swept: true, ..known.state }, ..known }
                }
                _ => Truncate { place, state: TruncateState { swept: false, ..truncate.state } },
            };
            let value = serde_json::to_string(&next.state)?;
            let read = floor.truncate.map(|known| known.place.into());
            let write = Write {
                condition: Condition::Unchanged(read.as_ref()),
                ..Write::put(&key, &value, next.place.into())
            };
            metadata.write(&[write]).await?;
        }
    }

    /// Applies the prune and the TRUNCATE of another key version's floor to this keyspace.
    pub(crate) async fn raise_to(&self, floor: &Floor) -> Result<()> {
        if let Some(before_ms) = floor.pruned_before_ms {
            self.writer.view.metadata().set_pruned(self.keyspace, before_ms).await?;
        }
        match floor.truncate {
            Some(truncate) => self.truncate(truncate).await,
            None => Ok(()),
        }
    }

    /// Removes the rows whose last record is older than `before_ms`, and keeps a replay from
    /// bringing them back. A dry run only counts them.
    pub(crate) async fn prune(&self, before_ms: i64) -> Result<u64> {
        self.writer.view.metadata().set_pruned(self.keyspace, before_ms).await?;
        self.sweep(&Floor { pruned_before_ms: Some(before_ms), ..Floor::default() }).await
    }

    /// Sweeps below the stored floor. Call it after rows were copied or rewritten, because another
    /// sweep may have run between the read of a row and its write.
    pub(crate) async fn sweep_below_floor(&self) -> Result<()> {
        let floor = Floor::read_all(self.writer.view.metadata(), &[self.keyspace]).await?[0];
        if floor.is_above(&Floor::default()) {
            self.sweep(&floor).await?;
        }
        Ok(())
    }

    /// Turns the rows below `floor` into tombstones, and counts them. A tombstone keeps its row's
    /// version, so that later records are compared as before.
    pub(crate) async fn sweep(&self, floor: &Floor) -> Result<u64> {
        let mut pages = RowScan::of(&self.writer.view, self.keyspace);
        let mut removed = 0;
        while let Some(page) = pages.next_heads().await? {
            self.evict_loaded(&page).await?;
            let removable =
                pages.keep_own(self.removable(page, floor).await?, |head| head.origin).await?;

            let writes = removable.iter().map(|(key, entry)| Write {
                origin: entry.origin.as_ref(),
                condition: Condition::Unchanged(Some(&entry.version)),
                ..Write::delete(key, entry.version, self.tombstone_ttl)
            });
            let writes: Vec<_> = writes.collect();
            let outcomes = self.writer.write(&writes).await?;
            for ((key, _), outcome) in removable.into_iter().zip(outcomes) {
                match outcome {
                    Ok(Outcome::Written) => removed += 1,
                    Ok(Outcome::Stale(_)) => pages.read_again(key),
                    _ => {}
                }
            }
        }
        Ok(removed)
    }

    /// Evicts what a cache's loader has written or is loading. Such an entry has no record that
    /// could be compared with the floor.
    async fn evict_loaded(&self, page: &[(String, Option<EntryHead>)]) -> Result<()> {
        let projection = &self.writer.view.projection;
        // With a key template, these keys could belong to another projection.
        let is_shared =
            projection.layout() == Layout::Entry && projection.identity.template.is_none();
        if projection.settings.is_cache() && is_shared {
            let is_loaded = |head: EntryHead| head.is_evicted || head.origin.is_none();
            let loaded = page.iter().filter(|(_, head)| head.is_none_or(is_loaded));
            let loaded: Vec<_> = loaded.map(|(key, _)| key.as_str()).collect();
            retry_while_unavailable(None, || self.writer.evict(&loaded, self.tombstone_ttl))
                .await?;
        }
        Ok(())
    }

    /// The live rows of `page` that lie below `floor`.
    async fn removable(
        &self,
        page: Vec<(String, Option<EntryHead>)>,
        floor: &Floor,
    ) -> Result<Vec<(String, EntryHead)>> {
        let is_below = |entry: &EntryHead, floor: &Floor| {
            entry.has_value && entry.origin.is_some_and(|origin| floor.covers(&origin))
        };
        let entries = page.into_iter().filter_map(|(key, entry)| Some((key, entry?)));
        let mut removable: Vec<_> = entries.filter(|(_, entry)| is_below(entry, floor)).collect();
        // A table becomes known before its first row is written, so this is read after the rows.
        if floor.truncate.is_some()
            && !removable.is_empty()
            && KnownSchema::read(self.writer.view.metadata(), self.keyspace)
                .await?
                .has_several_tables()
        {
            removable.retain(|(_, entry)| is_below(entry, &floor.without_truncate()));
        }
        Ok(removable)
    }
}
