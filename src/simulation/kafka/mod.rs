//! A simulated Kafka with one topic and one consumer group.

mod client;
mod consumer;
mod group;
mod topic;

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use rand::SeedableRng as _;
use rand::rngs::StdRng;
use tokio::sync::Notify;

pub(super) use self::client::Client;
pub(super) use self::group::SESSION_TIMEOUT;
use self::group::{ClientId, Group};
pub(super) use self::topic::{Appended, TOPIC, Topic};
use super::debezium::Outgoing;
use super::trace::Trace;
use crate::runtime::lock;

const MAX_PARTITIONS: usize = 5;

/// What stays the same during a history.
#[derive(Debug, Clone, Copy)]
pub(super) struct Settings {
    pub partitions: usize,
    pub is_compacted: bool,
    pub has_topic_ids: bool,
    pub has_own_partitioner: bool,
    pub rebalances_eagerly: bool,
}

/// What lies between the clients and the brokers.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Network {
    pub is_down: bool,
    /// The probability that a commit is lost.
    pub lost_commits: f64,
    /// The longest that most fetches take. Each partition is fetched on its own.
    pub max_delay: Duration,
}

impl Network {
    pub(super) const HEALTHY: Self =
        Self { is_down: false, lost_commits: 0.0, max_delay: Duration::from_millis(20) };
}

pub(super) struct Broker {
    pub topic: Topic,
    pub network: Network,
    settings: Settings,
    group: Group,
    last_client: ClientId,
    random: StdRng,
}

impl Broker {
    pub(super) fn add_partition(&mut self) {
        if self.topic.logs.len() < MAX_PARTITIONS {
            self.topic.logs.push(Default::default());
        }
        self.rebalance();
    }

    pub(super) fn rebalance(&mut self) {
        self.group.needs_rebalance = true;
    }

    /// Kafka removes a topic's offsets along with it.
    pub(super) fn recreate_topic(&mut self) {
        self.topic.recreate();
        self.group.offsets.clear();
    }

    pub(super) fn expire_offsets(&mut self) {
        assert_eq!(self.group.size(), 0, "only the offsets of an empty group expire");
        self.group.offsets.clear();
    }

    fn topic_id(&self) -> String {
        match self.settings.has_topic_ids {
            true => format!("topic-id-{:04}", self.topic.incarnation),
            false => TOPIC.to_owned(),
        }
    }

    /// Whether the group has committed every record of each partition, for this very topic.
    pub(super) fn is_consumed(&self) -> bool {
        let id = self.topic_id();
        (0..).zip(&self.topic.logs).all(|(partition, log)| {
            let commit = self.group.offsets.get(&partition).filter(|it| it.metadata.contains(&id));
            commit.is_some_and(|commit| commit.offset == log.end())
        })
    }

    /// Whether Kafka has a commit of ifnewer's for each partition.
    pub(super) fn has_commits(&self) -> bool {
        (0..self.topic.logs.len() as i32)
            .all(|partition| self.group.offsets.contains_key(&partition))
    }
}

/// Clones share the cluster.
#[derive(Clone)]
pub(super) struct Cluster {
    broker: Arc<Mutex<Broker>>,
    /// Wakes the consumers that wait for records.
    appended: Arc<Notify>,
    trace: Trace,
}

impl Cluster {
    pub(super) fn new(settings: Settings, seed: u64, trace: Trace) -> Self {
        let mut group = Group::default();
        group.is_eager = settings.rebalances_eagerly;
        let broker = Broker {
            topic: Topic {
                has_own_partitioner: settings.has_own_partitioner,
                ..Topic::new(settings.partitions)
            },
            network: Network::HEALTHY,
            settings,
            group,
            last_client: 0,
            random: StdRng::seed_from_u64(seed),
        };
        Self { broker: Arc::new(Mutex::new(broker)), appended: Arc::default(), trace }
    }

    /// The broker, after its coordinator has done what is due.
    pub(super) fn broker(&self) -> MutexGuard<'_, Broker> {
        let mut broker = lock(&self.broker);
        let Broker { group, topic, random, .. } = &mut *broker;
        group.coordinate(topic.logs.len(), random);
        broker
    }

    /// The client of a new process.
    pub(super) fn connect(&self) -> Client {
        let mut broker = self.broker();
        broker.last_client += 1;
        Client { cluster: self.clone(), id: broker.last_client }
    }

    pub(super) fn append(&self, record: Outgoing, now_ms: i64) {
        let (id, lsn, is_null) = (record.id, record.lsn, record.value.is_none());
        let (partition, offset) = self.broker().topic.append(record, now_ms);
        let what = if is_null { "the null" } else { "the record" };
        let row = id.map_or("all rows".into(), |id| format!("row {id}"));
        self.trace.add(format_args!("  Kafka {partition}:{offset} is {what} of {row} at {lsn}"));
        self.appended.notify_waiters();
    }
}
