//! A topic of one test, on the real broker.

use std::time::Duration;

use futures_executor::block_on;
use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic, ResourceSpecifier,
    TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{Header, Headers, Message, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::Line;
use crate::support::{eventually, service, unique, wait_for};

pub const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Topic {
    pub name: String,
    pub partitions: i32,
    pub admin: AdminClient<DefaultClientContext>,
    producer: BaseProducer,
}

impl Topic {
    pub fn new(partitions: i32) -> Self {
        Self::named(&unique("items"), partitions, &[])
    }

    pub fn named(name: &str, partitions: i32, settings: &[(&str, &str)]) -> Self {
        let topic = Self {
            name: name.into(),
            partitions,
            admin: Self::client(&[]),
            producer: Self::client(&[]),
        };
        topic.create(settings);
        topic
    }

    pub fn client<C: rdkafka::config::FromClientConfig>(settings: &[(&str, &str)]) -> C {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", service("KAFKA_BROKERS"))
            .set("allow.auto.create.topics", "false");
        config.set("topic.metadata.refresh.interval.ms", "500");
        config.extend(settings.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
        config.create().unwrap()
    }

    pub fn options() -> AdminOptions {
        AdminOptions::new().operation_timeout(Some(TIMEOUT))
    }

    fn create(&self, settings: &[(&str, &str)]) {
        let topic = NewTopic::new(&self.name, self.partitions, TopicReplication::Fixed(1));
        let topic = settings.iter().fold(topic, |topic, (name, value)| topic.set(name, value));
        eventually(|| {
            block_on(self.admin.create_topics([&topic], &Self::options()))
                .unwrap()
                .remove(0)
                .map_err(|error| format!("{error:?}"))
        });
        self.watermarks();
    }

    pub fn recreate(&mut self) {
        block_on(self.admin.delete_topics(&[&self.name], &Self::options()))
            .unwrap()
            .remove(0)
            .unwrap();
        *self = Self::named(&self.name, self.partitions, &[]);
    }

    pub fn grow_to(&mut self, partitions: i32) {
        let growth = NewPartitions::new(&self.name, partitions as usize);
        block_on(self.admin.create_partitions([&growth], &Self::options()))
            .unwrap()
            .remove(0)
            .unwrap();
        self.partitions = partitions;
        self.watermarks();
        self.producer = Self::client(&[]);
    }

    /// Settings that are not named go back to their defaults.
    pub fn alter(&self, settings: &[(&str, &str)]) {
        let config = settings.iter().fold(
            AlterConfig::new(ResourceSpecifier::Topic(&self.name)),
            |config, (name, value)| config.set(name, value),
        );
        block_on(self.admin.alter_configs([&config], &Self::options())).unwrap().remove(0).unwrap();
    }

    pub fn offsets(&self) -> Vec<u64> {
        self.read().iter().map(|line| line.offset).collect()
    }

    /// Does what Kafka does to a group that has had no member for `offsets.retention.minutes`.
    pub fn expire_offsets(&self, group: &str) {
        eventually(|| {
            let mut results =
                block_on(self.admin.delete_groups(&[group], &Self::options())).unwrap();
            results.remove(0).map_err(|error| format!("{error:?}"))
        });
    }

    pub fn send(&self, lines: &[Line]) {
        self.send_with(&self.producer, lines);
    }

    pub fn send_with(&self, producer: &BaseProducer, lines: &[Line]) {
        for line in lines {
            let headers = line.headers.chunks(2).fold(OwnedHeaders::new(), |headers, pair| {
                headers.insert(Header { key: &pair[0], value: Some(&pair[1]) })
            });
            let record = BaseRecord {
                key: line.key.as_ref(),
                payload: line.payload.as_ref(),
                ..BaseRecord::to(&self.name)
            };
            producer
                .send(record.partition(line.partition).timestamp(line.ts).headers(headers))
                .map_err(|(error, _)| error)
                .unwrap();
            producer.poll(Duration::ZERO);
        }
        producer.flush(TIMEOUT).unwrap();
    }

    /// What partition 0 holds now.
    pub fn read(&self) -> Vec<Line> {
        self.read_partition(0)
    }

    pub fn read_partition(&self, partition: i32) -> Vec<Line> {
        let consumer: BaseConsumer = Self::client(&[
            ("group.id", "unused"),
            ("enable.auto.commit", "false"),
            ("enable.partition.eof", "true"),
            ("fetch.wait.max.ms", "10"),
        ]);
        let mut start = TopicPartitionList::new();
        start.add_partition_offset(&self.name, partition, Offset::Beginning).unwrap();
        consumer.assign(&start).unwrap();
        let text =
            |bytes: Option<&[u8]>| bytes.map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        let lines = consumer.iter().map_while(Result::ok).map(|message| {
            let headers = message.headers().into_iter().flat_map(|headers| headers.iter());
            let headers = headers
                .flat_map(|header| [header.key.to_owned(), text(header.value).unwrap_or_default()])
                .collect();
            Line {
                partition,
                offset: message.offset() as u64,
                ts: message.timestamp().to_millis().unwrap(),
                key: text(message.key()),
                payload: text(message.payload()),
                headers,
                ..Line::default()
            }
        });
        lines.collect()
    }

    /// Each partition's first offset and its end.
    pub fn watermarks(&self) -> Vec<(i64, i64)> {
        let of = |partition| {
            self.admin
                .inner()
                .fetch_watermarks(&self.name, partition, TIMEOUT)
                .map_err(|error| error.to_string())
        };
        eventually(|| (0..self.partitions).map(of).collect())
    }

    /// Does what retention would.
    pub fn expire_before(&self, partition: i32, offset: i64) {
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_offset(&self.name, partition, Offset::Offset(offset)).unwrap();
        block_on(self.admin.delete_records(&offsets, &Self::options())).unwrap();
    }

    /// Each partition's committed offset, or 0.
    pub fn committed(&self, group: &str) -> Vec<i64> {
        let commits = self.commits(group);
        commits.elements().iter().map(|entry| entry.offset().to_raw().unwrap().max(0)).collect()
    }

    /// That of partition 0.
    pub fn commit_metadata(&self, group: &str) -> String {
        self.commits(group).elements()[0].metadata().to_owned()
    }

    fn commits(&self, group: &str) -> TopicPartitionList {
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_range(&self.name, 0, self.partitions - 1);
        let consumer: BaseConsumer = Self::client(&[("group.id", group)]);
        eventually(|| {
            consumer.committed_offsets(offsets.clone(), TIMEOUT).map_err(|error| error.to_string())
        })
    }

    /// Sets every partition's offset, as `kafka-consumer-groups --reset-offsets` does.
    pub fn reset(&self, group: &str, offset: i64) {
        self.commit(group, offset, "");
    }

    pub fn commit(&self, group: &str, offset: i64, metadata: &str) {
        let mut offsets = TopicPartitionList::new();
        for partition in 0..self.partitions {
            let mut entry = offsets.add_partition(&self.name, partition);
            entry.set_offset(Offset::Offset(offset)).unwrap();
            entry.set_metadata(metadata);
        }
        let consumer: BaseConsumer = Self::client(&[("group.id", group)]);
        eventually(|| {
            consumer
                .commit(&offsets, rdkafka::consumer::CommitMode::Sync)
                .map_err(|error| error.to_string())
        });
    }

    pub fn await_committed(&self, group: &str) {
        let ends: Vec<_> = self.watermarks().into_iter().map(|(_, end)| end).collect();
        wait_for("the last commit", || self.committed(group) == ends);
    }

    pub fn members(&self, group: &str) -> usize {
        let groups = self.admin.inner().fetch_group_list(Some(group), TIMEOUT).unwrap();
        groups
            .groups()
            .iter()
            .filter(|group| group.state() == "Stable")
            .map(|group| group.members().len())
            .sum()
    }
}
