//! Learns the tables, key orders and columns of records that were consumed before ifnewer kept
//! track of them.
//!
//! That happens after an upgrade from the first release, and when a mapping first hides a column.

use anyhow::Result;

use crate::group::offsets::PartitionOffsets;
use crate::group::topics::admit_topic;
use crate::kafka::api::{Kafka, TopicPartition, Topics};
use crate::kafka::ranges::{Pace, RangeReader};
use crate::pipeline::Pipeline;
use crate::pipeline::feed::PendingChunks;
use crate::pipeline::resolve::batch::Batch;
use crate::pipeline::write::schema_check::check_schemas;
use crate::view::View;
use crate::view::partition::Pass;

/// This many records are read at the beginning of each partition, and again before its committed
/// offset.
const SAMPLE: u64 = 500;

pub(crate) async fn learn_schemas(
    kafka: &dyn Kafka,
    pipeline: &Pipeline,
    topics: &Topics,
    all_offsets: &[(&TopicPartition, &PartitionOffsets)],
) -> Result<()> {
    let mut partition_ranges = Vec::new();
    for partitions in all_offsets.chunk_by(|a, b| a.0.0 == b.0.0) {
        let name = &partitions[0].0.0;
        let topic = admit_topic(pipeline.view(), name, &topics[name])?;
        let mappings = pipeline.view().mapping_digests(&topic);
        let is_unknown = |offsets: &PartitionOffsets| {
            offsets.commit_metadata.as_ref().is_some_and(|it| it.recovery.mappings != mappings)
        };
        let unknown = partitions.iter().filter(|(_, offsets)| is_unknown(offsets));
        partition_ranges.extend(
            unknown.map(|((_, number), offsets)| offsets.partition_range(topic.clone(), *number)),
        );
    }
    if partition_ranges.is_empty() {
        return Ok(());
    }
    for is_beginning in [true, false] {
        let ranges = partition_ranges.iter().map(|whole| {
            let committed = whole.committed.unwrap_or(0).min(whole.end);
            let middle = committed.min(whole.earliest + SAMPLE);
            let range = if is_beginning {
                whole.earliest..middle
            } else {
                committed.saturating_sub(SAMPLE).max(middle)..committed
            };
            (whole, range, Pass::Whole)
        });
        let ranges = RangeReader::new(kafka, ranges)?;
        let sink = |pending_chunks| record_schemas(pipeline.view().clone(), pending_chunks);
        ranges.feed(pipeline.feed_to(sink)?, &Pace::default()).await?;
    }
    Ok(())
}

/// Adds the schemas of the records to the known ones. The consumers have already handled these
/// records, so it does not matter which of them are bad.
async fn record_schemas(view: View, mut pending_chunks: PendingChunks) -> Result<()> {
    while let Some((chunk, _window)) = pending_chunks.recv().await {
        check_schemas(&view, &mut Batch::admit(std::iter::once(&chunk))).await?;
    }
    Ok(())
}
