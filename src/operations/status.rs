//! Reports how far a projection's consumers are, from what Kafka and Redis say.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use ifnewer_store::consumer::Checkpoint;
use serde::Serialize;

use super::partitioned_table::{Examiner, Search};
use super::silent_topics::SilentTopics;
use crate::group::lineage;
use crate::group::offsets::PartitionOffsets;
use crate::group::partition_status::PartitionStatus;
use crate::group::start_plan::{Facts, Plan};
use crate::group::stored_facts::{StoredFacts, Subject};
use crate::group::topics::{learn_partitioning, missing_topic};
use crate::kafka::api::{Catalog, Kafka, TopicPartition, Topics, partitions_of};
use crate::kafka::ranges::RangeReader;
use crate::runtime::clock::{age, now_ms};
use crate::view::View;
use crate::view::metadata::failure;
use crate::view::metadata::floor::Floor;
use crate::view::metadata::hold::HoldReason;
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
    /// Why large batches go through the guard's script too, which costs Redis more.
    pub why_not_direct: BTreeSet<String>,
    /// How many keys are held for each reason.
    pub held_keys: BTreeMap<HoldReason, u64>,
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
    stored: StoredFacts,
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

    /// Reads the current status.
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
        let mut topics = self.catalog.topics(&projection.topics)?;
        in_time(lineage::identify(&self.view, &mut topics)).await?;
        status.problems.extend(missing_topic(projection, &topics));
        let group = self.catalog.describe_group()?;
        status.consumers = group.members;
        // The commits come first, so that a checkpoint is lower only if Redis has lost something.
        let all_offsets = PartitionOffsets::read(&*self.catalog, &partitions_of(&topics), &topics)?;
        let commits = all_offsets.iter().filter_map(|offsets| offsets.commit_metadata.as_ref());
        status.why_not_direct.extend(commits.filter_map(|commit| commit.why_not_direct.clone()));
        status.why_not_direct.extend(projection.why_never_direct().map(String::from));
        let mut partition_ranges = self.partition_ranges(&topics, &all_offsets)?;
        let remembered = in_time(self.ask_redis(&status.group, &partition_ranges, &all_offsets))
            .await
            .unwrap_or_else(|error| {
                status.problems.push(format!("{error:#}; what it has lost is not shown"));
                status.is_uncertain = true;
                let as_committed = |offset| Checkpoint { offset, time_ms: now_ms() };
                let checkpoints =
                    all_offsets.iter().map(|offsets| offsets.committed.map(as_committed));
                checkpoints
                    .map(|checkpoint| StoredFacts {
                        checkpoint,
                        has_rows: true,
                        ..Default::default()
                    })
                    .map(|stored| Remembered { stored, ..Remembered::default() })
                    .collect()
            });
        let entities =
            partition_ranges.iter().map(|one| one.topic.newest().prefix()).zip(&remembered);
        for remembered in entities.collect::<BTreeMap<_, _>>().values() {
            for reason in HoldReason::ALL {
                let count = remembered.stored.floors.iter().map(|it| it.holds.of(reason)).max();
                if let Some(count @ 1..) = count {
                    *status.held_keys.entry(reason).or_default() += count;
                }
            }
        }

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
            in_time(adding).await?;
        }
        let times = self.times_of_next(&partition_ranges).await.unwrap_or_default();
        for (one, offsets) in status.partitions.iter_mut().zip(all_offsets) {
            let time = times.get(&(one.topic.clone(), one.partition)).copied();
            let lag = match one.lag_records {
                0 => Some(Duration::ZERO),
                _ => time.or(offsets.commit_metadata.map(|metadata| metadata.fresh_ms)).map(age),
            };
            one.lag_seconds = lag.map(|lag| lag.as_secs_f64());
            // Behind a compacted range, records may be older than the commit's time.
            let is_age_unknown = !self.is_member && one.lag_records > 0 && time.is_none();
            if is_age_unknown || lag.is_none_or(|lag| lag > LIVE_WITHIN) {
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
        mut all_offsets: &[PartitionOffsets],
    ) -> Result<Vec<PartitionRange>> {
        let mut partition_ranges = Vec::new();
        for (name, facts) in topics {
            let topic = Topic::new(&self.view, name, facts.id.clone(), facts.kept)?;
            let own = all_offsets.split_off(..facts.partitions as usize).unwrap_or_default();
            learn_partitioning(&topic, facts, own);
            partition_ranges.extend(
                (0..)
                    .zip(own)
                    .map(|(number, offsets)| offsets.partition_range(topic.clone(), number)),
            );
        }
        Ok(partition_ranges)
    }

    async fn ask_redis(
        &self,
        group: &str,
        partition_ranges: &[PartitionRange],
        all_offsets: &[PartitionOffsets],
    ) -> Result<Vec<Remembered>> {
        let subjects = partition_ranges.iter().zip(all_offsets).map(|(range, offsets)| Subject {
            topic: &range.topic,
            number: range.number,
            offsets,
        });
        let subjects: Vec<_> = subjects.collect();
        // The other requests would wait for a Redis that is away.
        self.view.store.ping().await?;
        let (all_stored, claim) =
            StoredFacts::read(&self.view.read_only(), group, &subjects).await?;
        let is_cache = self.view.projection.settings.is_cache();
        let evictions = claim.evictions().await.ok().filter(|_| !is_cache).unwrap_or(0);
        for (range, stored) in partition_ranges.iter().zip(&all_stored) {
            let needs_remedy = |floor: &Floor| floor.loss.is_some() || !floor.holds.is_empty();
            if range.number == 0 && stored.floors.iter().any(needs_remedy) {
                self.view.prepare_remedy(&range.topic).await?;
            }
        }
        let written = partition_ranges.iter().flat_map(|one| one.topic.written());
        let written: Vec<_> = written.map(|(keyspace, _)| keyspace).collect();
        let mut histories =
            MappingHistory::read_all(self.view.metadata(), &written).await?.into_iter();
        let remembered = all_stored.into_iter().map(|stored| {
            let mappings = histories.by_ref().take(stored.floors.len()).flatten().collect();
            Remembered { stored, evictions, mappings }
        });
        Ok(remembered.collect())
    }

    /// Each state that keeps a partition from being live whatever its lag, with its explanation.
    fn troubles(
        &self,
        topic: &Topic,
        offsets: &PartitionOffsets,
        plan: Option<&Plan>,
        Remembered { stored, evictions, mappings }: &Remembered,
    ) -> Vec<(PartitionStatus, String)> {
        use PartitionStatus::{CatchingUp, Degraded, Incomplete, Rebuilding};
        let projection = &self.view.projection;
        let remedy = self.view.remedy(topic);
        let mut troubles = Vec::new();
        for floor in &stored.floors {
            troubles.extend(floor.loss.as_ref().map(|loss| (Incomplete, loss.explain(&remedy))));
            troubles.extend(floor.holds.explain(&remedy).map(|why| (Degraded, why)));
            troubles.extend(floor.why_rebuilding().map(|why| (Rebuilding, why.to_owned())));
            if floor.holds.of(HoldReason::Waiting) > 0 {
                troubles.push((CatchingUp, "some keys wait for another partition".to_owned()));
            }
        }
        for history in mappings {
            troubles.extend(
                history.problem(&projection.advice, &remedy.target).map(|why| (Incomplete, why)),
            );
            if history.needs_masks() {
                let why = "the masks and drops are being applied to the stored rows";
                troubles.push((Rebuilding, why.to_owned()));
            }
        }
        if let Some(mut commit) = offsets.commit_metadata.clone() {
            commit.recovery.notice_evictions(*evictions, commit.fresh_ms);
            if commit.recovery.has_overdue_evictions() {
                let why =
                    "Redis has evicted keys that are not yet restored; give Redis more memory";
                troubles.push((Rebuilding, why.to_owned()));
            }
        }
        let Some(plan) = plan else { return troubles };
        if plan.deletes_first || plan.recovery.rebuild_until.is_some() || plan.lacks_floor(stored) {
            let why = "Redis lacks what was written before, until it is read again";
            troubles.push((Rebuilding, why.to_owned()));
        }
        // A prune by time ends a loss without a trace in the commits.
        let is_stored =
            stored.floors.iter().any(|it| it.loss.is_some() || it.pruned_before_ms.is_some());
        if let Some(lost) =
            plan.recovery.lost.filter(|_| !is_stored && projection.can_be_incomplete())
        {
            troubles.push((
                Incomplete,
                format!("{}; a running consumer will name the remedy", lost.cause),
            ));
        }
        troubles
    }

    /// Builds a partition's report with the same rules by which a consumer would open it.
    fn partition_report(
        &self,
        topics: &Topics,
        partition_range: &PartitionRange,
        offsets: &PartitionOffsets,
        remembered: Remembered,
        is_assigned: bool,
    ) -> PartitionReport {
        let projection = &self.view.projection;
        let topic = &partition_range.topic;
        let key_versions = self.view.key_versions.written();
        let deletes_kept = topics[&topic.name].deletes_kept;
        let plan =
            Facts::new(projection, &key_versions, offsets, &remembered.stored, deletes_kept).plan();
        let stopped = match &plan {
            Ok(_) => offsets.commit_metadata.as_ref().and_then(|metadata| metadata.stopped.clone()),
            Err(refusal) => Some(refusal.explain(&projection.advice)),
        };
        let plan = plan.ok();
        let mut troubles = self.troubles(topic, offsets, plan.as_ref(), &remembered);
        troubles.extend(stopped.map(|why| (PartitionStatus::Stopped, why)));
        troubles.sort_by_key(|(state, _)| std::cmp::Reverse(*state));
        troubles.dedup_by_key(|(state, _)| *state);
        let states = troubles.iter().map(|(state, _)| (*state, true));
        let state =
            PartitionStatus::among(states.chain([(PartitionStatus::NoConsumer, !is_assigned)]));
        // Only the worst state is explained, and held keys beside it.
        let is_told =
            |&(at, (state, _)): &(usize, &(_, _))| at == 0 || *state == PartitionStatus::Degraded;
        let reasons: Vec<_> = troubles
            .iter()
            .enumerate()
            .filter(is_told)
            .map(|(_, (_, why))| why.as_str())
            .rev()
            .collect();
        let running = offsets.commit_metadata.as_ref().filter(|_| is_assigned);
        let backfill = plan.as_ref().and_then(|plan| plan.recovery.backfill.clone());
        let backfilling = backfill.filter(|it| !it.is_done()).map(|it| it.versions);
        let offset =
            plan.map(|plan| plan.start.offset).or(offsets.committed).unwrap_or(offsets.earliest);
        PartitionReport {
            topic: topic.name.clone(),
            partition: partition_range.number,
            state,
            why: (!reasons.is_empty()).then(|| reasons.join(". Besides, ")),
            offset,
            end: offsets.end,
            lag_records: offsets.end.saturating_sub(offset),
            lag_seconds: None,
            records_per_second: running.map_or(0.0, |it| it.records_per_minute as f64 / 60.0),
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

async fn in_time<T>(asking: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(PATIENCE, asking).await.ok().context("Redis does not answer")?
}
