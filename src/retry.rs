//! Sends dead letters through the guard again, under their original positions.

use std::collections::HashMap;

use anyhow::Result;

use crate::job::Job;
use crate::kafka::{DeadLetter, DeadLetters, Kafka, Survey};
use crate::lifetime::{millis, now_ms};
use crate::pipeline::{Partition, Pass, Topic};

/// Gives `refused` each letter that is not retried, and why.
pub(crate) fn retry(
    kafka: &Kafka,
    job: &Job,
    mut refused: impl FnMut(&DeadLetter, &str),
) -> Result<()> {
    let survey = Survey::take(kafka, job, None)?;
    let current: HashMap<_, _> = survey
        .stretches
        .iter()
        .map(|stretch| (stretch.topic.name.as_str(), &stretch.topic))
        .collect();
    let mut partitions = HashMap::new();
    job.with_feed(|feed| {
        DeadLetters::read(kafka, job, |letter| {
            let Some(now) = current.get(letter.record.topic.as_str()) else {
                refused(&letter, "the projection no longer reads its topic");
                return Ok(());
            };
            let age = now_ms().saturating_sub(letter.record.ts.unwrap_or(0));
            if age > millis(now.tombstone_ttl()) {
                refused(
                    &letter,
                    "it is older than the tombstones, and could bring a deleted row back",
                );
                return Ok(());
            }
            // Its topic may have been created again since.
            let DeadLetter { record, topic_id, .. } = letter;
            let topic = Topic::new(&job.projection, &record.topic, topic_id.clone(), None)?;
            topic.set_tombstone_ttl(now.tombstone_ttl());
            let partition = partitions.entry((topic_id, record.partition));
            let partition = partition.or_insert_with(|| {
                Partition::new(topic, record.partition.cast_signed(), 0, Pass::Whole)
            });
            let size = record.size();
            feed.push(partition.clone(), record, size);
            if feed.is_full() { feed.hand_over(&job.shutdown) } else { Ok(()) }
        })?;
        feed.finish(&job.shutdown)
    })
}
