//! Reports how far a projection's consumers are, from what Kafka and Redis say.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use ifnewer_store::consumer::Checkpoint;
use serde::Serialize;

use super::partitioned_table::{Examiner, Search};
use super::silent_topics::SilentTopics;
use crate::group::offsets::PartitionOffsets;
use crate::group::partition_status::PartitionStatus;
use crate::group::start_plan::Facts;
use crate::group::topics::missing_topic;
use crate::kafka::api::{Catalog, Kafka, TopicPartition, Topics, partitions_of};
use crate::kafka::ranges::RangeReader;
use crate::runtime::clock::{age, now_ms};
use crate::view::View;
use crate::view::metadata::failure;
use crate::view::metadata::floor::Floor;
use crate::view::metadata::loss::Loss;
use crate::view::metadata::mapping_history::MappingHistory;
use crate::view::partition::{LIVE_WITHIN, Pass};
use crate::view::partition_range::PartitionRange;
use crate::view::topic::Topic;

const PATIENCE: Duration = Duration::from_secs(5);

/// A projection at one moment.
#[derive(Default, Serialize)]
pub(crate) struct GroupStatus {
    pub projection: String,
    pub group: String,
    pub consumers: usize,
    /// What could not be found out, or concerns all partitions.
    pub problems: Vec<String>,
    pub partitions: Vec<PartitionReport>,
    /// Kafka or Redis has not answered, so the partitions may be worse off than they are shown.
    #[serde(skip)]
    pub is_uncertain: bool,
}

#[derive(Serialize)]
pub(crate) struct PartitionReport {
    pub topic: String,
    pub partition: i32,
    pub state: PartitionStatus,
    pub why: Option<String>,
    /// The first record that Redis is not known to have.
    pub offset: u64,
    pub end: u64,
    pub lag_records: u64,
    /// That record's age, if it can be read.
    pub lag_seconds: Option<f64>,
    pub records_per_second: f64,
    pub tombstone_seconds: u64,
    /// The key versions that have yet to get the partition's earlier records.
    #[serde(skip)]
    pub backfilling: BTreeSet<u32>,
}

impl GroupStatus {
    /// Gives the partitions of `topic` a further reason not to be live.
    fn add_cause(&mut self, topic: &str, state: PartitionStatus, why: &str) {
        for report in self.partitions.iter_mut().filter(|report| report.topic == topic) {
            if report.why.is_none() || report.state < state {
                report.why = Some(why.to_owned());
            }
            report.state = report.state.max(state);
        }
    }
}

/// What Redis knows of a partition.
#[derive(Default)]
struct Remembered {
    checkpoint: Option<Checkpoint>,
    loss: Option<Loss>,
    /// How many keys Redis has evicted, if that matters to the projection.
    evictions: u64,
    /// One for each key version that is written.
    mappings: Vec<MappingHistory>,
}

pub(crate) struct StatusReader {
    kafka: Arc<dyn Kafka>,
    catalog: Arc<dyn Catalog>,
    view: View,
    /// A member of the group takes the lag from the commits, and leaves the samples to its sampler.
    is_member: bool,
    silent_topics: SilentTopics,
}

impl StatusReader {
    pub(crate) fn new(kafka: Arc<dyn Kafka>, view: View) -> Result<Self> {
        let catalog = kafka.catalog()?;
        Ok(Self { is_member: false, ..Self::for_member(kafka, catalog, view) })
    }

    /// A reader that is cheap enough for a member of the group to use every few seconds.
    pub(crate) fn for_member(kafka: Arc<dyn Kafka>, catalog: Arc<dyn Catalog>, view: View) -> Self {
        Self { kafka, catalog, view, is_member: true, silent_topics: SilentTopics::default() }
    }

    /// Reads the current status. It leaves the rates at zero.
    pub(crate) async fn read(&self) -> GroupStatus {
        let projection = self.view.projection.name.clone();
        let group = self.kafka.group().to_owned();
        let mut status = GroupStatus { projection, group, ..GroupStatus::default() };
        if let Err(error) = self.fill(&mut status).await {
            status.problems.push(format!("{error:#}"));
            status.is_uncertain = true;
        }
        if !status.is_uncertain
            && let Ok(Ok(Some(cause))) =
                tokio::time::timeout(PATIENCE, failure::read(&self.view)).await
        {
            status.problems.push(format!("a consumer has failed, and keeps trying: {cause}"));
        }
        status
    }

