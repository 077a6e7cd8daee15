//! Builds librdkafka's lists of partitions.

use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};

use crate::kafka::api::{CommittedOffset, Offsets, TopicPartition};

/// The same offset for each of `partitions`.
pub(crate) fn all_at(
    partitions: &[TopicPartition],
    offset: Offset,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (topic, number) in partitions {
        list.add_partition_offset(topic, *number, offset)?;
    }
    Ok(list)
}

pub(crate) fn of_offsets(offsets: &Offsets) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for ((topic, number), offset) in offsets {
        list.add_partition_offset(topic, *number, Offset::Offset(offset.cast_signed()))?;
    }
    Ok(list)
}

pub(crate) fn of_commits(
    commits: &[(TopicPartition, CommittedOffset)],
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for ((topic, number), commit) in commits {
        let mut entry = list.add_partition(topic, *number);
        entry.set_metadata(&commit.metadata);
        entry.set_offset(Offset::Offset(commit.offset.cast_signed()))?;
    }
    Ok(list)
}
