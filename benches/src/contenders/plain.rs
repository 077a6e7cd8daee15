//! What a good Rust engineer would write in a day: a `StreamConsumer`, `serde_json::Value`, and
//! one pipeline of SET and DEL for whatever has arrived. At least once, with no guard.

use anyhow::{Context, Result};
use futures_util::StreamExt;
use rdkafka::{
    Message,
    consumer::{Consumer, StreamConsumer},
};
use redis::{IntoConnectionInfo, io::tcp::TcpSettings};
use serde_json::Value;

use super::Job;

const BATCH: usize = 1000;

#[tokio::main(flavor = "current_thread")]
pub async fn run(job: &Job) -> Result<()> {
    let consumer: StreamConsumer =
        job.consumer_config().set("enable.auto.offset.store", "false").create()?;
    consumer.subscribe(&[&job.topic])?;
    let address = job.redis_url.as_str().into_connection_info()?;
    let client =
        redis::Client::open(address.set_tcp_settings(TcpSettings::default().set_nodelay(true)))?;
    let patient = redis::AsyncConnectionConfig::new().set_response_timeout(None);
    let mut redis = client.get_multiplexed_async_connection_with_config(&patient).await?;

    let mut batches = consumer.stream().ready_chunks(BATCH);
    while let Some(batch) = batches.next().await {
        let batch = batch.into_iter().collect::<Result<Vec<_>, _>>()?;
        let mut pipeline = redis::Pipeline::with_capacity(batch.len());
        for message in &batch {
            let key = payload(message.key().context("a record has no key")?)?;
            let key = format!("{}{}", job.key_prefix, key["id"]);
            let envelope = message.payload().map(payload).transpose()?.unwrap_or_default();
            match &envelope["after"] {
                Value::Null => pipeline.del(key),
                row => pipeline.set(key, serde_json::to_vec(row)?),
            };
        }
        pipeline.exec_async(&mut redis).await?;
        // Messages arrive in runs from one partition, and a run's last offset covers it.
        for run in batch.chunk_by(|a, b| a.partition() == b.partition()) {
            consumer.store_offset_from_message(&run[run.len() - 1])?;
        }
    }
    Ok(())
}

fn payload(json: &[u8]) -> serde_json::Result<Value> {
    let mut value: Value = serde_json::from_slice(json)?;
    Ok(value.get_mut("payload").map(Value::take).unwrap_or(value))
}
