//! What Kafka says about offsets.

use std::collections::BTreeMap;

use ifnewer_store::Checkpoint;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};

use super::catalog::{Failure, Topics};
use super::client::REQUEST_TIMEOUT;
use super::{Catalog, Place};
use crate::pipeline::{Memo, Partition, Pass};

/// A commit holds 4 KB by default.
const MAX_REASON_BYTES: usize = 700;

pub(crate) type Offsets = BTreeMap<Place, u64>;

/// What ifnewer's commits carry. An offset that was set by another tool has none.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Note {
    /// So that the commit cannot pass for one of a later topic of the same name.
    topic_id: String,
    pub fresh_ms: i64,
    /// The pass of deletes from this offset on has not ended.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deletes_first: bool,
    /// Why the partition is stopped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopped: Option<String>,
    #[serde(flatten)]
    pub memo: Memo,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Commit {
    pub offset: u64,
    pub note: Option<Note>,
}

/// Every partition of `topics`.
pub(super) fn places(topics: &Topics) -> Vec<Place> {
    topics
        .iter()
        .flat_map(|(name, facts)| (0..facts.partitions).map(|number| (name.clone(), number)))
        .collect()
}

pub(super) fn place(partition: &Partition) -> Place {
    (partition.topic.name.clone(), partition.number)
}

pub(super) fn list(
    offsets: impl IntoIterator<Item = (Place, Offset)>,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for ((topic, number), offset) in offsets {
        list.add_partition(&topic, number).set_offset(offset)?;
    }
    Ok(list)
}

/// The same offset for each of `places`.
pub(super) fn list_at(places: &[Place], offset: Offset) -> KafkaResult<TopicPartitionList> {
    list(places.iter().map(|place| (place.clone(), offset)))
}

impl Commit {
    pub(super) fn of(partition: &Partition, Checkpoint { offset, time_ms }: Checkpoint) -> Self {
        let cut = |why: &str| why[..why.floor_char_boundary(MAX_REASON_BYTES)].to_owned();
        let note = Note {
            topic_id: partition.topic.id.clone(),
            fresh_ms: time_ms,
            deletes_first: partition.pass != Pass::Whole,
            stopped: partition.why_stopped().map(|why| cut(&why.replace(char::is_control, " "))),
            memo: partition.memo().at(offset),
        };
        Self { offset, note: Some(note) }
    }

    pub(super) fn add_to(
        &self,
        list: &mut TopicPartitionList,
        (topic, number): &Place,
    ) -> anyhow::Result<()> {
        let mut entry = list.add_partition(topic, *number);
        entry.set_metadata(serde_json::to_string(&self.note)?);
        Ok(entry.set_offset(Offset::Offset(self.offset.cast_signed()))?)
    }
}

impl Catalog {
    /// `at` is the beginning, the end of what is committed, or a time. A partition that has no
    /// record from that time on is left out.
    pub(super) fn offsets(&self, places: &[Place], at: Offset) -> Result<Offsets, Failure> {
        let answers =
            self.ask(places, at, |list| self.client.offsets_for_times(list, REQUEST_TIMEOUT))?;
        Ok(answers.into_iter().map(|(place, commit)| (place, commit.offset)).collect())
    }

    /// The group's offsets. A partition without one is left out.
    pub(super) fn committed(
        &self,
        places: &[Place],
        topics: &Topics,
    ) -> Result<BTreeMap<Place, Commit>, Failure> {
        let mut commits = self.ask(places, Offset::Invalid, |list| {
            self.client.committed_offsets(list, REQUEST_TIMEOUT)
        })?;
        commits.retain(|(topic, _), commit| {
            commit
                .note
                .as_ref()
                .zip(topics.get(topic))
                .is_none_or(|(note, facts)| note.topic_id == facts.id)
        });
        Ok(commits)
    }

    fn ask(
        &self,
        places: &[Place],
        at: Offset,
        request: impl FnOnce(TopicPartitionList) -> KafkaResult<TopicPartitionList>,
    ) -> Result<BTreeMap<Place, Commit>, Failure> {
        let mut offsets = BTreeMap::new();
        if places.is_empty() {
            return Ok(offsets);
        }
        let answers =
            list_at(places, at).and_then(request).map_err(|error| self.failure(&error))?;
        for answer in answers.elements() {
            answer.error().map_err(|error| self.failure(&error))?;
            if let Offset::Offset(offset) = answer.offset() {
                let commit = Commit {
                    offset: offset.cast_unsigned(),
                    note: serde_json::from_str(answer.metadata()).ok(),
                };
                offsets.insert((answer.topic().to_owned(), answer.partition()), commit);
            }
        }
        Ok(offsets)
    }
}
