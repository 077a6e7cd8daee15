//! Compares Redis with what a topic implies, and repairs the differences.
//!
//! The topic's changes are spilled to disk in shares, by the hash of their key. The keys of one
//! share at a time are then built in memory and compared, so that memory does not grow with the
//! topic.

pub(crate) mod adopt;
mod compare;
mod expected;
mod requested;
pub(super) mod spill;
mod unmentioned;

use std::sync::{Arc, Mutex};

use anyhow::Result;
use serde::Serialize;

use self::compare::Comparison;
use self::expected::Expectation;
pub(crate) use self::requested::repair_on_request;
use self::spill::Spill;
use super::held::review;
use crate::group::lease::Lease;
use crate::group::mapping_check::register_mapping;
use crate::group::mapping_writers::finish_repair;
use crate::group::topic_snapshot::TopicSnapshot;
use crate::kafka::api::Kafka;
use crate::kafka::ranges::{Pace, RangeReader};
use crate::pipeline::Pipeline;
use crate::pipeline::write::row_writer::RowWriter;
use crate::runtime::lock;
use crate::view::partition::Pass;
use crate::view::recovery::UnreadGap;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Difference {
    /// Redis lacks the row.
    Missing,
    /// Redis holds an older version.
    Outdated,
    /// Redis holds another value under the same version, or content that ifnewer did not write.
    Altered,
    /// Redis holds a row that was deleted.
    Undeleted,
}

#[derive(Debug, Clone, Copy, Default, Serialize)]
pub(crate) struct AuditCounts {
    pub keys: u64,
    pub missing: u64,
    pub outdated: u64,
    pub altered: u64,
    pub undeleted: u64,
    pub repaired: u64,
    /// Keys whose value the topic no longer implies, as it has lost records that they were built
    /// on.
    pub unknown: u64,
    /// Stored rows that the topic no longer mentions.
    pub unmentioned: u64,
    /// Keys that may have been merged wrongly, and whose value the topic no longer implies.
    #[serde(skip)]
    pub doubtful: u64,
    /// Keys that may have been merged wrongly, and that have changed again during the audit.
    #[serde(skip)]
    pub outrun: u64,
    pub bad_records: u64,
    /// How many records the consumers have yet to write.
    pub behind: u64,
}

impl AuditCounts {
    pub(crate) fn differences(&self) -> u64 {
        self.missing + self.outdated + self.altered + self.undeleted
    }

    /// Whether every key and every record was checked.
    pub(crate) fn is_complete(&self) -> bool {
        self.unknown + self.unmentioned + self.bad_records + self.behind == 0
    }
}

pub(crate) struct Audit<'a> {
    pub kafka: &'a dyn Kafka,
    /// The differences are repaired, unless this pipeline is a dry run.
    pub pipeline: &'a Pipeline,
    /// Receives the phase's name, how much of it is done, and its total.
    pub progress: &'a dyn Fn(&str, u64, u64),
    pub report: &'a mut dyn FnMut(Difference, &str) -> Result<()>,
}

