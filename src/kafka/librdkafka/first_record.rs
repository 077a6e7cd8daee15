//! Tells the dead-letter topic of another configuration from a table that is called `dead-letters`.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use rdkafka::Offset;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::factory::{ClientFactory, REQUEST_TIMEOUT};
use super::lists;
use super::queue::EventQueue;
use crate::kafka::api::{Event, TopicPartition};
use crate::kafka::error::ClientError;
use crate::pipeline::decode::dead_letter_headers::is_letter;
use crate::view::partition::{Partition, Pass};
use crate::view::topic::Topic;

/// Whether the first record that comes from `partitions` is a dead letter. `None` if they have
/// none.
pub(crate) fn is_dead_letter(
    kafka: &ClientFactory,
    group: &str,
    partitions: &[TopicPartition],
) -> Result<Option<bool>, ClientError> {
    let failed = |cause: String| ClientError::new(Code::Fail, cause);
    let consumer = kafka.outsider(group).map_err(|error| failed(error.to_string()))?;
    let events =
        EventQueue::of(&consumer).ok_or_else(|| failed("the consumer has no queue".into()))?;
    let assigned =
        lists::all_at(partitions, Offset::Beginning).and_then(|list| consumer.assign(&list));
    assigned.map_err(|error| failed(error.to_string()))?;
    let deadline = Instant::now() + REQUEST_TIMEOUT;
    let mut open = partitions.len();
    while open > 0 {
        match events.poll(deadline.saturating_duration_since(Instant::now())) {
            Some(Event::Record(message)) => {
                let topic = Arc::new(Topic::unprojected(message.topic().to_owned()));
                let partition = Partition::new(topic, message.partition(), 0, Pass::Whole);
                return Ok(Some(is_letter(&message.record(&partition))));
            }
            Some(Event::End(..)) => open -= 1,
            Some(Event::Error(error)) if error.is_final() => return Err(error),
            Some(_) => {}
            None => return Err(failed(format!("no record of {} came in time", partitions[0].0))),
        }
    }
    Ok(None)
}
