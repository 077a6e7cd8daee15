//! The topic of bad records: each one's own bytes and headers, and Kafka Connect's error headers.

use std::fmt::Display;
use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow};
use ifnewer_connectors::Record;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer as _};
use rdkafka::util::Timeout;
use serde_bytes::ByteBuf;

use super::client::Complaints;
use super::start::Span;
use super::watch::persist;
use super::{Catalog, Kafka, Ranges, Stretch, offsets};
use crate::job::Job;
use crate::outage::PATIENCE;
use crate::pipeline::{Incoming as _, Owned, Partition, Pass, Topic};
use crate::projection::Projection;
use crate::projection::topics::Selector;

const TOPIC: &str = "__connect.errors.topic";
const PARTITION: &str = "__connect.errors.partition";
const OFFSET: &str = "__connect.errors.offset";
const CONNECTOR: &str = "__connect.errors.connector.name";
const CAUSE: &str = "__connect.errors.exception.message";
const TOPIC_ID: &str = "__ifnewer.errors.topic.id";
/// The letter itself has the time of its writing, or its topic's retention might remove it at once.
const TIMESTAMP: &str = "__ifnewer.errors.timestamp";

pub(crate) struct DeadLetters {
    producer: FutureProducer<Complaints>,
    catalog: Catalog,
    topic: String,
    projection: String,
    is_created: tokio::sync::OnceCell<()>,
}

/// A bad record, in its original place.
pub(crate) struct DeadLetter {
    pub record: Owned,
    pub topic_id: String,
    pub cause: String,
}

pub(super) fn topic_of(kafka: &Kafka, projection: &Projection) -> String {
    let default = || format!("{}.dead-letters", kafka.group_of(&projection.name));
    projection.settings.dead_letter_topic.clone().unwrap_or_else(default)
}

impl DeadLetters {
    pub(crate) fn new(kafka: &Kafka, projection: &Projection) -> Result<Self> {
        // A letter is waited for through any outage, and only the broker limits its size.
        let producer = kafka.client(&[
            ("enable.idempotence", "true"),
            ("partitioner", "murmur2_random"),
            ("message.timeout.ms", "0"),
            ("message.max.bytes", "1000000000"),
        ])?;
        let (catalog, topic) =
            (Catalog::new(kafka, &projection.name)?, topic_of(kafka, projection));
        Ok(Self {
            producer,
            catalog,
            topic,
            projection: projection.name.clone(),
            is_created: tokio::sync::OnceCell::new(),
        })
    }

    /// Returns once Kafka has confirmed the letter.
    pub(crate) async fn send(
        &self,
        partition: &Partition,
        original: Option<&Owned>,
        cause: &(dyn Display + Sync),
    ) -> Result<()> {
        let original = original.context("its bytes were not kept")?;
        self.is_created.get_or_init(|| self.catalog.try_to_create(&self.topic)).await;
        let added = [
            (TOPIC, original.topic.clone()),
            (PARTITION, original.partition.to_string()),
            (OFFSET, original.offset.to_string()),
            (CONNECTOR, self.projection.clone()),
            ("__connect.errors.task.id", "0".into()),
            ("__connect.errors.stage", "VALUE_CONVERTER".into()),
            ("__connect.errors.class.name", "ifnewer".into()),
            ("__connect.errors.exception.class.name", "BadRecord".into()),
            (CAUSE, cause.to_string()),
            (TOPIC_ID, partition.topic.id.clone()),
            (TIMESTAMP, original.ts.unwrap_or(-1).to_string()),
        ];
        let own = original.headers.iter().fold(OwnedHeaders::new(), |headers, (name, value)| {
            headers.insert(Header { key: &String::from_utf8_lossy(name), value: value.as_deref() })
        });
        let headers = added
            .iter()
            .fold(own, |headers, (key, value)| headers.insert(Header { key, value: Some(value) }));
        let letter = FutureRecord {
            key: original.key.as_deref(),
            payload: original.payload.as_deref(),
            ..FutureRecord::to(&self.topic)
        };
        let sent = self.producer.send(letter.headers(headers), Timeout::Never).await;
        sent.map(drop).map_err(|(error, _)| {
            let error =
                self.producer.client().fatal_error().map_or(error.to_string(), |(_, cause)| cause);
            anyhow!("it cannot be written to the dead-letter topic {}: {error}", self.topic)
        })
    }

    /// Gives `each` the projection's letters, in order within each partition of their topic.
    pub(crate) fn read(
        kafka: &Kafka,
        job: &Job,
        mut each: impl FnMut(DeadLetter) -> Result<()>,
    ) -> Result<()> {
        let (name, catalog) =
            (topic_of(kafka, &job.projection), Catalog::new(kafka, &job.projection.name)?);
        let selector = Selector::new(std::slice::from_ref(&name))
            .map_err(|problem| anyhow!("dead_letter_topic: {problem}"))?;
        let topics = persist(&job.shutdown, Some(PATIENCE), || catalog.topics(&selector))?;
        let spans = persist(&job.shutdown, Some(PATIENCE), || {
            Span::read(&catalog, &offsets::places(&topics), &topics)
        })?;
        let topic = Arc::new(Topic::unprojected(name));
        let stretch = |(number, Span { earliest, end, .. })| Stretch {
            topic: topic.clone(),
            number,
            earliest,
            committed: None,
            memo: None,
            end,
        };
        let stretches: Vec<_> = (0..).zip(spans).map(stretch).collect();
        let ranges = Ranges::whole(kafka, job, &stretches)?;
        let reading = Partition::new(topic.clone(), 0, 0, Pass::Whole);
        ranges.for_each(|letter| {
            open(&letter.record(&reading), &job.projection.name).map_or(Ok(()), &mut each)
        })
    }
}

/// `None` for a letter of another projection, or of another program.
fn open(letter: &Record<'_>, projection: &str) -> Option<DeadLetter> {
    let text = |name| str::from_utf8(letter.header(name)?).ok();
    text(CONNECTOR).filter(|name| *name == projection)?;
    let mut record = Owned::copy_of(letter);
    let added = record.headers.iter().rposition(|(name, _)| *name == ByteBuf::from(TOPIC))?;
    record.headers.truncate(added);
    (record.topic, record.partition, record.offset) =
        (text(TOPIC)?.into(), text(PARTITION)?.parse().ok()?, text(OFFSET)?.parse().ok()?);
    record.ts = text(TIMESTAMP)?.parse().ok();
    Some(DeadLetter { record, topic_id: text(TOPIC_ID)?.into(), cause: text(CAUSE)?.into() })
}
