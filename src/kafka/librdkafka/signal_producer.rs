//! Writes a signal to a source connector.

use anyhow::{Result, anyhow};
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::util::Timeout;

use super::Cluster;
use super::factory::ErrorLog;

/// Returns once Kafka has confirmed the signal. Debezium reads only partition 0.
pub(super) async fn send(cluster: &Cluster, topic: &str, key: &str, value: &str) -> Result<()> {
    cluster.admin_catalog()?.try_to_create(topic).await;
    // A signal that arrived twice would start two snapshots.
    let producer: FutureProducer<ErrorLog> = cluster
        .factory
        .client(&[("enable.idempotence", "true"), ("message.timeout.ms", "30000")])?;
    let signal = FutureRecord::to(topic).partition(0).key(key).payload(value);
    match producer.send(signal, Timeout::Never).await {
        Ok(_) => Ok(()),
        Err((error, _)) => Err(anyhow!("cannot write to the signal topic {topic}: {error}")),
    }
}
