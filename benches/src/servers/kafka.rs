//! Creates, loads and deletes topics.

use std::{
    sync::Mutex,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use rdkafka::{
    ClientConfig, ClientContext,
    admin::{AdminClient, AdminOptions, NewTopic, TopicReplication},
    client::DefaultClientContext,
    error::{KafkaError, RDKafkaErrorCode},
    producer::{BaseRecord, DeliveryResult, Producer as _, ProducerContext, ThreadedProducer},
};

use crate::{
    generator::{Change, Encoder, Plan, generate},
    process::listener_pid,
    workload::Shape,
};

const TIMEOUT: Duration = Duration::from_secs(120);

pub struct Kafka {
    pub brokers: String,
    pub pid: u32,
    admin: AdminClient<DefaultClientContext>,
    runtime: tokio::runtime::Runtime,
}

impl Kafka {
    pub fn connect(brokers: &str) -> Result<Self> {
        let port = brokers.rsplit(':').next().and_then(|port| port.parse().ok());
        Ok(Self {
            brokers: brokers.to_owned(),
            pid: listener_pid(port.context("KAFKA_BROKERS must be one HOST:PORT")?)?,
            admin: client_config(brokers).create()?,
            runtime: tokio::runtime::Builder::new_current_thread().build()?,
        })
    }

    /// Makes the shape's topic hold its records, unless it does already.
    pub fn load(&self, shape: &Shape) -> Result<Plan> {
        let (topic, plan) = (shape.topic(), generate(shape, |_| {}));
        if self.holds(shape, &plan.ends)? {
            return Ok(plan);
        }
        eprintln!("loading {topic}");
        let batching =
            [("linger.ms", "100"), ("batch.size", "262144"), ("message.max.bytes", "1048576")];
        let mut producer = self.recreate(shape, &batching)?;
        let mut sent = Ok(());
        generate(shape, |change| {
            if sent.is_ok() {
                sent = producer.send(change, false);
            }
        });
        sent?;
        producer.flush()?;
        ensure!(self.holds(shape, &plan.ends)?, "Kafka did not take all of {topic}");
        Ok(plan)
    }

    /// The number of the topics' partitions that have a leader.
    fn partitions(&self, names: &[String]) -> Result<usize> {
        let metadata = self.admin.inner().fetch_metadata(None, TIMEOUT)?;
        let topics = metadata.topics().iter().filter(|it| names.iter().any(|own| own == it.name()));
        Ok(topics.flat_map(|topic| topic.partitions()).filter(|p| p.leader() >= 0).count())
    }

    fn holds(&self, shape: &Shape, ends: &[u32]) -> Result<bool> {
        let names = shape.topic_names();
        let watermarks = |partition| {
            let (topic, number) = shape.place(partition);
            self.admin.inner().fetch_watermarks(&names[topic], number, TIMEOUT)
        };
        Ok(self.partitions(&names)? == ends.len()
            && (0..)
                .zip(ends)
                .all(|(partition, &end)| watermarks(partition) == Ok((0, end.into()))))
    }

    /// Makes the shape's topics anew, empty, and a producer with the given settings for them.
    pub fn recreate(&self, shape: &Shape, settings: &[(&str, &str)]) -> Result<Producer> {
        let (topics, each) = (shape.topic_names(), (shape.partitions / shape.topics) as i32);
        self.delete(shape)?;
        let new = topics.iter().map(|topic| {
            NewTopic::new(topic, each, TopicReplication::Fixed(1)).set("file.delete.delay.ms", "0")
        });
        let new: Vec<_> = new.collect();
        for created in self.runtime.block_on(self.admin.create_topics(&new, &admin_options()))? {
            created.map_err(|(topic, error)| anyhow!("creating {topic}: {error}"))?;
        }
        // The broker announces a partition before it serves it.
        let deadline = Instant::now() + TIMEOUT;
        while !self.holds(shape, &vec![0; shape.partitions as usize])? {
            ensure!(Instant::now() < deadline, "{} did not become ready", topics[0]);
            sleep(Duration::from_millis(50));
        }
        let mut config = client_config(&self.brokers);
        config.set("enable.idempotence", "true").set("queue.buffering.max.kbytes", "131072");
        config.extend(settings.iter().map(|&(name, value)| (name.into(), value.into())));
        let inner = config.create_with_context(Acks::default())?;
        Ok(Producer { inner, topics, shape: *shape, encoder: Encoder::new(shape) })
    }

    pub fn delete(&self, shape: &Shape) -> Result<()> {
        let topics = shape.topic_names();
        let names: Vec<_> = topics.iter().map(String::as_str).collect();
        for deleted in self.runtime.block_on(self.admin.delete_topics(&names, &admin_options()))? {
            match deleted {
                Ok(_) | Err((_, RDKafkaErrorCode::UnknownTopicOrPartition)) => {}
                Err((topic, error)) => return Err(anyhow!("deleting {topic}: {error}")),
            }
        }
        Ok(())
    }
}

pub fn client_config(brokers: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers);
    config
}

fn admin_options() -> AdminOptions {
    AdminOptions::new().operation_timeout(Some(TIMEOUT)).request_timeout(Some(TIMEOUT))
}

pub struct Producer {
    inner: ThreadedProducer<Acks>,
    topics: Vec<String>,
    shape: Shape,
    encoder: Encoder,
}

impl Producer {
    /// Queues a change. If it is `timed`, [`Self::flush`] tells when the broker confirmed it.
    pub fn send(&mut self, change: &Change, timed: bool) -> Result<()> {
        let encoded = self.encoder.encode(change);
        let (topic, partition) = self.shape.place(change.partition);
        let mut record = BaseRecord::with_opaque_to(&self.topics[topic], usize::from(timed))
            .partition(partition)
            .key(encoded.key)
            .headers(encoded.headers);
        record.payload = encoded.value;
        loop {
            match self.inner.send(record) {
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), back)) => {
                    record = back;
                    sleep(Duration::from_millis(5));
                }
                result => return Ok(result.map_err(|(error, _)| error)?),
            }
        }
    }

    /// Waits for the broker, and returns when it confirmed each timed record since the last flush.
    pub fn flush(&self) -> Result<Vec<Instant>> {
        self.inner.flush(TIMEOUT)?;
        Ok(std::mem::take(&mut self.inner.context().0.lock().expect("no holder panics")))
    }
}

#[derive(Default)]
struct Acks(Mutex<Vec<Instant>>);

impl ClientContext for Acks {}

impl ProducerContext for Acks {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, timed: usize) {
        if timed != 0 && result.is_ok() {
            self.0.lock().expect("no holder panics").push(Instant::now());
        }
    }
}
