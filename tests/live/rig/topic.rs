//! A topic of one test, and what it holds, read without the product.

use std::time::Duration;

use futures_executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::Value;

use crate::support::{eventually, service, wait_for};

const PARTITIONS: i32 = 6;
const TIMEOUT: Duration = Duration::from_secs(30);

/// A record's JSON, without its inline schemas.
pub struct Record {
    pub key: Value,
    pub value: Value,
}

pub struct Topic {
    pub name: String,
    partitions: i32,
    admin: AdminClient<DefaultClientContext>,
    reader: BaseConsumer,
    records: Vec<Record>,
}

impl Topic {
    pub fn create(name: &str) -> Self {
        Self::create_with(name, PARTITIONS)
    }

    pub fn create_with(name: &str, partitions: i32) -> Self {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", service("KAFKA_BROKERS"));
        let admin: AdminClient<_> = config.create().unwrap();
        let topic = NewTopic::new(name, partitions, TopicReplication::Fixed(1));
        let options = AdminOptions::new().operation_timeout(Some(TIMEOUT));
        block_on(admin.create_topics([&topic], &options)).unwrap().remove(0).unwrap();

        let reader: BaseConsumer = config
            .set("group.id", name)
            .set("enable.auto.commit", "false")
            .set("fetch.wait.max.ms", "50")
            .create()
            .unwrap();
        Self { name: name.into(), partitions, admin, reader, records: Vec::new() }
    }

    pub fn delete(self) {
        let options = AdminOptions::new().operation_timeout(Some(TIMEOUT));
        block_on(self.admin.delete_topics(&[&self.name], &options)).unwrap().remove(0).unwrap();
    }

    /// Removes every record, as retention would.
    pub fn expire(&self) {
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_range(&self.name, 0, PARTITIONS - 1);
        offsets.set_all_offsets(Offset::End).unwrap();
        let options = AdminOptions::new().operation_timeout(Some(TIMEOUT));
        block_on(self.admin.delete_records(&offsets, &options)).unwrap();
    }

    /// Appends a record to partition 0.
    pub fn send(&self, key: &str, value: &Value) {
        let mut config = ClientConfig::new();
        let producer: BaseProducer =
            config.set("bootstrap.servers", service("KAFKA_BROKERS")).create().unwrap();
        let value = value.to_string();
        producer.send(BaseRecord::to(&self.name).partition(0).key(key).payload(&value)).unwrap();
        producer.flush(TIMEOUT).unwrap();
    }

    /// Every record produced so far. Those of one key are in order.
    pub fn records(&mut self) -> &[Record] {
        if self.reader.assignment().unwrap().count() == 0 {
            let mut partitions = TopicPartitionList::new();
            partitions.add_partition_range(&self.name, 0, self.partitions - 1);
            partitions.set_all_offsets(Offset::Beginning).unwrap();
            self.reader.assign(&partitions).unwrap();
        }
        let end = self.len();
        wait_for("the topic's end", || {
            while self.records.len() < end
                && let Some(message) = self.reader.poll(Duration::from_millis(10))
            {
                let message = message.unwrap();
                self.records.push(Record {
                    key: payload(message.key()),
                    value: payload(message.payload()),
                });
            }
            self.records.len() >= end
        });
        &self.records
    }

    /// Waits until some record satisfies `wanted`.
    pub fn await_record(&mut self, what: &str, wanted: impl Fn(&Record) -> bool) {
        wait_for(what, || self.records().iter().any(&wanted));
    }

    /// How many records have been produced.
    pub fn len(&self) -> usize {
        let end = |partition| {
            let watermarks = self.admin.inner().fetch_watermarks(&self.name, partition, TIMEOUT);
            watermarks.map(|(_, end)| end as usize).map_err(|error| error.to_string())
        };
        eventually(|| (0..self.partitions).map(end).sum())
    }

    pub fn await_len(&self, len: usize) {
        wait_for("more records", || self.len() >= len);
    }

    /// Waits until a consumer group has settled with this many members.
    pub fn await_members(&self, group: &str, members: usize) {
        wait_for("the consumers to share the topic", || {
            let list = self.reader.fetch_group_list(Some(group), TIMEOUT).unwrap();
            list.groups()
                .iter()
                .any(|group| group.state() == "Stable" && group.members().len() == members)
        });
    }
}

fn payload(bytes: Option<&[u8]>) -> Value {
    // A signal's key is bare text.
    let parse = |bytes| {
        serde_json::from_slice(bytes).unwrap_or_else(|_| String::from_utf8_lossy(bytes).into())
    };
    let mut json = bytes.map_or(Value::Null, parse);
    match json.get("schema") {
        Some(_) => json["payload"].take(),
        None => json,
    }
}
