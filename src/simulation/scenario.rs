//! What a seed decides before its history begins: the cluster, and the kinds of events.

use std::collections::BTreeSet;

use rand::Rng as _;
use rand::rngs::StdRng;

use super::database::Id;
use super::kafka;

/// Declares [`Event`] and the list of all events.
macro_rules! events {
    ($($(#[$doc:meta])* $event:ident,)*) => {
        /// Something that can happen in a history, besides inserts, updates and deletes of whole rows.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub(super) enum Event {
            $($(#[$doc])* $event,)*
        }

        const EVENTS: &[Event] = &[$(Event::$event),*];
    };
}

events! {
    /// An update that leaves the large column out.
    PartialUpdate,
    /// An update of the primary key.
    KeyChange,
    Truncate,
    ConnectorRestart,
    IncrementalSnapshot,
    /// A change whose record cannot be decoded.
    BadRecord,
    Crash,
    Restart,
    Stall,
    Replay,
    Rebalance,
    /// Slow fetches, lost commits or an outage.
    KafkaNetwork,
    AddedPartition,
    Compaction,
    Retention,
    ExpiredOffsets,
    RecreatedTopic,
    /// Slow, lost and late requests and replies, or an outage.
    RedisNetwork,
    Failover,
    Flush,
Eviction,
/// Something else removes most of the rows, and leaves the bookkeeping.
DeletedKeys,
}

use Event::*;

/// Events that no history has together. A compacted topic refuses a record without a key, and does
/// not expire. While Redis evicts, a few missing rows prove nothing.
const IMPOSSIBLE: [(Event, Event); 3] =
    [(Compaction, Truncate), (Compaction, Retention), (Eviction, DeletedKeys)];

/// These end most histories as `incomplete`, which promises little, so they are drawn less often.
const HARSH: [Event; 4] = [Retention, RecreatedTopic, BadRecord, ExpiredOffsets];

#[derive(Debug, Clone)]
pub(super) struct Scenario {
    /// The table's ids go from 1 to this one.
    pub last_id: Id,
    pub consumers: usize,
    pub steps: usize,
    pub kafka: kafka::Settings,
    pub events: BTreeSet<Event>,
}

impl Scenario {
    /// Each history has only some kinds of events, so that a harsh one does not hide the others.
    pub(super) fn draw(random: &mut StdRng) -> Self {
        let share = |event| if HARSH.contains(event) { 0.2 } else { 0.45 };
        let drawn = EVENTS.iter().filter(|event| random.random_bool(share(*event)));
        let mut events: BTreeSet<_> = drawn.copied().collect();
        for (first, second) in IMPOSSIBLE {
            if events.contains(&first) && events.contains(&second) {
                events.remove(if random.random() { &second } else { &first });
            }
        }

        let kafka = kafka::Settings {
            partitions: random.random_range(1..=3),
            is_compacted: events.contains(&Compaction),
            has_topic_ids: random.random_bool(0.8),
            has_own_partitioner: random.random_bool(0.15),
            rebalances_eagerly: random.random_bool(0.3),
        };
        Self {
            last_id: random.random_range(3..=40),
            consumers: random.random_range(1..=3),
            steps: random.random_range(30..=120),
            kafka,
            events,
        }
    }

    pub(super) fn has(&self, event: Event) -> bool {
        self.events.contains(&event)
    }

    /// The config file of every process.
    pub(super) fn config(&self) -> String {
        let on_error = if self.has(BadRecord) { "skip" } else { "stop" };
        format!(
            r#"
            [kafka]
            brokers = "simulation.invalid:9092"
            group = "shop"

            [redis]
            url = "redis://simulation.invalid"

            [projections.item]
            topics = ["{}"]
            connector = "debezium"
            namespace = "shop"
            entity = "item"
            on_error = "{on_error}"
            "#,
            kafka::TOPIC
        )
    }
}
