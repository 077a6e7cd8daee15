//! A projection's partitions at one moment, for the commands that read beside its consumers.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use ifnewer_store::consumer::{Checkpoint, Claim};
use ifnewer_store::{Keyspace, Log};
use jiff::Timestamp;
use tokio::time::Instant;

use super::commit::Commit;
use super::lineage;
use super::offsets::PartitionOffsets;
use super::topics::{admit_topic, learn_partitioning, missing_topic};
use crate::kafka::api::{Catalog, Kafka, OffsetAt, Offsets, TopicPartition, Topics, partitions_of};
use crate::kafka::ask_kafka;
use crate::kafka::error::RequestError;
use crate::runtime::clock::now_ms;
use crate::runtime::retry::PATIENCE;
use crate::view::View;
use crate::view::metadata::cut::Cut;
use crate::view::partition::Pass;
use crate::view::partition_range::PartitionRange;
use crate::view::topic::Topic;

/// This is longer than consumers take to commit and to rebalance.
const STANDSTILL: Duration = Duration::from_secs(5);

impl PartitionOffsets {
    pub(crate) fn partition_range(&self, topic: Arc<Topic>, number: i32) -> PartitionRange {
        let Self { earliest, committed, end, .. } = *self;
        PartitionRange {
            topic,
            number,
            earliest,
            committed,
            end,
            recovery: self.commit_metadata.clone().map(|commit_metadata| commit_metadata.recovery),
        }
    }
}

pub(crate) struct TopicSnapshot {
    pub partition_ranges: Vec<PartitionRange>,
    catalog: Arc<dyn Catalog>,
    topics: Topics,
}

impl TopicSnapshot {
    /// Takes a snapshot of the topics that feed `entity`, or of all the projection's topics.
    pub(crate) async fn take(kafka: &dyn Kafka, view: &View, entity: Option<&str>) -> Result<Self> {
        let projection = &view.projection;
        let catalog = kafka.catalog()?;
        let mut topics = ask_kafka(Some(PATIENCE), || catalog.topics(&projection.topics)).await?;
        if let Some(problem) = missing_topic(projection, &topics) {
            bail!(problem);
        }
        topics.retain(|name, _| {
            entity.is_none_or(|entity| projection.identity.entity_of(name) == entity)
        });
        ensure!(!topics.is_empty(), "no topic feeds the entity {}", entity.unwrap_or_default());

        lineage::identify(view, &mut topics).await?;
        let mut snapshot = Self { partition_ranges: Vec::new(), catalog, topics };
        let mut all_offsets = snapshot
            .ask(|catalog, partitions| {
                PartitionOffsets::read(catalog, partitions, &snapshot.topics)
            })
            .await?
            .into_iter();
        for (name, facts) in &snapshot.topics {
            let topic = admit_topic(view, name, facts)?;
            let own: Vec<_> = all_offsets.by_ref().take(facts.partitions as usize).collect();
            learn_partitioning(&topic, facts, &own);
            snapshot.partition_ranges.extend(
                (0..)
                    .zip(own)
                    .map(|(number, offsets)| offsets.partition_range(topic.clone(), number)),
            );
        }
        Ok(snapshot)
    }

    /// Fails if a topic has been created again since. A reader notices that only from its own start.
    pub(crate) async fn ensure_same_topics(&self, view: &View) -> Result<()> {
        let now = ask_kafka(None, || self.catalog.topics(&view.projection.topics)).await?;
        for (name, then) in self.topics.iter().filter(|(_, facts)| facts.has_id) {
            let is_same = now.get(name).is_some_and(|facts| facts.id == then.id);
            ensure!(is_same, "the topic {name} has been deleted meanwhile; run it again");
        }
        Ok(())
    }

    pub(crate) fn topics(&self) -> impl Iterator<Item = &Topic> {
        self.partition_ranges.iter().filter(|range| range.number == 0).map(|range| &*range.topic)
    }

    /// Returns the keyspaces of all topics. A keyspace that several topics feed appears once for
    /// each.
    pub(crate) fn keyspaces(&self) -> impl Iterator<Item = &Keyspace> {
        self.topics().flat_map(|topic| &topic.keyspaces)
    }

    /// Each log that feeds the same keys as `topic`, with its earliest offset.
    pub(crate) fn beginnings(&self, topic: &Topic) -> Vec<(Log, u64)> {
        let own = self.partition_ranges.iter().filter(|it| it.topic.newest() == topic.newest());
        own.map(|it| (it.topic.log(it.number), it.earliest)).collect()
    }

