//! Resyncs every row of an entity, and removes the rows that did not come back.

use anyhow::{Result, ensure};
use ifnewer_store::Keyspace;

use super::tables::signals_of;
use super::{MAX_IDS, Resync, Turn, id_of};
use crate::group::topic_snapshot::TopicSnapshot;
use crate::operations::came_back::{find_unwritten, remove_others, with_former_logs};
use crate::runtime::clock::now_ms;
use crate::view::metadata::cut::Cut;
use crate::view::metadata::hold::{HoldReason, Unapplied, UnappliedRole};
use crate::view::rows::RowScan;

impl Resync<'_> {
    /// Returns how many rows the source has sent. `expected` is a guess at that, for the progress.
    pub(super) async fn resync_table(&self, turn: &Turn, expected: u64) -> Result<u64> {
        let noted_ms = now_ms();
        let ends = self.topic_snapshot().await?.ends();
        let mut rows = 0;
        let (mut is_exact, mut is_complete) = (true, true);
        for table in &turn.tables {
            tracing::info!("asking {} for all rows of {}", table.table.source, table.table.name);
            let mut answer = self.request(table, &[], expected).await?;
            if !answer.is_complete {
                tracing::info!("the scan does not show that it has reached the end; asking again");
                answer = self.request(table, &[], expected).await?;
            }
            rows += answer.rows;
            is_exact &= answer.is_exact;
            is_complete &= answer.is_complete;
        }
        let cut = with_former_logs(self.kafka, self.writer, self.entity, &ends).await?;
        let mut topic_snapshot = self.hold_unwritten(&cut).await?;
        let is_proven = is_exact && is_complete;
        if !is_proven && self.ask_for_missing_rows(turn, &cut, is_exact).await? {
            topic_snapshot = self.hold_unwritten(&cut).await?;
        }
        (self.progress)("removing", 0, 0);
        let removed = remove_others(self.writer, &topic_snapshot, &cut, noted_ms).await?;
        tracing::info!("the source has sent {rows} rows, and {removed} others were removed");
        Ok(rows)
    }

    /// Waits for the consumers, and holds each key that has come back without being written. The
    /// sweep spares a held key, and it is requested again.
    async fn hold_unwritten(&self, cut: &Cut) -> Result<TopicSnapshot> {
        let view = self.view();
        let topic_snapshot = self.await_consumers().await?;
        for range in &topic_snapshot.partition_ranges {
            ensure!(
                range.earliest <= cut.offset(range.topic.log(range.number)).unwrap_or(0),
                "the topic {} has lost records since the signal, so nothing was removed; give it \
                 a retention that is longer than a snapshot takes",
                range.topic.name
            );
        }
        let nameless =
            find_unwritten(self.kafka, view, &topic_snapshot, cut, async |keyspace, rows| {
                let keys: Vec<_> = rows.iter().map(|(key, _)| *key).collect();
                let holds = view.metadata().holds(keyspace);
                holds
                    .update(&keys, |index, hold| {
                        if hold.lacks().iter().all(|lack| cut.covers(&lack.last)) {
                            let (reason, role) = (HoldReason::NotRestated, UnappliedRole::Cause);
                            hold.add(Unapplied { place: rows[index].1, reason, role });
                        }
                    })
                    .await
            })
            .await?;
        ensure!(
            nameless == 0,
            "{nameless} bad records do not say which rows they are about, so nothing was removed"
        );
        Ok(topic_snapshot)
    }

    /// Asks by id for each row that the sweep would remove, so that the database itself says that it
    /// is gone. Returns whether any of them has come back after all.
    ///
    /// A row that no signal can select is left to the sweep only if the count `is_exact`.
    async fn ask_for_missing_rows(&self, turn: &Turn, cut: &Cut, is_exact: bool) -> Result<bool> {
        let mut has_come_back = false;
        for keyspace in &turn.keyspaces {
            let mut pages = RowScan::of(self.view(), keyspace);
            let mut keys = Vec::new();
            while let Some(page) = pages.next_heads().await? {
                let rows = page.into_iter().filter_map(|(key, head)| {
                    let origin = head.filter(|head| head.has_value)?.origin?;
                    cut.covers(&origin).then_some((key, origin))
                });
                for (key, _) in pages.keep_own(rows.collect(), |origin| Some(*origin)).await? {
                    keys.push(key);
                    if keys.len() == MAX_IDS {
                        has_come_back |=
                            self.ask_for_keys(turn, keyspace, &keys, cut, is_exact).await?;
                        keys.clear();
                    }
                }
            }
            has_come_back |= self.ask_for_keys(turn, keyspace, &keys, cut, is_exact).await?;
        }
        Ok(has_come_back)
    }

    async fn ask_for_keys(
        &self,
        turn: &Turn,
        keyspace: &Keyspace,
        keys: &[String],
        cut: &Cut,
        is_exact: bool,
    ) -> Result<bool> {
        let signals = signals_of(self.view())?;
        let keys: Vec<_> = keys.iter().map(String::as_str).collect();
        let holds = self.view().metadata().holds(keyspace).read(&keys).await?;
        let mut ids = Vec::new();
        for (key, hold) in keys.into_iter().zip(holds) {
            if hold.lacks().iter().all(|lack| cut.covers(&lack.last)) {
                let id = id_of(keyspace, key).filter(|id| turn.can_select(&*signals, id));
                ensure!(
                    id.is_some() || is_exact,
                    "the snapshot's rows cannot be counted exactly, and some rows that did not \
                     come back cannot be requested by id, so nothing was removed"
                );
                ids.extend(id);
            }
        }
        Ok(self.request_ids(&turn.tables, &ids).await?.len() < ids.len())
    }
}
