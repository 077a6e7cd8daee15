//! An entity's floor: the TRUNCATE and the `prune` below which no row is alive.
//!
//! It is kept in Redis, because a TRUNCATE reaches one partition and concerns all of them.

use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use ifnewer_connectors::Advice;
use ifnewer_store::metadata::Kind;
use ifnewer_store::{ChangeVersion, Entry, Keyspace, Position, Version};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Metadata;
use crate::view::View;
use crate::view::partition::Partition;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Floor {
    pub(crate) truncate: Option<Truncate>,
    /// Rows whose last record has an earlier Kafka timestamp than this are pruned.
    pub(crate) pruned_before_ms: Option<i64>,
    /// Until this time a replay or a repair may write old rows, so no tombstone expires before it.
    pub(crate) held_until_ms: Option<i64>,
    /// When Redis last lost rows that the topic could not bring back.
    pub(crate) lost_ms: Option<i64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Truncate {
    pub(crate) place: ChangeVersion,
    pub(crate) state: TruncateState,
}

/// The part of a [`Truncate`] that is stored as the key's value. Its `place` is stored as the key's
/// version.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TruncateState {
    pub sent_us: i64,
    pub swept: bool,
    /// The hash of the truncated table's name. The TRUNCATE does not apply to later records of any
    /// other table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub table: Option<NonZero<u32>>,
}

impl Floor {
    pub(crate) fn keys(keyspace: &Keyspace) -> [String; 4] {
        [Kind::Truncated, Kind::Pruned, Kind::Held, Kind::Incomplete].map(|kind| kind.key(keyspace))
    }

    pub(crate) async fn read_all(
        metadata: &Metadata,
        keyspaces: &[&Keyspace],
    ) -> Result<Vec<Self>> {
        let keys: Vec<_> = keyspaces.iter().flat_map(|keyspace| Self::keys(keyspace)).collect();
        let entries = metadata.read(&keys).await?;
        Ok(entries.as_chunks().0.iter().map(Self::from_entries).collect())
    }

    fn from_entries([truncated, pruned, held, lost]: &[Option<Entry>; 4]) -> Self {
        let truncate = truncated.as_ref().and_then(|entry| {
            Some(Truncate {
                place: entry.origin?,
                state: serde_json::from_str(entry.value.as_ref()?).ok()?,
            })
        });
        let [pruned_before_ms, held_until_ms, lost_ms] =
            [pruned, held, lost].map(|entry| match entry.as_ref()?.version {
                Version::Number(time) => Some(time.parts()[0]),
                Version::Change(_) => None,
            });
        Self { truncate, pruned_before_ms, held_until_ms, lost_ms }
    }

    /// Returns when Redis lost rows, unless a later prune has made the entity complete again. With
    /// such a prune, the operator confirms that every row has been sent again.
    pub(crate) fn incomplete_since_ms(&self) -> Option<i64> {
        self.lost_ms.filter(|&lost| !self.is_pruned_since(lost))
    }

    pub(crate) fn is_pruned_since(&self, time_ms: i64) -> bool {
        self.pruned_before_ms >= Some(time_ms)
    }

    /// Reads the floors from Redis. It records any prune in each partition's recovery state, and
    /// marks each topic as complete or incomplete.
    pub(crate) async fn observe(view: &View, partitions: &[Arc<Partition>]) -> Result<()> {
        let topics: Vec<_> = partitions.chunk_by(|a, b| Arc::ptr_eq(&a.topic, &b.topic)).collect();
        let newest = topics.iter().map(|partitions| partitions[0].topic.newest());
        let floors = Self::read_all(view.metadata(), &newest.collect::<Vec<_>>()).await?;
        for (partitions, floor) in topics.into_iter().zip(floors) {
            for mut recovery in partitions.iter().map(|partition| partition.recovery()) {
                recovery.pruned_before_ms = recovery.pruned_before_ms.max(floor.pruned_before_ms);
            }
            let topic = &partitions[0].topic;
            let since = floor.incomplete_since_ms();
            let target = || view.projection.target_of(&topic.name);
            let was_incomplete = topic.is_incomplete.swap(since.is_some(), Relaxed);
            match (was_incomplete, since) {
                (false, Some(since)) => tracing::error!(
                    "{} is incomplete: Redis has lost rows that {} no longer holds. To mend it, {}",
                    target(),
                    topic.name,
                    remedy(&view.projection.advice, &target(), since)
                ),
                (true, None) => tracing::info!("{} is complete again", target()),
                _ => {}
            }
        }
        Ok(())
    }

    /// Whether this floor may cover rows that `earlier` did not.
    pub(crate) fn is_above(&self, earlier: &Self) -> bool {
        let place = |floor: &Self| floor.truncate.map(|truncate| truncate.place);
        place(self) != place(earlier) || self.pruned_before_ms != earlier.pruned_before_ms
    }

    /// Applies a TRUNCATE to this copy of the floor. Nothing is stored in Redis.
    pub(crate) fn raise(&mut self, truncate: Truncate) {
        if self.truncate.is_none_or(|known| !known.includes(&truncate.place)) {
            self.truncate = Some(truncate);
        }
    }