    async fn fill(&self, status: &mut GroupStatus) -> Result<()> {
        let projection = &self.view.projection;
        let topics = self.catalog.topics(&projection.topics)?;
        status.problems.extend(missing_topic(projection, &topics));
        let group = self.catalog.describe_group()?;
        status.consumers = group.members;
        // The commits come first, so that a checkpoint is lower only if Redis has lost something.
        let all_offsets = PartitionOffsets::read(&*self.catalog, &partitions_of(&topics), &topics)?;
        let mut partition_ranges = self.partition_ranges(&topics, &all_offsets)?;
        let remembered =
            self.ask_redis(&status.group, &partition_ranges).await.unwrap_or_else(|error| {
                status.problems.push(format!("{error:#}; what it has lost is not shown"));
                status.is_uncertain = true;
                let as_committed = |offset| Checkpoint { offset, time_ms: now_ms() };
                let checkpoints =
                    all_offsets.iter().map(|offsets| offsets.committed.map(as_committed));
                checkpoints
                    .map(|checkpoint| Remembered { checkpoint, ..Remembered::default() })
                    .collect()
            });

        for ((partition_range, offsets), remembered) in
            partition_ranges.iter_mut().zip(&all_offsets).zip(remembered)
        {
            let is_assigned = group.assigned.contains(&partition_range.topic_partition());
            let report =
                self.partition_report(&topics, partition_range, offsets, remembered, is_assigned);
            partition_range.committed = Some(report.offset);
            status.partitions.push(report);
        }
        if !status.is_uncertain {
            self.add_silent_topics(status, &topics).await?;
        }
        if !status.is_uncertain && !self.is_member {
            let adding = self.add_vanished_rows(status, &partition_ranges);
            tokio::time::timeout(PATIENCE, adding).await.context("Redis does not answer")??;
        }
        let times = self.times_of_next(&partition_ranges).await.unwrap_or_default();
        for (one, offsets) in status.partitions.iter_mut().zip(all_offsets) {
            let time = times.get(&(one.topic.clone(), one.partition)).copied();
            let lag = match one.lag_records {
                0 => Some(Duration::ZERO),
                _ => time.or(offsets.commit_metadata.map(|metadata| metadata.fresh_ms)).map(age),
            };
            one.lag_seconds = lag.map(|lag| lag.as_secs_f64());
            if lag.is_none_or(|lag| lag > LIVE_WITHIN) {
                one.state = one.state.max(PartitionStatus::CatchingUp);
            }
        }
        Ok(())
    }

    async fn add_silent_topics(&self, status: &mut GroupStatus, topics: &Topics) -> Result<()> {
        let mut ends = BTreeMap::new();
        for report in &status.partitions {
            *ends.entry(report.topic.as_str()).or_default() += report.end;
        }
        let examiner = Examiner {
            kafka: &*self.kafka,
            catalog: &*self.catalog,
            projection: &self.view.projection,
            search: Search::SimilarNames,
        };
        let finding =
            self.silent_topics.find(&examiner, &self.view, (topics, &ends), self.is_member);
        for (topic, why) in finding.await? {
            status.add_cause(&topic, PartitionStatus::Incomplete, &why);
        }
        Ok(())
    }

    /// Checks the samples of rows, so that the status need not wait for the consumers to do so.
    async fn add_vanished_rows(
        &self,
        status: &mut GroupStatus,
        partition_ranges: &[PartitionRange],
    ) -> Result<()> {
        let topics = partition_ranges.iter().filter(|it| it.number == 0).map(|it| &it.topic);
        let written =
            topics.flat_map(|topic| topic.written().map(move |(it, _)| (&topic.name, it)));
        let (names, keyspaces): (Vec<_>, Vec<_>) = written.unzip();
        for index in self.view.with_vanished_rows(&status.group, &keyspaces).await? {
            let why = "rows have vanished from Redis, and a consumer will restore them";
            status.add_cause(names[index], PartitionStatus::Rebuilding, why);
        }
        Ok(())
    }

    fn partition_ranges(
        &self,
        topics: &Topics,
        all_offsets: &[PartitionOffsets],
    ) -> Result<Vec<PartitionRange>> {
        let mut all_offsets = all_offsets.iter();
        let mut partition_ranges = Vec::new();
        for (name, facts) in topics {
            let topic = Topic::new(&self.view, name, facts.id.clone(), facts.kept)?;
            let own = (0..facts.partitions).zip(&mut all_offsets);
            partition_ranges.extend(
                own.map(|(number, offsets)| offsets.partition_range(topic.clone(), number)),
            );
        }
        Ok(partition_ranges)
    }

