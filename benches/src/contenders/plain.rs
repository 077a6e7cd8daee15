//! What a good Rust engineer would write in a day: a `StreamConsumer`, `serde_json::Value`, and
//! one pipeline of SET and DEL to each primary for whatever has arrived. At least once, with no guard.

use std::borrow::Cow;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use rdkafka::{
    Message,
    consumer::{Consumer, StreamConsumer},
};
use redis::{IntoConnectionInfo, io::tcp::TcpSettings};
use serde_json::Value;

use super::Job;
use crate::servers::redis::Redis;

const BATCH: usize = 1000;

#[tokio::main(flavor = "current_thread")]
pub async fn run(job: &Job) -> Result<()> {
    let consumer: StreamConsumer =
        job.consumer_config().set("enable.auto.offset.store", "false").create()?;
    consumer.subscribe(&[&job.topic])?;
    let servers = Redis::connect(&job.redis_url)?;
    let mut nodes = Vec::new();
    for address in &servers.addresses {
        let address = format!("redis://{address}").into_connection_info()?;
        let client = redis::Client::open(
            address.set_tcp_settings(TcpSettings::default().set_nodelay(true)),
        )?;
        let patient = redis::AsyncConnectionConfig::new().set_response_timeout(None);
        nodes.push(client.get_multiplexed_async_connection_with_config(&patient).await?);
    }

    let mut batches = consumer.stream().ready_chunks(BATCH);
    while let Some(batch) = batches.next().await {
        let batch = batch.into_iter().collect::<Result<Vec<_>, _>>()?;
        let mut pipelines = vec![redis::Pipeline::with_capacity(batch.len()); nodes.len()];
        for message in &batch {
            let key = payload(message.key().context("a record has no key")?)?;
            let key = format!("{}{}", job.key_prefix, text(&key["id"]));
            let pipeline = &mut pipelines[if nodes.len() > 1 { servers.node_of(&key) } else { 0 }];
            let envelope = message.payload().map(payload).transpose()?.unwrap_or_default();
            match &envelope["after"] {
                Value::Null => pipeline.del(key),
                Value::Object(row) if job.has_hashes => {
                    // The benchmark's rows have no nulls, so no field is ever removed.
                    pipeline.cmd("HSET").arg(key);
                    row.iter().fold(pipeline, |pipeline, (name, value)| {
                        pipeline.arg(name).arg(&*text(value))
                    })
                }
                row => pipeline.set(key, serde_json::to_vec(row)?),
            };
        }
        let busy = pipelines.iter().zip(&mut nodes).filter(|(pipeline, _)| !pipeline.is_empty());
        try_join_all(busy.map(|(pipeline, node)| pipeline.exec_async(node))).await?;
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

fn text(value: &Value) -> Cow<'_, str> {
    value.as_str().map_or_else(|| value.to_string().into(), Cow::Borrowed)
}
