//! Asks Redis what it knows about partitions, to plan where their readings begin.

use anyhow::Result;
use ifnewer_store::consumer::{Checkpoint, Claim};

use super::lineage::{self, Sighting};
use super::offsets::PartitionOffsets;
use crate::runtime::retry::retry_while_unavailable;
use crate::view::View;
use crate::view::metadata::floor::Floor;
use crate::view::topic::Topic;

/// A partition, and what Kafka says about it.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub topic: &'a Topic,
    pub number: i32,
    pub offsets: &'a PartitionOffsets,
}

/// What Redis knows of a partition. The default is an empty Redis.
#[derive(Debug, Clone, Default)]
pub(crate) struct StoredFacts {
    pub checkpoint: Option<Checkpoint>,
    /// The checkpoint of the backfill that [`PartitionOffsets::backfill`] returns.
    pub backfill_checkpoint: Option<Checkpoint>,
    /// Some group has written the partition to these keys.
    pub has_rows: bool,
    /// It has been written to every key version that is written now.
    pub has_all_versions: bool,
    /// Its topic has replaced another.
    pub is_successor: bool,
    /// The floor of each key version that is written, oldest first.
    pub floors: Vec<Floor>,
    /// The partition's offset in the newest key version's cut.
    pub cut_before: Option<u64>,
}

impl StoredFacts {
    /// Returns the facts of each of `subjects`, and a claim on their checkpoints. The partitions of
    /// one topic must follow each other. It records the topics, unless `view` is read-only.
    pub(crate) async fn read(
        view: &View,
        group: &str,
        subjects: &[Subject<'_>],
    ) -> Result<(Vec<Self>, Claim)> {
        let key_versions = view.key_versions.written();
        let mut checkpoint_logs = Vec::new();
        let mut written_logs = Vec::new();
        for &Subject { topic, number, offsets } in subjects {
            let log = topic.log(number);
            let backfill_log = offsets.backfill(&key_versions).map_or(log, |it| it.log(log));
            checkpoint_logs.extend([log, backfill_log]);
            written_logs.extend(topic.keyspaces.iter().map(|keyspace| (keyspace, log)));
        }
        let name = view.projection.identity.checkpoint_name(group);
        let (checkpoints, claim) =
            retry_while_unavailable(None, || view.store.checkpoints(&name, &checkpoint_logs))
                .await?;

        let topics: Vec<_> = subjects.chunk_by(|a, b| a.topic.name == b.topic.name).collect();
        let sightings: Vec<_> = topics.iter().map(|subjects| sighting(subjects)).collect();
        let written: Vec<Vec<_>> = topics
            .iter()
            .map(|it| it[0].topic.written().map(|(keyspace, _)| keyspace).collect())
            .collect();
        let all_written = written.concat();
        let (succeeding, names, floors) = tokio::try_join!(
            biased;
            lineage::register(view, group, &sightings),
            view.metadata().topics_of(&written_logs),
            Floor::read_all(view.metadata(), &all_written),
        )?;

        let mut checkpoints = checkpoints.into_iter();
        let mut names = names.into_iter();
        let mut floors = floors.into_iter();
        let mut all = Vec::new();
        for ((subjects, succeeding), keyspaces) in topics.into_iter().zip(succeeding).zip(written) {
            let floors: Vec<_> = floors.by_ref().take(keyspaces.len()).collect();
            for &Subject { topic, number, .. } in subjects {
                let mut facts = Self {
                    checkpoint: checkpoints.next().flatten(),
                    backfill_checkpoint: checkpoints.next().flatten(),
                    has_rows: false,
                    has_all_versions: true,
                    is_successor: number < succeeding,
                    cut_before: floors.last().and_then(|it| it.cut.swept.offset(topic.log(number))),
                    floors: floors.clone(),
                };
                for (output, name) in topic.outputs.iter().zip(&mut names) {
                    facts.has_rows |= name.is_some();
                    facts.has_all_versions &= name.is_some() || !output.key_version.takes_rows();
                }
                all.push(facts);
            }
        }
        Ok((all, claim))
    }
}

fn sighting<'a>(subjects: &[Subject<'a>]) -> Sighting<'a> {
    let topic = subjects[0].topic;
    let highest = subjects.iter().map(|subject| subject.number + 1).max().unwrap_or(0);
    Sighting {
        name: &topic.name,
        id: &topic.id,
        partitions: topic.partition_count().max(highest),
        has_earlier_commit: subjects.iter().any(|subject| subject.offsets.has_earlier_commit),
    }
}
