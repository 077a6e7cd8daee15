//! ifnewer's commits, whose metadata keeps what must outlive a loss of data in Redis.

use std::collections::BTreeMap;

use anyhow::Result;
use ifnewer_store::consumer::Checkpoint;
use serde::{Deserialize, Serialize};

use crate::kafka::api::{Catalog, CommittedOffset, TopicPartition, Topics};
use crate::kafka::error::RequestError;
use crate::view::partition::{Partition, Pass};
use crate::view::recovery::RecoveryState;

/// The reason is cut because Kafka allows 4 KB of metadata in a commit by default.
const MAX_REASON_BYTES: usize = 700;

/// What ifnewer's commits carry. An offset that was set by another tool has none.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CommitMetadata {
    /// The id keeps the commit from being mistaken for one of a later topic with the same name.
    topic_id: String,
    pub fresh_ms: i64,
    /// The pass of deletes from this offset on has not ended.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deletes_first: bool,
    /// How fast its offset has moved since the commit before.
    #[serde(default)]
    pub records_per_minute: u64,
    /// Why its topic's writes cannot skip the guard.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub why_not_direct: Option<String>,
    /// Why the partition is stopped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopped: Option<String>,
    #[serde(flatten)]
    pub recovery: RecoveryState,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Commit {
    pub offset: u64,
    pub commit_metadata: Option<CommitMetadata>,
}

impl CommitMetadata {
    /// What stands in for a commit that is gone, where Redis has a checkpoint from `fresh_ms`.
    pub(super) fn of_checkpoint(fresh_ms: i64, recovery: RecoveryState) -> Self {
        Self { fresh_ms, deletes_first: true, recovery, ..Self::default() }
    }
}

impl Commit {
    pub(crate) fn of(
        partition: &Partition,
        Checkpoint { offset, time_ms }: Checkpoint,
        records_per_minute: u64,
    ) -> Self {
        let cut = |why: &str| why[..why.floor_char_boundary(MAX_REASON_BYTES)].to_owned();
        let commit_metadata = CommitMetadata {
            topic_id: partition.topic.id.clone(),
            fresh_ms: time_ms,
            deletes_first: partition.pass != Pass::Whole,
            records_per_minute,
            stopped: partition.why_stopped().map(|why| cut(&why.replace(char::is_control, " "))),
            why_not_direct: partition.topic.why_not_direct(),
            recovery: partition.recovery().at(offset),
        };
        Self { offset, commit_metadata: Some(commit_metadata) }
    }

    pub(crate) fn encode(&self) -> anyhow::Result<CommittedOffset> {
        Ok(CommittedOffset {
            offset: self.offset,
            metadata: serde_json::to_string(&self.commit_metadata)?,
        })
    }

    /// The group's commits. A partition is left out if it has none, or only one that was made for
    /// an earlier topic of the same name.
    pub(crate) fn read_all(
        catalog: &dyn Catalog,
        partitions: &[TopicPartition],
        topics: &Topics,
    ) -> Result<BTreeMap<TopicPartition, Self>, RequestError> {
        let mut commits = Self::read_with_earlier(catalog, partitions)?;
        commits.retain(|(topic, _), commit| !commit.is_of_earlier_topic(topic, topics));
        Ok(commits)
    }

    pub(super) fn read_with_earlier(
        catalog: &dyn Catalog,
        partitions: &[TopicPartition],
    ) -> Result<BTreeMap<TopicPartition, Self>, RequestError> {
        let commits = catalog.committed(partitions)?.into_iter().map(|(partition, committed)| {
            let commit_metadata = serde_json::from_str(&committed.metadata).ok();
            (partition, Self { offset: committed.offset, commit_metadata })
        });
        Ok(commits.collect())
    }

    /// Whether it was made for another topic than the one that is called `name` now.
    pub(super) fn is_of_earlier_topic(&self, name: &str, topics: &Topics) -> bool {
        let both = self.commit_metadata.as_ref().zip(topics.get(name));
        both.is_some_and(|(commit_metadata, facts)| commit_metadata.topic_id != facts.id)
    }
}