    /// Whether a row from `origin` has been removed. `table` is the hash of its table's name.
    pub(crate) fn removes(&self, origin: &ChangeVersion, table: Option<NonZero<u32>>) -> bool {
        let tables = self.truncate.and_then(|truncate| truncate.state.table).zip(table);
        if tables.is_some_and(|(truncated, own)| truncated != own) {
            return self.without_truncate().covers(origin);
        }
        self.covers(origin)
    }

    pub(crate) fn without_truncate(&self) -> Self {
        Self { truncate: None, ..*self }
    }

    /// Whether a row from `origin` has been removed, if it is of the truncated table.
    pub(crate) fn covers(&self, origin: &ChangeVersion) -> bool {
        self.pruned_before_ms.is_some_and(|before| origin.timestamp_ms() < before)
            || self.truncate.is_some_and(|truncate| truncate.covers(origin))
    }
}

/// Returns the steps that make `target` complete again.
pub(crate) fn remedy(advice: &Advice, target: &str, since_ms: i64) -> String {
    let since = Timestamp::from_millisecond(since_ms).unwrap_or_default();
    format!(
        "{}, and when that has ended run: ifnewer prune {target} --before {since:.3}",
        advice.resend_rows
    )
}

impl Truncate {
    /// Whether `other` is this TRUNCATE, a repeat of it, or an earlier one.
    ///
    /// Only a position proves that a TRUNCATE is a repeat. Without one it counts as a new TRUNCATE.
    /// The rows still end up right, because the changes that followed it are then sent again too.
    pub(crate) fn includes(&self, other: &ChangeVersion) -> bool {
        let source = |place: &ChangeVersion| (place.source_time_us(), place.position());
        let is_same = other.position() != Position::None && source(other) == source(&self.place);
        // Rows that another server sent again are ordered by their offsets, so the floor must move
        // up to the repeated TRUNCATE.
        let follows_repeats =
            matches!(other.position(), Position::Binlog { .. }) && other.is_newer_than(&self.place);
        *other == self.place || is_same && !follows_repeats || self.covers(other)
    }

    fn covers(&self, row: &ChangeVersion) -> bool {
        let floor = &self.place;
        let made = row.source_time_us().cmp(&floor.source_time_us());
        let appended = row.timestamp_ms().cmp(&floor.timestamp_ms());
        let is_lower = match (row.position(), floor.position()) {
            // A snapshot's source time is when it began, or is not the database's at all.
            (Position::Snapshot { sent_us }, _) if sent_us > 0 && self.state.sent_us > 0 => {
                return sent_us < self.state.sent_us.cast_unsigned();
            }
            // TRUNCATE locks its table, so `lsn` alone orders it against that table's rows.
            (Position::Wal { lsn, .. }, Position::Wal { lsn: floor, .. }) => lsn < floor,
            (own, floor) if own.is_comparable_with(&floor) && own != floor => own.is_below(&floor),
            // A clock that is too coarse, or that has stepped back, must not overrule the log.
            (own, position) if row.log() == floor.log() => {
                let is_repeat = own == Position::None && position != Position::None && made.is_lt();
                return row.offset() < floor.offset() || is_repeat && row.source_time_us() > 0;
            }
            // Two servers share neither their positions nor a clock, so Kafka's order decides.
            (Position::Binlog { .. }, Position::Binlog { .. }) if appended.is_ne() => {
                return appended.is_lt();
            }
            _ if row.source_time_us() > 0 && floor.source_time_us() > 0 => {
                return made.then(appended).is_lt();
            }
            _ => return appended.is_lt(),
        };
        // Two of the three orders must agree, because each can mislead. Positions start again when
        // a database is restored, MySQL's time is that of the statement's start, and a repeat is
        // appended late.
        if is_lower { made.is_le() || appended.is_le() } else { made.is_lt() && appended.is_lt() }
    }
}

#[cfg(test)]
mod tests {
    use ifnewer_store::Log;

    use super::*;

    fn change(appended_ms: i64, made_us: i64, lsn: u64) -> ChangeVersion {
        ChangeVersion::new(Log::new(b"t", 1), 0, appended_ms)
            .with_source(made_us, Position::Wal { commit: None, lsn })
    }

    #[test]
    fn a_truncate_covers_what_came_before_it_and_nothing_else() {
        let state = TruncateState { sent_us: 777, swept: true, table: None };
        let truncate = Truncate { place: change(50, 500, 5000), state };
        let snapshot = |sent_us| change(0, 0, 0).with_source(400, Position::Snapshot { sent_us });
        for (row, is_covered, what) in [
            (change(49, 499, 4999), true, "an earlier row"),
            (change(50, 500, 4999), true, "earlier in the same transaction"),
            (change(50, 500, 5001), false, "later in the same transaction"),
            (change(90, 499, 4999), true, "an earlier row, repeated"),
            (change(49, 501, 4999), true, "a row that the truncate waited for"),
            (change(51, 499, 5001), false, "a later row after the clock stepped back"),
            (change(90, 900, 10), false, "a row after a restore"),
            (change(10, 100, 9000), true, "a row before a restore"),
            (snapshot(776), true, "an earlier snapshot"),
            (snapshot(778), false, "a later snapshot"),
        ] {
            assert_eq!(truncate.covers(&row), is_covered, "{what}");
        }
        assert!(truncate.includes(&change(99, 500, 5000)));
    }
}
