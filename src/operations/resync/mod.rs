//! Has the source send rows again, and removes the rows that it no longer has.
//!
//! The consumers write the rows that come back. This module sends the signals, makes sure that
//! every row has arrived, and only then raises the entity's cut.

mod arrivals;
mod channel;
pub(crate) mod differences;
mod lock;
pub(crate) mod mending;
mod request;
mod scan;
mod tables;
mod whole_table;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use ifnewer_connectors::Signals;
use ifnewer_store::Keyspace;
use serde::Serialize;
use tokio::time::Instant;

use self::channel::ScanFailed;
use self::differences::{Comparison, Differences};
use self::lock::SignalLock;
use self::tables::{TableTopic, find_tables, signals_of};
use super::came_back::{key_of, written_keyspaces};
use crate::config::projection::ResyncSettings;
use crate::group::topic_snapshot::TopicSnapshot;
use crate::kafka::api::Kafka;
use crate::pipeline::write::row_writer::RowWriter;
use crate::runtime::retry::retry_while_unavailable;
use crate::view::View;
use crate::view::metadata::floor::Floor;
use crate::view::metadata::hold::HoldReason;

/// One signal names at most this many ids.
const MAX_IDS: usize = 1000;

pub(crate) struct Resync<'a> {
    pub kafka: &'a dyn Kafka,
    pub writer: &'a RowWriter,
    pub settings: &'a ResyncSettings,
    pub entity: &'a str,
    /// Receives a phase's name, how far it has come, and its total, which is 0 if it is unknown.
    pub progress: &'a dyn Fn(&str, u64, u64),
}

#[derive(Serialize)]
pub(crate) struct ResyncReport {
    /// Whether all rows were requested.
    pub whole_table: bool,
    /// How many rows the source has sent.
    pub rows: u64,
    #[serde(flatten)]
    pub differences: Differences,
    /// How many keys are held afterwards.
    pub held: u64,
    /// Whether the entity is incomplete afterwards.
    pub incomplete: bool,
}

/// The right to send signals for an entity's tables.
struct Turn {
    tables: Vec<TableTopic>,
    /// The key versions that are written, oldest first.
    keyspaces: Vec<Keyspace>,
    locks: Vec<SignalLock>,
}

impl Turn {
    fn can_select(&self, signals: &dyn Signals, id: &str) -> bool {
        self.tables.iter().all(|it| signals.can_select(&it.table, id))
    }

    async fn end(self) -> Result<()> {
        for lock in self.locks {
            lock.release().await?;
        }
        Ok(())
    }
}

/// Returns the key and the value of each signal that a person would send for the rows of `ids`, or
/// for all rows if there are none.
pub(crate) async fn signals_to_send(
    kafka: &dyn Kafka,
    view: &View,
    entity: &str,
    ids: &[String],
) -> Result<Vec<(String, String)>> {
    let signals = signals_of(view)?;
    let topic_snapshot = TopicSnapshot::take(kafka, view, Some(entity)).await?;
    let tables = find_tables(kafka, view, &topic_snapshot).await?.into_iter();
    let signal = |it: TableTopic| {
        let value = signals.request("resync", &it.table, ids);
        (it.table.source, value)
    };
    Ok(tables.map(signal).collect())
}

