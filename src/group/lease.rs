//! Keeps tombstones alive while old records are written beside the consumers.
//!
//! A row that the consumers delete meanwhile must keep its tombstone until that work ends.
//! Otherwise an old record would bring the row back.

use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;

use super::topic_snapshot::TopicSnapshot;
use crate::kafka::api::Kafka;
use crate::view::View;

/// Returns a time that is far longer than it takes to read partitions of these `lengths`, at `rate`
/// records a second if that is set.
pub(crate) fn lease_duration(lengths: impl Iterator<Item = u64>, rate: Option<u64>) -> Duration {
    let records = lengths.fold(0, u64::saturating_add);
    let rate = rate.map_or(1000, |rate| (rate / 2).min(1000));
    Duration::from_secs(15 + records.saturating_mul(2) / (2 * rate).max(1))
}

/// The partitions to read, and the time within which they must be written.
pub(crate) struct Lease {
    pub topic_snapshot: TopicSnapshot,
    pub duration: Duration,
    /// After this, tombstones may have expired.
    pub deadline: Option<Instant>,
}

impl Lease {
    /// Takes a snapshot of the topics. If tombstones would expire before the topics are read at
    /// `rate`, it makes the consumers keep them longer.
    pub(crate) async fn take(
        kafka: &dyn Kafka,
        view: &View,
        entity: Option<&str>,
        rate: Option<u64>,
    ) -> Result<Self> {
        let began = Instant::now();
        let mut topic_snapshot = TopicSnapshot::take(kafka, view, entity).await?;
        let lengths =
            topic_snapshot.partition_ranges.iter().map(|it| it.end.saturating_sub(it.earliest));
        let duration = lease_duration(lengths, rate);
        let shortest =
            topic_snapshot.topics().map(|topic| topic.tombstone_ttl()).min().unwrap_or(duration);
        if duration > shortest {
            for keyspace in topic_snapshot.keyspaces() {
                view.metadata().hold_tombstones(keyspace, duration).await?;
            }
            // The end offsets must include every delete from before the hold, so they are read
            // again.
            topic_snapshot = TopicSnapshot::take(kafka, view, entity).await?;
        }
        Ok(Self { topic_snapshot, duration, deadline: began.checked_add(duration.max(shortest)) })
    }
}