impl Audit<'_> {
    /// Compares the keys of `entity`, or all keys. It also returns what is wrong that the topic
    /// cannot show or mend.
    pub(crate) async fn verify(
        &mut self,
        entity: Option<&str>,
    ) -> Result<(AuditCounts, Vec<String>)> {
        register_mapping(self.kafka, &self.pipeline.writer, entity).await?;
        // Even a dry run needs the tombstones to stay, or it would report deleted rows as missing.
        let view = self.pipeline.view().writable();
        let Lease { topic_snapshot, deadline, .. } =
            Lease::take(self.kafka, &view, entity, None).await?;
        let writer = self.pipeline.writer.until(deadline);
        let spill = self.read(&topic_snapshot).await?;
        // Keys that the consumers are about to write must not count as differences.
        let behind = topic_snapshot.await_consumers().await?;
        let findings = self.compare(&writer, &topic_snapshot, spill).await?;
        let mut problems = Vec::new();
        if !writer.is_dry_run() && findings.repaired == findings.differences() {
            for topic in topic_snapshot.topics() {
                let beginnings = topic_snapshot.beginnings(topic);
                problems
                    .extend(finish_repair(&view, topic, &beginnings, findings.unknown == 0).await?);
            }
        }

        for topic in topic_snapshot.topics() {
            if !writer.is_dry_run() {
                review(&writer, topic).await?;
            }
            view.prepare_remedy(topic).await?;
            let remedy = view.remedy(topic);
            for floor in view.floors_of(topic).await? {
                problems.extend(floor.loss.map(|loss| loss.explain(&remedy)));
                problems.extend(floor.holds.explain(&remedy));
            }
        }
        problems.sort_unstable();
        problems.dedup();
        Ok((AuditCounts { behind, ..findings }, problems))
    }

    async fn read(&self, topic_snapshot: &TopicSnapshot) -> Result<Spill> {
        let view = self.pipeline.view();
        let ranges = RangeReader::whole(self.kafka, &topic_snapshot.partition_ranges)?;
        let ranges = ranges.watching_gaps(topic_snapshot.compacted_logs());
        ranges.trust_order();
        if view.projection.folds && self.has_other_logs(topic_snapshot).await? {
            // The first event of a key in this topic may not be the key's first event.
            ranges.distrust_beginnings();
        }
        let spill = Arc::new(Mutex::new(Spill::default()));
        let pace = Pace {
            progress: &|passed, total| (self.progress)("reading", passed, total),
            ..Pace::default()
        };
        let feed = self
            .pipeline
            .feed_to(|pending_chunks| Spill::fill(view.clone(), spill.clone(), pending_chunks))?;
        ranges.feed(feed, &pace).await?;
        let spill = std::mem::take(&mut *lock(&spill));
        // Compaction removes a key's earlier records together. So a gap hides nothing from a key whose
        // earlier record was read, unless compaction has run during the reading.
        let has_gaps = spill.partitions.values().any(|partition| partition.unread_gap().is_some());
        let may_have_changed =
            has_gaps && spill.has_merges && !topic_snapshot.compacted_logs().is_empty();
        if !may_have_changed || self.count_records(topic_snapshot).await? == spill.records {
            for partition in spill.partitions.values() {
                let gap =
                    partition.unread_gap().map(|gap| UnreadGap { before: partition.start, ..gap });
                partition.set_unread_gap(gap);
            }
        }
        Ok(spill)
    }

    async fn count_records(&self, topic_snapshot: &TopicSnapshot) -> Result<u64> {
        let mut count = 0;
        let ranges = RangeReader::whole(self.kafka, &topic_snapshot.partition_ranges)?;
        ranges
            .for_each(async |_, _| {
                count += 1;
                Ok(())
            })
            .await?;
        Ok(count)
    }

    /// Whether the keys have had records from elsewhere, such as an earlier topic of the same name.
    async fn has_other_logs(&self, topic_snapshot: &TopicSnapshot) -> Result<bool> {
        let known: Vec<_> = topic_snapshot
            .partition_ranges
            .iter()
            .map(|range| range.topic.log(range.number))
            .collect();
        for keyspace in topic_snapshot.keyspaces() {
            if self.pipeline.view().metadata().has_logs_besides(keyspace, &known).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn compare(
        &mut self,
        writer: &RowWriter,
        topic_snapshot: &TopicSnapshot,
        mut spill: Spill,
    ) -> Result<AuditCounts> {
        let shares = spill.take_shares()?;
        let expectation = Expectation::new(writer, &spill).await?;
        let mut comparison =
            Comparison { writer, findings: AuditCounts::default(), report: self.report };
        if !writer.is_dry_run() {
            let partitions: Vec<_> = topic_snapshot
                .partition_ranges
                .iter()
                .map(|range| range.reading(&(0..0), Pass::Whole))
                .collect();
            writer
                .view
                .metadata()
                .add_logs(partitions.iter().map(|partition| &**partition))
                .await?;
        }
        let total = shares.iter().flatten().count() as u64;
        for (done, share) in (1..).zip(shares.iter().flatten()) {
            expectation.compare_share(share, &mut comparison).await?;
            (self.progress)("comparing", done, total);
        }
        if !writer.is_dry_run() {
            expectation.enforce_floors().await?;
        }
        // A bad record may be the very one that names a key.
        let may_remove = !writer.is_dry_run() && spill.bad_records == 0;
        let (removed, left) =
            unmentioned::check(writer, topic_snapshot, &shares, may_remove).await?;
        comparison.findings.undeleted += removed;
        comparison.findings.repaired += removed;
        comparison.findings.unmentioned = left;
        Ok(AuditCounts { bad_records: spill.bad_records, ..comparison.findings })
    }
}