impl Resync<'_> {
    /// Resyncs the rows of `ids`, or all rows if there are none, and reports which of them differed.
    pub(crate) async fn run(&self, ids: &[String]) -> Result<ResyncReport> {
        let ids = Vec::from_iter(BTreeSet::from_iter(ids.iter().cloned()));
        ensure!(
            self.topic_snapshot().await?.members().await? > 0,
            "no consumer is running, so nothing would write the rows; start ifnewer run first"
        );
        let turn = self.await_turn().await?;
        let report = self.run_and_compare(&turn, &ids).await;
        turn.end().await?;
        report
    }

    async fn run_and_compare(&self, turn: &Turn, ids: &[String]) -> Result<ResyncReport> {
        let keyspace = self.view().newest_keyspace(self.entity)?;
        let mut comparison = Comparison::begin(self, &keyspace, ids).await?;
        let mut rows = if ids.is_empty() { None } else { self.resync_ids(turn, ids).await? };
        let whole_table = rows.is_none();
        if whole_table {
            let stored_rows = comparison.include_all_rows().await?;
            rows = Some(self.resync_table(turn, stored_rows).await?);
        }
        let differences = comparison.finish().await?;
        let floor = Floor::read(self.view().metadata(), &keyspace).await?;
        Ok(ResyncReport {
            whole_table,
            rows: rows.unwrap_or(0),
            differences,
            held: floor.holds.stuck(),
            incomplete: floor.loss.is_some(),
        })
    }

    /// Resyncs the rows of `ids`, and returns how many of them exist. It returns `None` if the whole
    /// table must be requested instead.
    async fn resync_ids(&self, turn: &Turn, ids: &[String]) -> Result<Option<u64>> {
        let signals = signals_of(self.view())?;
        if ids.len() > MAX_IDS || !ids.iter().all(|id| turn.can_select(&*signals, id)) {
            return Ok(None);
        }
        let cut = self.topic_snapshot().await?.ends();
        let absent = match self.request_ids(&turn.tables, ids).await {
            // The database may not take these ids for values of its key.
            Err(error) if error.is::<ScanFailed>() => {
                tracing::warn!("{error}");
                return Ok(None);
            }
            absent => absent?,
        };
        self.await_consumers().await?;
        for keyspace in turn.keyspaces.iter().filter(|_| !absent.is_empty()) {
            let projection = &self.view().projection;
            let keys: Vec<_> =
                absent.iter().filter_map(|id| key_of(projection, keyspace, id)).collect();
            let keys: Vec<_> = keys.iter().map(String::as_str).collect();
            // Kafka lacks the delete of such a row, so only a cut keeps a rebuild from bringing it
            // back. The whole table also proves that the row is gone, which an id cannot: a key's
            // text may differ from the database's, and then selects nothing.
            if has_rows(self.view(), &keys).await? {
                return Ok(None);
            }
            let holds = self.view().metadata().holds(keyspace);
            holds
                .update(&keys, |_, hold| {
                    hold.release_if(|lack| {
                        let is_later =
                            cut.offset(lack.last.log()).is_some() && !cut.covers(&lack.last);
                        lack.reason != HoldReason::Foreign && !is_later
                    })
                })
                .await?;
        }
        Ok(Some((ids.len() - absent.len()) as u64))
    }

    /// Waits until the consumers have caught up, and no other process sends signals to the
    /// connectors of this entity.
    async fn await_turn(&self) -> Result<Turn> {
        let topic_snapshot = self.await_consumers().await?;
        let tables = find_tables(self.kafka, self.view(), &topic_snapshot).await?;
        let mut locks = Vec::new();
        // All processes take the locks in the same order.
        for source in BTreeSet::from_iter(tables.iter().map(|it| &it.table.source)) {
            let waiting = || (self.progress)("queued", 0, 0);
            locks.push(SignalLock::take(self.view().metadata(), source, waiting).await?);
        }
        Ok(Turn { tables, keyspaces: written_keyspaces(&topic_snapshot), locks })
    }

    /// Waits until the consumers have written all that the topics hold now.
    async fn await_consumers(&self) -> Result<TopicSnapshot> {
        let topic_snapshot = self.topic_snapshot().await?;
        let mut least = u64::MAX;
        let mut last_moved = Instant::now();
        (self.progress)("writing", 0, 0);
        loop {
            let behind = topic_snapshot.await_consumers().await?;
            if behind == 0 {
                return Ok(topic_snapshot);
            }
            if behind < least {
                least = behind;
                last_moved = Instant::now();
            }
            ensure!(
                last_moved.elapsed() < self.settings.timeout(),
                "the consumers stay {behind} records behind; ifnewer status says why"
            );
        }
    }

    async fn topic_snapshot(&self) -> Result<TopicSnapshot> {
        TopicSnapshot::take(self.kafka, self.view(), Some(self.entity)).await
    }

    fn view(&self) -> &View {
        &self.writer.view
    }
}

async fn has_rows(view: &View, keys: &[&str]) -> Result<bool> {
    let heads = retry_while_unavailable(None, || view.store.versions(keys)).await?;
    Ok(heads.into_iter().flatten().flatten().any(|head| head.has_value))
}

/// Returns the id from which `key` was made.
fn id_of(keyspace: &Keyspace, key: &str) -> Option<String> {
    match keyspace.template() {
        Some(template) => template.id_of(key),
        None => key.strip_prefix(keyspace.prefix()).map(String::from),
    }
}