    /// Each log's end.
    pub(crate) fn ends(&self) -> Cut {
        self.partition_ranges.iter().map(|it| (it.topic.log(it.number), it.end)).collect()
    }

    /// Asks how many offsets have been added to the partitions since the snapshot was taken.
    pub(crate) async fn growth(&self) -> Result<u64> {
        let ends =
            self.ask(|catalog, partitions| catalog.offsets(partitions, OffsetAt::End)).await?;
        let before: u64 = self.partition_ranges.iter().map(|range| range.end).sum();
        Ok(ends.values().sum::<u64>().saturating_sub(before))
    }

    /// How many consumers are in the group.
    pub(crate) async fn members(&self) -> Result<usize> {
        Ok(self.ask(|catalog, _| catalog.describe_group()).await?.members)
    }

    async fn ask<T>(
        &self,
        request: impl Fn(&dyn Catalog, &[TopicPartition]) -> Result<T, RequestError>,
    ) -> Result<T> {
        let partitions = partitions_of(&self.topics);
        ask_kafka(Some(PATIENCE), || request(&*self.catalog, &partitions)).await
    }

    pub(crate) fn compacted_logs(&self) -> Vec<Log> {
        let compacted = self
            .partition_ranges
            .iter()
            .filter(|range| self.topics[&range.topic.name].assumed_deletes_kept().is_some());
        compacted.map(|range| range.topic.log(range.number)).collect()
    }

    /// Each partition's first offset from `time` on, if it has one.
    pub(crate) async fn offsets_at(&self, time: Timestamp) -> Result<Offsets> {
        self.ask(|catalog, partitions| {
            catalog.offsets(partitions, OffsetAt::Time(time.as_millisecond()))
        })
        .await
    }

    /// Waits for the group to reach the end offsets, for as long as it makes progress. Returns its
    /// remaining lag.
    pub(crate) async fn await_consumers(&self) -> Result<u64> {
        let mut least = u64::MAX;
        let mut last_moved = Instant::now();
        loop {
            let commits = self
                .ask(|catalog, partitions| Commit::read_all(catalog, partitions, &self.topics))
                .await?;
            let done = |range: &PartitionRange| {
                commits.get(&range.topic_partition()).map_or(range.earliest, |commit| commit.offset)
            };
            let behind = self
                .partition_ranges
                .iter()
                .map(|range| range.end.saturating_sub(done(range)))
                .sum();
            if behind < least {
                least = behind;
                last_moved = Instant::now();
            }
            if behind == 0 || last_moved.elapsed() > STANDSTILL {
                return Ok(behind);
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    /// Claims the group's checkpoints without moving them, for [`Self::commit_ends`].
    pub(crate) async fn claim(&self, kafka: &dyn Kafka, view: &View) -> Result<Claim> {
        let name = view.projection.identity.checkpoint_name(kafka.group());
        let logs: Vec<_> = self.partition_ranges.iter().map(|it| it.topic.log(it.number)).collect();
        let (found, claim) = view.store.checkpoints(&name, &logs).await?;
        let found =
            found.into_iter().map(|found| found.unwrap_or(Checkpoint { offset: 0, time_ms: 0 }));
        claim.advance(&logs.into_iter().zip(found).collect::<Vec<_>>()).await?;
        Ok(claim)
    }

    /// Moves the checkpoints and the group's commits to the end offsets. Kafka refuses that while
    /// the group has members.
    pub(crate) async fn commit_ends(&self, view: &View, claim: &Claim) -> Result<()> {
        let mut offsets = Vec::new();
        let mut ends = Vec::new();
        for range in &self.partition_ranges {
            let end = Checkpoint { offset: range.end, time_ms: now_ms() };
            let partition = range.reading(&(0..0), Pass::Whole);
            partition.recovery().describe_writer(view, &range.topic);
            offsets.push((range.topic_partition(), Commit::of(&partition, end, 0).encode()?));
            ends.push((partition.log, end));
        }
        ensure!(
            claim.advance(&ends).await?,
            "Redis may have lost writes meanwhile, or a consumer is running; stop it, and try again"
        );
        let committed = self.catalog.commit(&offsets);
        committed.context("cannot move the group's offsets; stop ifnewer run, and try again")
    }
}
