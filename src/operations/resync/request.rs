//! Asks a source for rows, and waits until they are in the table's topic.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use ifnewer_connectors::{DecodeError, RowEvent};
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64;

use super::Resync;
use super::arrivals::{Arrival, Arrivals};
use super::channel::{Channel, POLL, ScanFailed, Unclear};
use super::scan::Scan;
use super::tables::{TableTopic, signals_of};
use crate::operations::came_back::{ids_of, read_since};
use crate::view::metadata::cut::Cut;

/// How often a request is made if its answer is unclear or a failure. Debezium can fail for no
/// lasting reason, when two of its threads read the first chunk at once.
const ATTEMPTS: u32 = 5;
/// The longest wait for rows that the source has reported already.
const ROW_PATIENCE: Duration = Duration::from_secs(15);

/// What has followed a signal.
#[derive(Default)]
pub(super) struct Answer {
    /// How many rows the source has read.
    pub rows: u64,
    /// Whether the topic is known to have a record of each of them.
    pub is_exact: bool,
    /// Whether the source is known to have read all the rows that were requested.
    pub is_complete: bool,
    /// Those of the requested ids that have a new record.
    came_back: BTreeSet<String>,
}

impl Resync<'_> {
    /// Asks for the rows of `ids`, and returns the ids that none of `tables` has.
    pub(super) async fn request_ids(
        &self,
        tables: &[TableTopic],
        ids: &[String],
    ) -> Result<Vec<String>> {
        let mut absent = ids.to_vec();
        for table in tables {
            let mut attempts = 0;
            while !absent.is_empty() {
                attempts += 1;
                ensure!(
                    attempts <= ATTEMPTS,
                    "it is still unclear whether {} has {} of the requested rows",
                    table.table.name,
                    absent.len()
                );
                let answer = self.request(table, &absent, absent.len() as u64).await?;
                absent.retain(|id| !answer.came_back.contains(id));
                if answer.is_exact && answer.is_complete {
                    break;
                }
            }
        }
        Ok(absent)
    }

    /// Asks for the rows of `ids`, or for the whole table if there are none. `expected` is a guess
    /// at their number, for the progress.
    pub(super) async fn request(
        &self,
        table: &TableTopic,
        ids: &[String],
        expected: u64,
    ) -> Result<Answer> {
        for _ in 1..ATTEMPTS {
            match self.request_once(table, ids, expected).await {
                Err(error) if error.is::<Unclear>() || error.is::<ScanFailed>() => {
                    tracing::info!("{error}; asking again");
                }
                result => return result,
            }
        }
        self.request_once(table, ids, expected).await
    }

    async fn request_once(
        &self,
        table: &TableTopic,
        ids: &[String],
        expected: u64,
    ) -> Result<Answer> {
        let signals = signals_of(self.view())?;
        let mut channel = Channel::new(self.kafka, self.settings, signals, &table.table)?;
        channel.await_idle(|| (self.progress)("queued", 0, 0)).await?;
        let before = self.topic_snapshot().await?;
        channel.send(ids).await?;
        let show = async || {
            let added = before.growth().await?;
            (self.progress)("snapshot", added, if added < expected { expected } else { 0 });
            Ok(())
        };
        let scan = channel.await_scan(show).await?;
        if ids.is_empty() && scan.is_cut_short() {
            bail!(Unclear(format!("the scan of {} has ended too early", table.table.name)));
        }
        let answer = self.await_rows(table, ids, before.ends(), &scan).await?;
        channel.check_alone().await?;
        Ok(answer)
    }

    /// Reads the table's topic from `next` on, until it can hold all the rows of `scan`.
    async fn await_rows(
        &self,
        table: &TableTopic,
        ids: &[String],
        mut next: Cut,
        scan: &Scan,
    ) -> Result<Answer> {
        let scanned = scan.least_rows();
        let patience = ROW_PATIENCE.min(self.settings.timeout());
        let projection = &self.view().projection;
        let mut connector = (projection.connector)()?;
        let mut signals = signals_of(self.view())?;
        let requested: BTreeSet<_> = ids.iter().collect();
        let mut answer =
            Answer { rows: scanned, is_complete: scan.is_complete(), ..Answer::default() };
        let mut arrivals = Arrivals::default();
        let mut last_row = Instant::now();
        let mut was_plausible = false;
        loop {
            let snapshot_rows = arrivals.snapshot_rows;
            let now = self.topic_snapshot().await?;
            let own = now.partition_ranges.iter().filter(|it| it.topic.name == table.topic);
            read_since(self.kafka, own, &next, async |_, record| {
                let event = match signals.row_event(&record) {
                    Err(DecodeError::Bad(_)) => RowEvent::Other,
                    event => event?,
                };
                let mut is_counted = ids.is_empty() || event == RowEvent::Snapshot;
                if !ids.is_empty() {
                    let mut own = ids_of(projection, &mut *connector, record)?.unwrap_or_default();
                    own.retain(|id| requested.contains(id));
                    is_counted |= !own.is_empty();
                    answer.came_back.extend(own);
                }
                if is_counted {
                    arrivals.add(xxh3_64(record.key.unwrap_or_default()), event);
                    (self.progress)("counting", arrivals.snapshot_rows.min(scanned), scanned);
                }
                Ok(())
            })
            .await?;
            next = now.ends();
            let has_more_rows = arrivals.snapshot_rows > snapshot_rows;
            if has_more_rows {
                last_row = Instant::now();
            }
            match arrivals.judge(scan) {
                Arrival::Exact => return Ok(Answer { is_exact: true, ..answer }),
                // The count may yet become exact, for as long as rows arrive.
                Arrival::Plausible if was_plausible && !has_more_rows => return Ok(answer),
                Arrival::Plausible => was_plausible = true,
                Arrival::Lacking if last_row.elapsed() >= patience => bail!(Unclear(format!(
                    "the connector {} has read {scanned} rows, but only {} have arrived in {}",
                    table.table.source, arrivals.snapshot_rows, table.topic
                ))),
                Arrival::Lacking => {}
            }
            tokio::time::sleep(POLL).await;
        }
    }
}
