//! Raises an entity's floor, and turns the rows below it into tombstones.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use ifnewer_store::metadata::Kind;
use ifnewer_store::{Condition, EntryHead, Keyspace, Layout, Log, Outcome, Write};

use super::holding::is_below_floor;
use super::row_writer::RowWriter;
use crate::runtime::retry::retry_while_unavailable;
use crate::view::metadata::cut::{Cut, CutFloor};
use crate::view::metadata::floor::Floor;
use crate::view::metadata::known_schema::KnownSchema;
use crate::view::metadata::loss::LossCause;
use crate::view::metadata::truncate::{Truncate, TruncateState};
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
    pub(crate) async fn truncate(&self, truncate: Truncate) -> Result<()> {
        if self.raise_truncate(truncate).await? {
            self.finish().await?;
        }
        Ok(())
    }

    /// Stores a TRUNCATE in the floor, and returns whether [`Self::finish`] must follow.
    ///
    /// The record's offset is committed only after that. So a sweep that is interrupted, or that a
    /// shard has lost, is done again when the record is read again.
    pub(crate) async fn raise_truncate(&self, truncate: Truncate) -> Result<bool> {
        // A dry run would wait for ever for its floor to be stored.
        if self.writer.is_dry_run() {
            return Ok(false);
        }
        loop {
            let known = self.floor().await?.truncate;
            let next = match known {
                Some(known) if known.place == truncate.place => known,
                Some(known) if known.includes(&truncate.place) => return Ok(!known.state.swept),
                _ => truncate,
            };
            if self.store_truncate(known, next, false).await? {
                return Ok(true);
            }
        }
    }

    /// Returns false if the stored TRUNCATE is no longer the one that was `read`.
    async fn store_truncate(
        &self,
        read: Option<Truncate>,
        next: Truncate,
        swept: bool,
    ) -> Result<bool> {
        let key = Kind::Truncated.key(self.keyspace);
        let value = serde_json::to_string(&TruncateState { swept, ..next.state })?;
        let read = read.map(|known| known.place.into());
        let write = Write {
            condition: Condition::Unchanged(read.as_ref()),
            ..Write::put(&key, &value, next.place.into())
        };
        Ok(self.writer.view.metadata().write(&[write]).await?[0] == Outcome::Written)
    }

    async fn floor(&self) -> Result<Floor> {
        Floor::read(self.writer.view.metadata(), self.keyspace).await
    }

    /// Sweeps below the stored floor, records that this is done, and counts the removed rows.
    pub(crate) async fn finish(&self) -> Result<u64> {
        let metadata = self.writer.view.metadata();
        let floor = self.floor().await?;
        let removed = self.sweep(&floor).await?;
        if let Some(truncate) = floor.truncate.filter(|truncate| !truncate.state.swept) {
            tracing::info!("TRUNCATE removed {removed} rows of {}*", self.keyspace.prefix());
            // A second table that appears during the sweep ends it early.
            if self.has_several_tables().await? {
                let lost = Cut::from_iter([(truncate.place.log(), truncate.place.offset() + 1)]);
                metadata.add_loss(self.keyspace, &lost, LossCause::SkippedTruncate, &lost).await?;
            }
            self.store_truncate(Some(truncate), truncate, true).await?;
        }
        metadata.finish_cut(self.keyspace, &floor.cut).await?;
        Ok(removed)
    }

    /// Applies another key version's floor to this keyspace.
    pub(crate) async fn raise_to(&self, floor: &Floor) -> Result<()> {
        if let Some(before_ms) = floor.pruned_before_ms {
            self.writer.view.metadata().set_pruned(self.keyspace, before_ms).await?;
        }
        if !floor.cut.offsets.is_empty() {
            self.cut(&floor.cut.offsets, floor.cut.noted_ms).await?;
        }
        match floor.truncate {
            Some(truncate) => self.truncate(truncate).await,
            None => Ok(()),
        }
    }

    /// Removes the rows whose last record is before `cut`, which was noted at `noted_ms`, and keeps
    /// a replay from bringing them back. A dry run only counts them.
    ///
    /// If this is interrupted, the consumers finish it.
    pub(crate) async fn cut(&self, cut: &Cut, noted_ms: i64) -> Result<u64> {
        let cut = CutFloor::at(cut.clone(), noted_ms);
        if self.writer.is_dry_run() {
            return self.sweep(&Floor { cut, ..Floor::default() }).await;
        }
        self.writer.view.metadata().raise_cut(self.keyspace, &cut).await?;
        self.finish().await
    }

    /// The logs that the stored rows came from, and those that have lost records. A cut must list
    /// each of them that no longer exists as [`Cut::FORMER`]. Ask Kafka for its logs after this.
    pub(crate) async fn stored_logs(&self) -> Result<BTreeSet<Log>> {
        let mut logs = BTreeSet::new();
        if let Some(loss) = self.floor().await?.loss {
            logs.extend(loss.lost.logs());
        }
        let mut pages = RowScan::of(&self.writer.view, self.keyspace);
        while let Some(mut page) = pages.next_heads().await? {
            page.retain(|(_, head)| head.is_some_and(|head| head.has_value));
            let rows = pages.keep_own(page, |head| head.and_then(|head| head.origin)).await?;
            logs.extend(rows.iter().filter_map(|(_, head)| Some(head.as_ref()?.origin?.log())));
        }
        Ok(logs)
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
        let floor = self.floor().await?;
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
        let holds = self.writer.view.metadata().holds(self.keyspace);
        holds.update_all(|hold| hold.release_if(|lack| is_below_floor(lack, floor))).await?;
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
        let is_below = |entry: &EntryHead| {
            entry.has_value && entry.origin.is_some_and(|origin| floor.covers(&origin))
        };
        let entries = page.into_iter().filter_map(|(key, entry)| Some((key, entry?)));
        let below: Vec<_> = entries.filter(|(_, entry)| is_below(entry)).collect();
        if below.is_empty() {
            return Ok(below);
        }
        // A table becomes known before its first row is written, so this is read after the rows.
        let mut truncate = floor.truncate;
        if truncate.is_some() && self.has_several_tables().await? {
            truncate = None;
        }
        let keys: Vec<_> = below.iter().map(|(key, _)| key.as_str()).collect();
        let holds = self.writer.view.metadata().holds(self.keyspace).read(&keys).await?;
        let mut removable = Vec::new();
        for ((key, entry), hold) in below.into_iter().zip(holds) {
            let Some(origin) = entry.origin else { continue };
            // A held key's row exists if the key lacks a record from after the floor.
            let has_come_back = hold.lacks().iter().any(|lack| !floor.prunes(&lack.last));
            let is_truncated = truncate.is_some_and(|truncate| truncate.covers(&origin));
            if is_truncated || floor.prunes(&origin) && !has_come_back {
                removable.push((key, entry));
            }
        }
        Ok(removable)
    }

    async fn has_several_tables(&self) -> Result<bool> {
        Ok(KnownSchema::read(self.writer.view.metadata(), self.keyspace)
            .await?
            .has_several_tables())
    }
}
