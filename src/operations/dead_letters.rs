//! Reads a projection's dead letters, and sends them through the guard again under their original
//! positions.

use std::collections::HashMap;
use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Result, anyhow};

use crate::group::mapping_check::register_mapping;
use crate::group::offsets::PartitionOffsets;
use crate::group::topic_snapshot::TopicSnapshot;
use crate::kafka::api::{Kafka, partitions_of};
use crate::kafka::ask_kafka;
use crate::kafka::dead_letter::{DeadLetter, open_letter};
use crate::kafka::ranges::RangeReader;
use crate::pipeline::Pipeline;
use crate::pipeline::decode::Incoming;
use crate::projection::Projection;
use crate::projection::topics::Selector;
use crate::runtime::clock::{millis, now_ms};
use crate::runtime::retry::PATIENCE;
use crate::view::partition::{Partition, Pass};
use crate::view::topic::Topic;

/// Gives `each` the projection's letters, in order within each partition of their topic.
///
/// A record gets another letter each time a consumer reads it, as after a crash or after Redis has
/// lost data. Only its first letter is given.
pub(crate) async fn read_letters(
    kafka: &dyn Kafka,
    projection: &Projection,
    mut each: impl AsyncFnMut(DeadLetter) -> Result<()>,
) -> Result<()> {
    let name = projection.dead_letter_topic();
    let selector = Selector::new(std::slice::from_ref(&name))
        .map_err(|problem| anyhow!("dead_letter_topic: {problem}"))?;
    let catalog = kafka.catalog()?;
    let topics = ask_kafka(Some(PATIENCE), || catalog.topics(&selector)).await?;
    let partitions = partitions_of(&topics);
    let all_offsets =
        ask_kafka(Some(PATIENCE), || PartitionOffsets::read(&*catalog, &partitions, &topics))
            .await?;
    let topic = Arc::new(Topic::unprojected(name));
    let partition_ranges = (0..)
        .zip(all_offsets)
        .map(|(number, offsets)| offsets.partition_range(topic.clone(), number));
    let ranges = RangeReader::whole(kafka, &partition_ranges.collect::<Vec<_>>())?;
    let partition = Partition::new(topic, 0, 0, Pass::Whole);
    let mut cursor = ranges.cursor()?;
    let mut seen = HashSet::new();
    while let Some(record) = cursor.next_record().await? {
        if let Some(letter) = open_letter(&record.record(&partition), &projection.name)
            && seen.insert(letter.record_digest())
        {
            each(letter).await?;
        }
    }
    Ok(())
}

/// Writes the projection's dead letters again. `refused` gets each letter that is not retried, and
/// the reason.
pub(crate) async fn retry_letters(
    kafka: &dyn Kafka,
    pipeline: &Pipeline,
    mut refused: impl FnMut(&DeadLetter, &str),
) -> Result<()> {
    register_mapping(kafka, &pipeline.writer, None).await?;
    let topic_snapshot = TopicSnapshot::take(kafka, pipeline.view(), None).await?;
    let current: HashMap<_, _> = topic_snapshot
        .partition_ranges
        .iter()
        .map(|range| (range.topic.name.as_str(), &range.topic))
        .collect();
    let mut partitions = HashMap::new();
    let mut feed = pipeline.feed()?;
    read_letters(kafka, &pipeline.view().projection, async |letter| {
        let Some(now) = current.get(letter.record.topic.as_str()) else {
            refused(&letter, "the projection no longer reads its topic");
            return Ok(());
        };
        let age = now_ms().saturating_sub(letter.record.ts.unwrap_or(0));
        if age > millis(now.tombstone_ttl()) {
            refused(&letter, "it is older than the tombstones, and could bring a deleted row back");
            return Ok(());
        }
        // Its topic may have been created again since.
        let DeadLetter { record, topic_id, .. } = letter;
        let topic = Topic::new(pipeline.view(), &record.topic, topic_id.clone(), None)?;
        topic.set_tombstone_ttl(now.tombstone_ttl());
        let partition = partitions.entry((topic_id, record.partition));
        let partition = partition.or_insert_with(|| {
            Partition::new(topic, record.partition.cast_signed(), 0, Pass::Whole)
        });
        let size = record.size();
        feed.push(partition.clone(), record, size);
        if feed.is_full() { feed.hand_over().await } else { Ok(()) }
    })
    .await?;
    feed.finish().await
}
