//! What a seed decides before its history begins: the cluster, and the kinds of events.

use std::collections::BTreeSet;
use std::str::FromStr;

use rand::Rng as _;
use rand::rngs::StdRng;

use super::database::Id;
use super::kafka;

/// Something that can happen in a history, besides inserts, updates and deletes of whole rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Event {
    /// An update that leaves the large column out.
    PartialUpdate,
    Truncate,
    ConnectorRestart,
    IncrementalSnapshot,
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
}

use Event::*;

const EVENTS: [Event; 20] = [
    PartialUpdate,
    Truncate,
    ConnectorRestart,
    IncrementalSnapshot,
    BadRecord,
    Crash,
    Restart,
    Stall,
    Replay,
    Rebalance,
    KafkaNetwork,
    AddedPartition,
    Compaction,
    Retention,
    ExpiredOffsets,
    RecreatedTopic,
    RedisNetwork,
    Failover,
    Flush,
    Eviction,
];

/// Events that no history has together.
const IMPOSSIBLE: [(Event, Event); 5] = [
    // A compacted topic refuses a record without a key, and does not expire.
    (Compaction, Truncate),
    (Compaction, Retention),
    // Bad records need `on_error = "skip"`, which also accepts the loss of a partial update.
    (BadRecord, Compaction),
    (BadRecord, Retention),
    (BadRecord, RecreatedTopic),
];

/// A fault that ifnewer still has. A history has the events that expose it only on request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum KnownFault {
    /// A key has moved, and its partial update is merged before its old partition has been read.
    MovedPartialUpdate,
    /// A key has moved, and its delete is compacted away while its row stays in the old partition.
    MovedCompactedDelete,
    /// The group's offsets have expired, and nothing notices the records that were missed.
    ExpiredOffsets,
    /// A topic that was created again passes for the whole table after Redis has lost rows.
    RecreatedTopic,
    /// The broker has no topic ids, so the records of a topic that was created again seem stale.
    NoTopicIds,
    /// A topic that was created again has grown past a consumer's offset before the consumer notices.
    /// It goes on from there, and merges a partial update without the records before it.
    RecreatedWhileReading,
}

impl KnownFault {
    const ALL: [(&str, Self); 6] = [
        ("moved-partial-update", Self::MovedPartialUpdate),
        ("moved-compacted-delete", Self::MovedCompactedDelete),
        ("expired-offsets", Self::ExpiredOffsets),
        ("recreated-topic", Self::RecreatedTopic),
        ("no-topic-ids", Self::NoTopicIds),
        ("recreated-while-reading", Self::RecreatedWhileReading),
    ];

    /// Each pair exposes it.
    fn events(self) -> &'static [(Event, Event)] {
        match self {
            Self::MovedPartialUpdate => &[(AddedPartition, PartialUpdate)],
            Self::MovedCompactedDelete => &[(AddedPartition, Compaction)],
            Self::ExpiredOffsets => &[(ExpiredOffsets, Compaction), (ExpiredOffsets, Retention)],
            Self::RecreatedTopic => &[(RecreatedTopic, Flush), (RecreatedTopic, Failover)],
            Self::NoTopicIds => &[],
            Self::RecreatedWhileReading => &[(RecreatedTopic, PartialUpdate)],
        }
    }
}

impl FromStr for KnownFault {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|(name, _)| *name == text);
        let names = Self::ALL.map(|(name, _)| name).join(", ");
        found.map(|(_, fault)| fault).ok_or(format!("the known faults are {names}"))
    }
}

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
    pub(super) fn draw(random: &mut StdRng, exposed: Option<KnownFault>) -> Self {
        let mut required = BTreeSet::new();
        if exposed == Some(KnownFault::NoTopicIds) {
            required.insert(RecreatedTopic);
        } else if let Some(pairs) = exposed.map(KnownFault::events) {
            required.extend(<[Event; 2]>::from(pairs[random.random_range(0..pairs.len())]));
        }
        if exposed == Some(KnownFault::MovedCompactedDelete) {
            // The row comes back only once its tombstone is gone too.
            required.insert(Flush);
        }
        let mut events = required.clone();
        events.extend(EVENTS.into_iter().filter(|_| random.random_bool(0.45)));

        let hidden = KnownFault::ALL.into_iter().filter(|(_, fault)| Some(*fault) != exposed);
        let kept_apart = hidden.flat_map(|(_, fault)| fault.events()).chain(&IMPOSSIBLE);
        for (first, second) in kept_apart {
            if events.contains(first) && events.contains(second) {
                let keeps_first =
                    required.contains(first) || !required.contains(second) && random.random();
                events.remove(if keeps_first { second } else { first });
            }
        }

        let kafka = kafka::Settings {
            partitions: random.random_range(1..=3),
            is_compacted: events.contains(&Compaction),
            has_topic_ids: exposed != Some(KnownFault::NoTopicIds),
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