    async fn ask_redis(
        &self,
        group: &str,
        partition_ranges: &[PartitionRange],
    ) -> Result<Vec<Remembered>> {
        let View { store, projection, .. } = &self.view;
        let logs: Vec<_> = partition_ranges.iter().map(|one| one.topic.log(one.number)).collect();
        let newest: Vec<_> = partition_ranges.iter().map(|one| one.topic.newest()).collect();
        let asking = async {
            let (checkpoints, claim) =
                store.checkpoints(&projection.identity.checkpoint_name(group), &logs).await?;
            let evictions =
                claim.evictions().await.ok().filter(|_| !projection.settings.is_cache());
            let floors = Floor::read_all(self.view.metadata(), &newest).await?;
            let written = partition_ranges.iter().flat_map(|one| one.topic.written());
            let written: Vec<_> = written.map(|(keyspace, _)| keyspace).collect();
            let mut histories =
                MappingHistory::read_all(self.view.metadata(), &written).await?.into_iter();
            let mut remembered = Vec::new();
            for ((partition_range, checkpoint), floor) in
                partition_ranges.iter().zip(checkpoints).zip(floors)
            {
                if partition_range.number == 0 && (floor.loss.is_some() || !floor.holds.is_empty())
                {
                    self.view.prepare_remedy(&partition_range.topic).await?;
                }
                let own = histories.by_ref().take(partition_range.topic.written().count());
                remembered.push(Remembered {
                    checkpoint,
                    evictions: evictions.unwrap_or(0),
                    loss: floor.loss,
                    mappings: own.flatten().collect(),
                });
            }
            Ok(remembered)
        };
        let answer = tokio::time::timeout(PATIENCE, asking).await;
        answer.ok().context("Redis does not answer")?
    }

    /// Builds a partition's report with the same rules by which a consumer would open it.
    fn partition_report(
        &self,
        topics: &Topics,
        partition_range: &PartitionRange,
        offsets: &PartitionOffsets,
        Remembered { checkpoint, evictions, loss, mappings }: Remembered,
        is_assigned: bool,
    ) -> PartitionReport {
        let projection = &self.view.projection;
        let topic = &partition_range.topic;
        let key_versions = self.view.key_versions.written();
        let deletes_kept = topics[&topic.name].deletes_kept;
        let plan = Facts::new(projection, &key_versions, offsets, checkpoint, deletes_kept).plan();
        let stopped = match &plan {
            Ok(_) => offsets.commit_metadata.as_ref().and_then(|metadata| metadata.stopped.clone()),
            Err(refusal) => Some(refusal.explain(&projection.advice)),
        };
        let plan = plan.ok();
        let target = projection.target_of(&topic.name);
        let lost = loss.map(|loss| loss.explain(&self.view.remedy(topic)));
        let incomplete =
            lost.or_else(|| mappings.iter().find_map(|it| it.problem(&projection.advice, &target)));
        let rebuilding = plan
            .as_ref()
            .filter(|plan| plan.deletes_first || plan.recovery.rebuild_until.is_some());
        let rebuilding =
            rebuilding.map(|_| "Redis lacks what was written before, until it is read again");
        let is_masking = mappings.iter().any(MappingHistory::needs_masks);
        let rebuilding = rebuilding
            .or(is_masking.then_some("the masks and drops are being applied to the stored rows"));
        let has_overdue_evictions = offsets.commit_metadata.clone().is_some_and(|mut commit| {
            commit.recovery.notice_evictions(evictions, commit.fresh_ms);
            commit.recovery.has_overdue_evictions()
        });
        let rebuilding = rebuilding.or(has_overdue_evictions
            .then_some("Redis has evicted keys that are not yet restored; give Redis more memory"));
        let state = PartitionStatus::among([
            (PartitionStatus::Rebuilding, rebuilding.is_some()),
            (PartitionStatus::Incomplete, incomplete.is_some()),
            (PartitionStatus::NoConsumer, !is_assigned),
            (PartitionStatus::Stopped, stopped.is_some()),
        ]);
        let backfill = plan.as_ref().and_then(|plan| plan.recovery.backfill.clone());
        let backfilling = backfill.filter(|it| !it.is_done()).map(|it| it.versions);
        let offset =
            plan.map(|plan| plan.start.offset).or(offsets.committed).unwrap_or(offsets.earliest);
        PartitionReport {
            topic: topic.name.clone(),
            partition: partition_range.number,
            state,
            why: stopped.or(incomplete).or(rebuilding.map(String::from)),
            offset,
            end: offsets.end,
            lag_records: offsets.end.saturating_sub(offset),
            lag_seconds: None,
            records_per_second: 0.0,
            tombstone_seconds: topic.tombstone_ttl().as_secs(),
            backfilling: backfilling.unwrap_or_default(),
        }
    }

    /// The timestamp of the first record from each commit on.
    async fn times_of_next(
        &self,
        partition_ranges: &[PartitionRange],
    ) -> Result<BTreeMap<TopicPartition, i64>> {
        let ranges = partition_ranges.iter().map(|one| {
            let next = one.committed.unwrap_or(0).max(one.earliest);
            // Transaction markers may come first.
            (one, next..one.end.min(next + 8), Pass::Whole)
        });
        let ranges: Vec<_> = ranges.filter(|(_, range, _)| !range.is_empty()).collect();
        let mut times = BTreeMap::new();
        if !self.is_member && !ranges.is_empty() {
            let ranges = RangeReader::new(&*self.kafka, ranges)?;
            let mut cursor = ranges.cursor()?;
            while let Some(record) = cursor.next_record().await? {
                if let Some(time) = record.ts.filter(|&time| time > 0) {
                    times.entry((record.topic, record.partition.cast_signed())).or_insert(time);
                }
            }
        }
        Ok(times)
    }
}
