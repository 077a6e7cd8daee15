//! Decodes and maps the records that a topic's consumers would read next, and the topic's newest
//! records.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow};
use tokio::time::timeout;

use super::Findings;
use super::inspection::InspectionReport;
use crate::config::projection::OnError;
use crate::kafka::api::Kafka;
use crate::kafka::ranges::RangeReader;
use crate::pipeline::decode::dead_letter_headers::is_stray_letter;
use crate::pipeline::decode::owned_record::OwnedRecord;
use crate::pipeline::decode::{Decoder, Incoming};
use crate::pipeline::resolve::batch::Batch;
use crate::pipeline::write::schema_check::check_schemas;
use crate::runtime::retry::PATIENCE;
use crate::view::View;
use crate::view::partition::{Partition, Pass};
use crate::view::partition_range::PartitionRange;

/// How many records are read at each of the two places, shared among the partitions.
const RECORDS: u64 = 200;
/// Every record is decoded and then dropped. Large ones are kept for [`InspectionReport`] only
/// until they add up to this, and small ones until all add up to four times as much.
const KEPT_BYTES: usize = 4 << 20;
const SMALL_RECORD_BYTES: usize = 32 << 10;

/// What the records of one topic have shown.
#[derive(Default)]
struct Sample {
    records: usize,
    bad_records: usize,
    has_change: bool,
    /// The first bad record that the consumers have yet to read, or else the first of all.
    example: Option<BadRecord>,
    kept: Vec<(Arc<Partition>, OwnedRecord)>,
    kept_bytes: usize,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct BadRecord {
    is_consumed: bool,
    partition: i32,
    offset: u64,
    description: String,
}

/// `partition_ranges` are those of one topic.
pub(crate) async fn check(
    kafka: &dyn Kafka,
    view: &View,
    partition_ranges: &[PartitionRange],
    inspection: Option<&mut InspectionReport>,
    findings: Findings<'_>,
) {
    let topic = &partition_ranges[0].topic.name;
    let Sample { records, bad_records, has_change, example, .. } =
        match Sample::take(kafka, view, partition_ranges, inspection).await {
            Ok(sample) => sample,
            Err(error) => {
                let message = format_args!("{topic} cannot be sampled: {error:#}");
                return findings.fail(message, "mend that, and check again");
            }
        };
    let Some(example) = example else {
        return match records {
            0 => findings.ok(format_args!("{topic} has no record to sample")),
            count => findings.ok(format_args!("{count} records of {topic} decode")),
        };
    };
    let message =
        format!("{bad_records} of {records} records are bad, such as {}", example.description);
    let fix = "change the projection's settings or the producer's to fit";
    let would_stop = view.projection.settings.on_error == OnError::Stop && !example.is_consumed;
    if would_stop || !has_change {
        findings.fail(message, format_args!("{fix}; `ifnewer skip` passes over a single record"));
    } else {
        findings.warn(message, fix);
    }
}

impl Sample {
    async fn take(
        kafka: &dyn Kafka,
        view: &View,
        partition_ranges: &[PartitionRange],
        inspection: Option<&mut InspectionReport>,
    ) -> Result<Self> {
        let mut sample = Self::default();
        let mut decoder = Decoder::new(&view.projection, 1)?;
        let readings: Vec<_> =
            partition_ranges.iter().map(|one| one.reading(&(0..one.end), Pass::Whole)).collect();
        let share = RECORDS.div_ceil(partition_ranges.len() as u64);
        for part in 0..2 {
            let ranges = partition_ranges
                .iter()
                .map(|one| (one, sampled_ranges(one, share)[part].clone(), Pass::Whole));
            let ranges = RangeReader::new(kafka, ranges)?;
            let mut cursor = ranges.cursor()?;
            let mut begun = BTreeSet::new();
            while let Some(record) = cursor.next_record().await? {
                let number = record.partition as usize;
                // A null can be bad without the delete before it, so leading nulls are left out.
                if record.payload.is_some() {
                    begun.insert(number);
                }
                let partition = readings[number].clone();
                if begun.contains(&number)
                    && !is_stray_letter(&view.projection.topics, &record.record(&partition))
                {
                    sample
                        .add(view, &mut decoder, (partition, record), &partition_ranges[number])
                        .await?;
                }
            }
        }
        if let Some(inspection) = inspection {
            let (chunks, count) =
                decoder.decode(&mut sample.kept).map_err(|unavailable| anyhow!(unavailable))?;
            let batch = Batch::admit(chunks.iter());
            inspection.look_at(&partition_ranges[0].topic.name, &sample.kept[..count], &batch);
        }
        Ok(sample)
    }

    async fn add(
        &mut self,
        view: &View,
        decoder: &mut Decoder,
        mut record: (Arc<Partition>, OwnedRecord),
        partition_range: &PartitionRange,
    ) -> Result<()> {
        let decoded = decoder.decode(std::slice::from_mut(&mut record));
        let (chunks, _) = decoded.map_err(|unavailable| anyhow!(unavailable))?;
        let mut batch = Batch::admit(chunks.iter());
        timeout(PATIENCE, check_schemas(view, &mut batch))
            .await
            .context("Redis does not answer")??;
        batch.drop_bad_records();
        self.records += 1;
        self.has_change |= !batch.steps.is_empty();
        if let Some(fault) = batch.faults.first() {
            self.bad_records += 1;
            let offset = fault.record.offset;
            let bad = BadRecord {
                is_consumed: Some(offset) < partition_range.committed,
                partition: partition_range.number,
                offset,
                description: format!("{} offset {offset}: {}", fault.partition, fault.refusal),
            };
            if self.example.as_ref().is_none_or(|example| bad < *example) {
                self.example = Some(bad);
            }
        }
        let size = record.1.size();
        let room = if size <= SMALL_RECORD_BYTES { 4 * KEPT_BYTES } else { KEPT_BYTES };
        if self.kept_bytes < room {
            self.kept_bytes += size;
            self.kept.push(record);
        }
        Ok(())
    }
}

/// Returns the next `share` offsets and the newest `share` offsets. If they meet, the first range
/// covers both.
fn sampled_ranges(partition_range: &PartitionRange, share: u64) -> [Range<u64>; 2] {
    let PartitionRange { earliest, end, .. } = *partition_range;
    let next = partition_range.committed.unwrap_or(0).max(earliest);
    let newest = end.saturating_sub(share).max(earliest);
    if next + share < newest {
        [next..next + share, newest..end]
    } else {
        [next.min(newest)..end, end..end]
    }
}
