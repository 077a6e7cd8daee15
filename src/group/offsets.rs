//! Decides from a partition's offsets where it starts, or that it must not start.

use anyhow::Result;
use ifnewer_connectors::Advice;

use super::commit::{Commit, CommitMetadata};
use crate::kafka::api::{Catalog, OffsetAt, TopicPartition, Topics};
use crate::kafka::error::RequestError;

/// What to do when records were missed.
pub(crate) fn recovery_steps(advice: &Advice) -> String {
    format!(
        "Redis may hold outdated and deleted rows. To recover, stop the group and reset its \
         offsets to the earliest with kafka-consumer-groups; then {}, and run ifnewer prune",
        advice.resend_rows
    )
}

pub(crate) const LOST_BY_KAFKA: &str = "Kafka has lost records and will use their offsets again. \
    To recover, raise key_version and use a new kafka.group";

/// A partition's offsets.
#[derive(Debug, Clone, Default)]
pub(crate) struct PartitionOffsets {
    pub earliest: u64,
    pub committed: Option<u64>,
    pub commit_metadata: Option<CommitMetadata>,
    pub end: u64,
    /// The group has a commit that was made for another topic of this name.
    pub has_earlier_commit: bool,
}

/// Why a partition must not be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum StartRefusal {
    /// Its beginning has expired. This is its earliest offset.
    Partial(u64),
    Missed {
        next: u64,
        earliest: u64,
    },
    Ahead {
        next: u64,
        end: u64,
    },
    Unfoldable,
}

impl StartRefusal {
    /// The cause and its remedy.
    pub(crate) fn explain(self, advice: &Advice) -> String {
        match self {
            Self::Partial(earliest) => format!(
                "its beginning has expired (the earliest offset is {earliest}), so Redis would \
                 lack the rows that have not changed since. Give this projection a resync section, \
                 or set allow_partial_view = true to start all the same, and {} to bring those \
                 rows back",
                advice.resend_rows
            ),
            Self::Missed { next, earliest } => format!(
                "the offsets from {next} up to {earliest} expired before they were read. {}",
                recovery_steps(advice)
            ),
            Self::Ahead { next, end } => {
                format!("the group is at offset {next}, past the end at {end}, so {LOST_BY_KAFKA}")
            }
            Self::Unfoldable => "Redis lacks states that were folded from events which have \
                expired, so later events would give wrong states. Restore Redis from a newer \
                backup, or fill a new topic with all events"
                .into(),
        }
    }
}

impl PartitionOffsets {
    pub(crate) fn read(
        catalog: &dyn Catalog,
        partitions: &[TopicPartition],
        topics: &Topics,
    ) -> Result<Vec<Self>, RequestError> {
        // The offsets are read in this order so that a commit that moves meanwhile cannot seem to
        // be out of range.
        let earliest = catalog.offsets(partitions, OffsetAt::Beginning)?;
        let commits = Commit::read_with_earlier(catalog, partitions)?;
        let ends = catalog.offsets(partitions, OffsetAt::End)?;
        let offsets = |partition: &TopicPartition| {
            let any = commits.get(partition);
            let own = any.filter(|commit| !commit.is_of_earlier_topic(&partition.0, topics));
            Self {
                earliest: earliest.get(partition).copied().unwrap_or(0),
                committed: own.map(|commit| commit.offset),
                commit_metadata: own.and_then(|commit| commit.commit_metadata.clone()),
                end: ends.get(partition).copied().unwrap_or(u64::MAX),
                has_earlier_commit: any.is_some() && own.is_none(),
            }
        };
        Ok(partitions.iter().map(offsets).collect())
    }

    pub(crate) fn len(&self) -> u64 {
        self.end.saturating_sub(self.earliest)
    }

    pub(crate) fn start(&self, allow_partial_view: bool) -> Result<u64, StartRefusal> {
        let Self { earliest, end, .. } = *self;
        match self.committed {
            None if earliest > 0 && !allow_partial_view => Err(StartRefusal::Partial(earliest)),
            None => Ok(earliest),
            Some(next) if next < earliest => Err(StartRefusal::Missed { next, earliest }),
            Some(next) if next > end => Err(StartRefusal::Ahead { next, end }),
            Some(next) => Ok(next),
        }
    }
}
