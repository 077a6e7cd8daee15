//! The Kafka limit: fetch every record and discard it.
//!
//! It writes nothing but the markers, from a second thread, so that it is timed like the others.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use anyhow::Result;
use rdkafka::{
    Message,
    consumer::{BaseConsumer, Consumer},
};

use super::Job;
use crate::generator::{marker_ids, redis_key};

const REPORT_EVERY: Duration = Duration::from_millis(5);

pub fn run(job: &Job) -> Result<()> {
    let consumer: BaseConsumer = job.consumer_config().create()?;
    consumer.subscribe(&[&job.topic])?;
    let fetched: Arc<[AtomicI64]> = (0..job.shape.partitions).map(|_| AtomicI64::new(0)).collect();
    let redis = redis::Client::open(job.redis_url.as_str())?.get_connection()?;
    let shared = Arc::clone(&fetched);
    let keys =
        marker_ids(&job.shape).into_iter().map(|id| redis_key(&job.shape, id)).collect::<Vec<_>>();
    thread::spawn(move || report(&keys, &shared, redis));
    for message in &consumer {
        let message = message?;
        fetched[message.partition() as usize].store(message.offset() + 1, Relaxed);
    }
    Ok(())
}

fn report(keys: &[String], fetched: &[AtomicI64], mut redis: redis::Connection) -> Result<()> {
    loop {
        let mut markers = redis::cmd("MSET");
        for (key, count) in keys.iter().zip(fetched) {
            let row = format!(r#"{{"qty":{}}}"#, count.load(Relaxed));
            markers.arg(key).arg(row);
        }
        markers.exec(&mut redis)?;
        thread::sleep(REPORT_EVERY);
    }
}
