//! Writes bad records to a projection's dead-letter topic.

use anyhow::{Context as _, Result, anyhow};
use futures_util::future::BoxFuture;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer as _};
use rdkafka::util::Timeout;

use super::Cluster;
use super::catalog::AdminCatalog;
use super::factory::ErrorLog;
use crate::kafka::dead_letter::error_headers;
use crate::pipeline::decode::Incoming;
use crate::pipeline::decode::dead_letter_headers::is_letter;
use crate::pipeline::decode::owned_record::OwnedRecord;
use crate::pipeline::write::bad_records::DeadLetterSink;
use crate::projection::Projection;
use crate::view::partition::Partition;

pub(crate) struct DeadLetterProducer {
    producer: FutureProducer<ErrorLog>,
    catalog: AdminCatalog,
    topic: String,
    projection: String,
    is_created: tokio::sync::OnceCell<()>,
}

impl DeadLetterProducer {
    pub(crate) fn new(cluster: &Cluster, projection: &Projection) -> Result<Self> {
        // The producer waits through any outage, and only the broker limits the size of a letter.
        let producer = cluster.factory.client(&[
            ("enable.idempotence", "true"),
            ("partitioner", "murmur2_random"),
            ("message.timeout.ms", "0"),
            ("message.max.bytes", "1000000000"),
        ])?;
        Ok(Self {
            producer,
            catalog: cluster.admin_catalog()?,
            topic: projection.dead_letter_topic(),
            projection: projection.name.clone(),
            is_created: tokio::sync::OnceCell::new(),
        })
    }

    /// Returns once Kafka has confirmed the letter.
    async fn produce(
        &self,
        partition: &Partition,
        original: Option<&OwnedRecord>,
        cause: String,
    ) -> Result<()> {
        let original = original.context("its bytes were not kept")?;
        // It is in a dead-letter topic already. Two projections that name each other's dead-letter
        // topics would pass it back and forth for ever.
        if is_letter(&original.record(partition)) {
            return Ok(());
        }
        self.is_created.get_or_init(|| self.catalog.try_to_create(&self.topic)).await;
        let added = error_headers(&self.projection, partition, original, cause);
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
}

impl DeadLetterSink for DeadLetterProducer {
    fn send<'a>(
        &'a self,
        partition: &'a Partition,
        original: Option<&'a OwnedRecord>,
        cause: String,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.produce(partition, original, cause))
    }
}
