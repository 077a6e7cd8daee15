//! Decodes and maps the records that a topic's consumers would read next, and its newest.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};

use super::Findings;
use super::debezium::Damage;
use crate::config::OnError;
use crate::job::Job;
use crate::kafka::{Kafka, Ranges, Stretch};
use crate::pipeline::{Batch, Decoder, Fault, Owned, Pass};

/// How many records are read at each of the two places, shared among the partitions.
const RECORDS: u64 = 200;

/// `stretches` are those of one topic.
pub(super) fn check(
    kafka: &Kafka,
    job: &Job,
    stretches: &[Stretch],
    damage: Option<&mut Damage>,
    findings: Findings<'_>,
) {
    let topic = &stretches[0].topic.name;
    let decoded = read(kafka, job, stretches).and_then(|records| {
        let readings: Vec<_> =
            stretches.iter().map(|one| one.reading(&(0..one.end), Pass::Whole)).collect();
        let with_reading = |record: Owned| (readings[record.partition as usize].clone(), record);
        let mut records: Vec<_> = records.map(with_reading).collect();
        let decoded = Decoder::new(&job.projection, 1)?.decode(&mut records);
        let (chunks, count) = decoded.map_err(|away| anyhow!(away))?;
        records.truncate(count);
        Ok((chunks, records))
    });
    let (chunks, records) = match decoded {
        Ok(decoded) => decoded,
        Err(error) => {
            let message = format_args!("{topic} cannot be sampled: {error:#}");
            return findings.fail(message, "mend that, and check again");
        }
    };
    let batch = Batch::admit(chunks.iter());
    if let Some(damage) = damage {
        damage.look_at(topic, &records, &batch);
    }
    let is_ahead = |fault: &&Fault<'_>| {
        Some(fault.record.offset) >= stretches[fault.partition.number as usize].committed
    };
    let Some(fault) = batch.faults.iter().find(is_ahead).or(batch.faults.first()) else {
        return match records.len() {
            0 => findings.ok(format_args!("{topic} has no record to sample")),
            count => findings.ok(format_args!("{count} records of {topic} decode")),
        };
    };
    let message = format!(
        "{} of {} records are bad, such as {} offset {}: {}",
        batch.faults.len(),
        records.len(),
        fault.partition,
        fault.record.offset,
        fault.refusal
    );
    let fix = "change the projection's settings or the producer's to fit";
    let would_stop = job.projection.settings.on_error == OnError::Stop && is_ahead(&fault);
    if would_stop || batch.steps.is_empty() {
        findings.fail(message, format_args!("{fix}; `ifnewer skip` passes over a single record"));
    } else {
        findings.warn(message, fix);
    }
}

fn read(kafka: &Kafka, job: &Job, stretches: &[Stretch]) -> Result<impl Iterator<Item = Owned>> {
    let share = RECORDS.div_ceil(stretches.len() as u64);
    let mut records = BTreeMap::new();
    for is_newest in [false, true] {
        let ranges = stretches.iter().map(|one| {
            let start = if is_newest { one.end.checked_sub(share) } else { one.committed };
            let start = start.unwrap_or(0).max(one.earliest);
            (one, start..one.end.min(start + share), Pass::Whole)
        });
        let mut begun = Vec::new();
        Ranges::new(kafka, job, ranges)?.for_each(|record| {
            if record.payload.is_some() && !begun.contains(&record.partition) {
                begun.push(record.partition);
            }
            // A null can be bad without the delete before it.
            if begun.contains(&record.partition) {
                records.insert((record.partition, record.offset), record);
            }
            Ok(())
        })?;
    }
    Ok(records.into_values())
}
