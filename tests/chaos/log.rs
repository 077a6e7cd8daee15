//! A lane's topic: what Kafka has delivered of it and when, and the faults that change it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, RwLock, Weak};
use std::thread;
use std::time::{Duration, Instant};

use futures_executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, AlterConfig, NewPartitions, ResourceSpecifier};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode::GroupIdNotFound;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::history::History;
use crate::support::{eventually, service};
use crate::tap::number;

const TIMEOUT: Duration = Duration::from_secs(5);
const MOST_PARTITIONS: usize = 10;

/// The changes of one row that Kafka has delivered.
#[derive(Default, Clone)]
pub struct Deliveries {
    /// When each came, and its place in the row's history. Repeats are left out.
    pub changes: Vec<(Instant, usize)>,
    /// When any record of the row last came.
    pub last: Option<Instant>,
    lsn: u64,
}

pub struct Log {
    name: String,
    admin: AdminClient<DefaultClientContext>,
    /// By id.
    pub deliveries: Mutex<Vec<Deliveries>>,
    is_compacted: AtomicBool,
}

impl Log {
    /// Reads the topic without the product, for as long as the result lives.
    pub fn follow(name: &str, history: Arc<RwLock<History>>) -> Arc<Self> {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", service("KAFKA_BROKERS"));
        config.set("reconnect.backoff.max.ms", "1000");
        // With the default, the client may never answer again once the broker has been killed.
        config.set("metadata.recovery.strategy", "none");
        let (deliveries, is_compacted) = Default::default();
        let admin = config.create().unwrap();
        let log = Arc::new(Self { name: name.into(), admin, deliveries, is_compacted });
        config.set("group.id", "unused").set("enable.auto.commit", "false");
        config.set("topic.metadata.refresh.interval.ms", "1000");
        config.set("auto.offset.reset", "earliest");
        let reader: BaseConsumer = config.create().unwrap();
        // The reader waits for those that do not exist yet.
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition_range(name, 0, MOST_PARTITIONS as i32 - 1);
        partitions.set_all_offsets(Offset::Beginning).unwrap();
        reader.assign(&partitions).unwrap();
        let weak = Arc::downgrade(&log);
        thread::spawn(move || {
            while let Some(log) = Weak::upgrade(&weak) {
                if let Some(Ok(message)) = reader.poll(Duration::from_millis(200))
                    && let Some(Ok(key)) = message.key_view::<str>()
                    && let Some(Ok(value)) = message.payload_view::<str>()
                {
                    log.note(key, value, &history.read().unwrap());
                }
            }
        });
        log
    }

    fn note(&self, key: &str, value: &str, history: &History) {
        let field = |text: &str, name: &str| number::<u64>(text.split_once(name)?.1);
        let id = field(key, "\"id\":").unwrap() as usize;
        let mut all = self.deliveries.lock().unwrap();
        if all.len() <= id {
            all.resize(id + 1, Deliveries::default());
        }
        let (row, now) = (&mut all[id], Instant::now());
        row.last = Some(now);
        // A snapshot row has no position.
        let Some(lsn) = field(value, "\"lsn\":").filter(|lsn| *lsn > row.lsn) else { return };
        row.lsn = lsn;
        let after = value.split_once("\"after\":").unwrap().1;
        let stamp = field(after, "\"stamp\":").map(|stamp| stamp as u32);
        let from = row.changes.last().map_or(1, |(_, place)| place + 1);
        let mut ahead = history.of(id).iter().skip(from);
        if let Some(distance) = ahead.position(|state| state.map(|row| row.stamp) == stamp) {
            row.changes.push((now, from + distance));
        }
    }

    pub fn is_compacted(&self) -> bool {
        self.is_compacted.load(Relaxed)
    }

    /// Most keys then move to another partition. Returns false if the topic has enough of them.
    pub fn add_partition(&self) -> bool {
        let count = || {
            let metadata = self.admin.inner().fetch_metadata(Some(&self.name), TIMEOUT);
            let count = metadata.map_err(text)?.topics()[0].partitions().len();
            if count > 0 { Ok(count) } else { Err("the topic has no partitions".into()) }
        };
        let wanted = eventually(count) + 1;
        if wanted > MOST_PARTITIONS {
            return false;
        }
        eventually(|| {
            if count()? < wanted {
                let more = NewPartitions::new(&self.name, wanted);
                let results = block_on(self.admin.create_partitions([&more], &options()));
                results.map_err(text)?.remove(0).map_err(text)?;
            }
            Ok(true)
        })
    }

    /// Makes the broker compact every segment, a few seconds after it was written.
    pub fn compact(&self) {
        self.is_compacted.store(true, Relaxed);
        let config = AlterConfig::new(ResourceSpecifier::Topic(&self.name))
            .set("cleanup.policy", "compact")
            .set("segment.ms", "3000")
            .set("min.cleanable.dirty.ratio", "0.1");
        eventually(|| {
            let results = block_on(self.admin.alter_configs([&config], &options()));
            results.map_err(text)?.remove(0).map_err(text)
        });
    }

    /// Does to a group without members what `offsets.retention.minutes` would.
    pub fn expire_offsets(&self, group: &str) {
        eventually(|| {
            let results = block_on(self.admin.delete_groups(&[group], &options()));
            match results.map_err(text)?.remove(0) {
                Ok(_) | Err((_, GroupIdNotFound)) => Ok(()),
                Err(error) => Err(text(error)),
            }
        });
    }
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(TIMEOUT))
}

fn text(error: impl std::fmt::Debug) -> String {
    format!("{error:?}")
}
