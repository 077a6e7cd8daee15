//! Finds out which rows a new snapshot has brought back, before `prune` removes the others.

use anyhow::Result;
use ifnewer_connectors::{Connector, Record};
use jiff::Timestamp;

use super::replay::{Replay, ReplayStart};
use crate::group::topic_snapshot::TopicSnapshot;
use crate::kafka::api::Kafka;
use crate::kafka::ranges::RangeReader;
use crate::pipeline::Pipeline;
use crate::pipeline::decode::Incoming;
use crate::projection::Projection;
use crate::runtime::retry::retry_while_unavailable;
use crate::view::View;
use crate::view::partition::{Partition, Pass};

const PAGE_KEYS: usize = 1000;

/// Makes Redis show that a row has a record since `before`, also if the consumers have skipped the
/// record. It returns how many rows still do not show that, because their records are bad.
pub(crate) async fn mark_rows_that_came_back(
    kafka: &dyn Kafka,
    pipeline: &Pipeline,
    entity: Option<&str>,
    before: Timestamp,
    progress: &dyn Fn(&str, u64, u64),
) -> Result<u64> {
    let replay =
        Replay { from: ReplayStart::Time(before), rate: None, writes_rows: true, progress };
    replay.run(kafka, pipeline, entity).await?;
    if pipeline.tally.summary().bad == 0 {
        return Ok(0);
    }
    let topic_snapshot = TopicSnapshot::take(kafka, pipeline.view(), entity).await?;
    let starts = topic_snapshot.offsets_at(before).await?;
    let mut connector = (pipeline.view().projection.connector)()?;
    let mut unmarked = 0;
    for partition_range in &topic_snapshot.partition_ranges {
        let Some(&start) = starts.get(&partition_range.topic_partition()) else { continue };
        let range = start..partition_range.committed.unwrap_or(0);
        let partition = partition_range.reading(&range, Pass::Whole);
        let mut keys = Vec::new();
        let ranges = RangeReader::new(kafka, [(partition_range, range, Pass::Whole)])?;
        let mut cursor = ranges.cursor()?;
        while let Some(record) = cursor.next_record().await? {
            // Timestamps need not rise with the offsets.
            if record.ts < Some(before.as_millisecond()) {
                continue;
            }
            keys.extend(keys_of(
                &pipeline.view().projection,
                &mut *connector,
                &partition,
                record.record(&partition),
            ));
            if keys.len() >= PAGE_KEYS {
                unmarked += count_older(pipeline.view(), std::mem::take(&mut keys), before).await?;
            }
        }
        unmarked += count_older(pipeline.view(), keys, before).await?;
    }
    Ok(unmarked)
}

/// How many of these keys hold a row whose last record is older than `before`.
async fn count_older(view: &View, mut keys: Vec<String>, before: Timestamp) -> Result<u64> {
    keys.sort_unstable();
    keys.dedup();
    let keys: Vec<_> = keys.iter().map(String::as_str).collect();
    let heads = retry_while_unavailable(None, || view.store.versions(&keys)).await?;
    let rows = heads.into_iter().flatten().flatten().filter(|head| head.has_value);
    let origins = rows.filter_map(|head| head.origin);
    Ok(origins.filter(|origin| origin.timestamp_ms() < before.as_millisecond()).count() as u64)
}

/// Returns the keys that `record` is about, in the key versions that are written. If its value
/// cannot be decoded, the record is decoded again with a null value, so that its key alone gives
/// the id.
pub(crate) fn keys_of(
    projection: &Projection,
    connector: &mut dyn Connector,
    partition: &Partition,
    record: Record<'_>,
) -> Vec<String> {
    let mut keys = Vec::new();
    for record in [record, Record { value: None, ..record }] {
        let _ = connector.decode(&record, &mut |change| {
            let is_own = projection.identity.takes_entity(change.entity, &partition.topic.name);
            if change.id.is_empty() || !is_own.unwrap_or(false) {
                return;
            }
            for (keyspace, _) in partition.topic.written() {
                let mut key = String::new();
                if projection.identity.push_key(keyspace, change.id, &mut key).is_ok() {
                    keys.push(key);
                }
            }
        });
        if !keys.is_empty() {
            break;
        }
    }
    keys
}
