//! Renews the status keys, which tell applications whether they can trust Redis.
//!
//! One member does this for the whole group. It reads the group's status as `ifnewer status` does,
//! beside its poll loop, so the writing of rows has no part in it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use ifnewer_store::{Keyspace, Status};
use tokio::time::Instant;

use crate::consumer::health::ConsumerHealth;
use crate::group::partition_status::PartitionStatus;
use crate::kafka::api::Offsets;
use crate::operations::silent_topics;
use crate::operations::status::{PartitionReport, StatusReader};
use crate::runtime::background::Background;
use crate::runtime::clock::{age, now_ms};
use crate::runtime::shutdown::Shutdown;
use crate::view::View;
use crate::view::checkpoint_claims::check_claims;
use crate::view::partition::{LIVE_WITHIN, Partition};

const INTERVAL: Duration = Duration::from_secs(2);
/// How often a member looks whether the keys have become its duty.
const STANDBY_INTERVAL: Duration = Duration::from_millis(250);
const TTL: Duration = Duration::from_secs(10);
/// A history with more entries than this is thinned out.
const LONGEST_HISTORY: usize = 32;

pub(crate) struct StatusKeys {
    reader: StatusReader,
    view: View,
    /// The end offsets of each entity's topics.
    histories: BTreeMap<String, EndHistory>,
}

impl StatusKeys {
    /// Renews the keys whenever this member holds the group's first partition, until the result is
    /// dropped.
    pub(crate) fn start(
        reader: StatusReader,
        view: View,
        health: Arc<ConsumerHealth>,
        shutdown: Shutdown,
    ) -> Background {
        let mut keys = Self { reader, view, histories: BTreeMap::new() };
        Background::spawn(async move || shutdown.interrupt(keys.keep_renewing(&health)).await)
    }

    async fn keep_renewing(&mut self, health: &ConsumerHealth) -> Result<()> {
        let mut last_look = Instant::now();
        loop {
            // Every member shows in its metrics what the first partition's holder has found.
            if last_look.elapsed() >= TTL {
                last_look = Instant::now();
                if let Ok(topics) = silent_topics::stored_names(&self.view).await {
                    health.set_silent_topics(topics);
                }
            }
            let Some(first) = health.first_partition() else {
                tokio::time::sleep(STANDBY_INTERVAL).await;
                continue;
            };
            // The poll loop reports outages and refusals. Here it is enough that the keys expire.
            if let Ok(Err(error)) = tokio::time::timeout(TTL, self.renew(&first)).await {
                tracing::debug!("the status keys were not renewed: {error:#}");
            }
            tokio::time::sleep(INTERVAL).await;
        }
    }

    async fn renew(&mut self, first: &Partition) -> Result<()> {
        // The time is taken before the end offsets, so every earlier record lies below them.
        let time_ms = now_ms();
        let status = Box::pin(self.reader.read()).await;
        anyhow::ensure!(!status.is_uncertain, "{}", status.problems.join("; "));

        let mut entities: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for report in &status.partitions {
            let entity = self.view.projection.identity.entity_of(&report.topic);
            entities.entry(entity).or_default().push(report);
        }
        self.histories.retain(|entity, _| entities.contains_key(entity));
        let mut statuses = Vec::new();
        for (entity, reports) in entities {
            statuses.extend(self.statuses_of(entity, &reports, time_ms)?);
        }

        // Redis may have been flushed or replaced since it was asked.
        check_claims([first].into_iter()).await?;
        if !first.is_void() && !first.is_revoked() {
            self.view.store.set_statuses(&statuses, TTL).await?;
        }
        Ok(())
    }

