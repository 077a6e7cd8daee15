//! An entity's floor: the TRUNCATE and the `prune` below which no row is alive.
//!
//! It is kept in Redis, because a TRUNCATE reaches one partition and concerns all of them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use ifnewer_store::{ChangeVersion, Entry, Keyspace, Position, Version};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Notes, Partition};
use crate::job::Job;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Floor {
    pub(super) truncate: Option<Truncate>,
    /// A Kafka timestamp.
    pub(super) pruned_before_ms: Option<i64>,
    /// Until this time a replay or a repair may write old rows, so no tombstone expires before it.
    pub(super) held_until_ms: Option<i64>,
    /// When Redis last lost rows that the topic could not bring back.
    pub(super) lost_ms: Option<i64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Truncate {
    pub place: ChangeVersion,
    pub state: State,
}

/// The stored value. The stored version is the place.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct State {
    pub sent_us: i64,
    pub swept: bool,
}

impl Floor {
    pub(super) fn keys(keyspace: &Keyspace) -> [String; 4] {
        ["truncated", "pruned", "held", "incomplete"].map(|what| keyspace.bookkeeping_key(what))
    }

    pub(crate) async fn read_all(notes: &Notes, keyspaces: &[&Keyspace]) -> Result<Vec<Self>> {
        let entries = notes
            .read(&keyspaces.iter().flat_map(|keyspace| Self::keys(keyspace)).collect::<Vec<_>>())
            .await?;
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

    /// A prune from after the loss is the operator's word that every row has been sent again.
    pub(crate) fn incomplete_since_ms(&self) -> Option<i64> {
        self.lost_ms.filter(|&lost| self.pruned_before_ms < Some(lost))
    }

    /// Tells the partitions of a prune, and their topics whether they are incomplete.
    pub(crate) async fn observe(job: &Job, partitions: &[Arc<Partition>]) -> Result<()> {
        let topics: Vec<_> = partitions.chunk_by(|a, b| Arc::ptr_eq(&a.topic, &b.topic)).collect();
        let newest = topics.iter().map(|partitions| partitions[0].topic.newest());
        let floors = Self::read_all(&job.notes(), &newest.collect::<Vec<_>>()).await?;
        for (partitions, floor) in topics.into_iter().zip(floors) {
            for mut memo in partitions.iter().map(|partition| partition.memo()) {
                memo.pruned_before_ms = memo.pruned_before_ms.max(floor.pruned_before_ms);
            }
            let (topic, since) = (&partitions[0].topic, floor.incomplete_since_ms());
            let target = || job.projection.target_of(&topic.name);
            match (topic.is_incomplete.swap(since.is_some(), Relaxed), since) {
                (false, Some(since)) => tracing::error!(
                    "{} is incomplete: Redis has lost rows that {} no longer holds. To mend it, {}",
                    target(),
                    topic.name,
                    remedy(&target(), since)
                ),
                (true, None) => tracing::info!("{} is complete again", target()),
                _ => {}
            }
        }
        Ok(())
    }

    /// Whether it may cover rows that `earlier` did not.
    pub(crate) fn is_above(&self, earlier: &Self) -> bool {
        let place = |floor: &Self| floor.truncate.map(|truncate| truncate.place);
        place(self) != place(earlier) || self.pruned_before_ms != earlier.pruned_before_ms
    }

    /// Takes a TRUNCATE in, here only.
    pub(crate) fn raise(&mut self, place: ChangeVersion, sent_us: i64) {
        if self.truncate.is_none_or(|known| !known.includes(&place)) {
            self.truncate = Some(Truncate { place, state: State { sent_us, swept: false } });
        }
    }

    /// Whether a row from `origin` has been removed.
    pub(crate) fn covers(&self, origin: &ChangeVersion) -> bool {
        self.pruned_before_ms.is_some_and(|before| origin.timestamp_ms() < before)
            || self.truncate.is_some_and(|truncate| truncate.covers(origin))
    }
}

/// What makes `target` complete again.
pub(crate) fn remedy(target: &str, since_ms: i64) -> String {
    let since = Timestamp::from_millisecond(since_ms).unwrap_or_default();
    format!(
        "have every row sent again (for Debezium, send its execute-snapshot signal), and when that \
         has ended run: ifnewer prune {target} --before {since:.3}"
    )
}

impl Truncate {
    /// Whether `other` is this TRUNCATE sent again, or an earlier one.
    pub(super) fn includes(&self, other: &ChangeVersion) -> bool {
        let source = |place: &ChangeVersion| (place.source_time_us(), place.position());
        source(other) == source(&self.place) || self.covers(other)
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
            (own, floor) if own.is_comparable_with(&floor) => own.is_below(&floor),
            _ if row.log() == floor.log() && row.offset() < floor.offset() => return true,
            _ if row.source_time_us() > 0 => return made.is_lt(),
            _ => return appended.is_lt(),
        };
        // Two of three must agree. Positions start again when a database is restored, MySQL's time
        // is that of the statement's start, and a repeat is appended late.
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
        let truncate =
            Truncate { place: change(50, 500, 5000), state: State { sent_us: 777, swept: true } };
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