    /// Returns the status of each key version of `entity`, whose partitions `reports` describe.
    fn statuses_of(
        &mut self,
        entity: String,
        reports: &[&PartitionReport],
        time_ms: i64,
    ) -> Result<Vec<(Keyspace, Status)>> {
        let offsets = |offset: fn(&PartitionReport) -> u64| -> Offsets {
            reports.iter().map(|it| ((it.topic.clone(), it.partition), offset(it))).collect()
        };
        let history = self.histories.entry(entity.clone()).or_default();
        history.add(time_ms, offsets(|report| report.end));
        let passed_ms = history.last_passed(&offsets(|report| report.offset));
        let is_late = passed_ms.is_none_or(|passed_ms| age(passed_ms) > LIVE_WITHIN);
        let is_whole = reports.iter().all(|report| has_all_before_offset(report));

        let mut statuses = Vec::new();
        for version in self.view.key_versions.written() {
            let keyspace = self.view.projection.identity.keyspace(&entity, version)?;
            if self.view.shares_status_key(&keyspace) {
                continue;
            }
            let is_backfilling = reports.iter().any(|it| it.backfilling.contains(&version));
            let own = [
                (PartitionStatus::CatchingUp, is_late),
                (PartitionStatus::Rebuilding, is_backfilling),
            ];
            let of_partitions = reports.iter().map(|report| (report.state, true));
            let state = PartitionStatus::among(of_partitions.chain(own));
            let as_of_ms = passed_ms.filter(|_| is_whole && !is_backfilling).unwrap_or(0);
            let as_of = SystemTime::UNIX_EPOCH + Duration::from_millis(as_of_ms.cast_unsigned());
            statuses.push((keyspace, Status::new(state.label(), as_of)));
        }
        Ok(statuses)
    }
}

/// Whether Redis has the effect of every record before the report's offset. A partition that is
/// only late, or only lacks a consumer, has no further explanation.
fn has_all_before_offset(report: &PartitionReport) -> bool {
    let is_only_late =
        report.state <= PartitionStatus::CatchingUp || report.state == PartitionStatus::NoConsumer;
    is_only_late && report.why.is_none()
}

/// The end offsets of some partitions at several times, oldest first.
#[derive(Default)]
struct EndHistory(VecDeque<(i64, Offsets)>);

impl EndHistory {
    fn add(&mut self, time_ms: i64, ends: Offsets) {
        // An end falls only if its topic was created again, and then the old offsets mean nothing.
        if self.0.back().is_some_and(|(_, last)| !has_passed(&ends, last)) {
            self.0.clear();
        }
        if self.0.len() >= LONGEST_HISTORY {
            self.0 = self.0.drain(..).step_by(2).collect();
        }
        self.0.push_back((time_ms, ends));
    }

    /// Returns the latest time whose ends `offsets` have reached, and forgets the earlier ones.
    fn last_passed(&mut self, offsets: &Offsets) -> Option<i64> {
        let index = self.0.iter().rposition(|(_, ends)| has_passed(offsets, ends))?;
        self.0.drain(..index);
        Some(self.0[0].0)
    }
}

fn has_passed(offsets: &Offsets, ends: &Offsets) -> bool {
    ends.iter().all(|(partition, end)| offsets.get(partition) >= Some(end))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offsets(each: &[u64]) -> Offsets {
        (0..).zip(each).map(|(number, &offset)| (("t".to_owned(), number), offset)).collect()
    }

    #[test]
    fn a_time_counts_once_every_partition_has_passed_its_end() {
        let mut history = EndHistory::default();
        history.add(1, offsets(&[10, 10]));
        history.add(2, offsets(&[20, 10, 5]));
        assert_eq!(history.last_passed(&offsets(&[20, 9, 5])), None);
        assert_eq!(history.last_passed(&offsets(&[20, 10, 4])), Some(1));
        assert_eq!(history.last_passed(&offsets(&[20, 10, 5])), Some(2));
        assert_eq!(history.last_passed(&offsets(&[19, 10, 5])), None, "Redis has gone back");
        history.add(3, offsets(&[40, 1, 5]));
        assert_eq!(history.last_passed(&offsets(&[30, 10, 5])), None, "the topic is another");
    }

    #[test]
    fn a_long_backlog_keeps_the_history_short_and_its_answers_true() {
        let mut history = EndHistory::default();
        for time in 1..10_000 {
            history.add(time, offsets(&[time.cast_unsigned()]));
            assert!(history.0.len() <= LONGEST_HISTORY);
        }
        assert!(history.last_passed(&offsets(&[5000])).is_some_and(|time| time <= 5000));
        assert_eq!(history.last_passed(&offsets(&[9999])), Some(9999));
    }
}
