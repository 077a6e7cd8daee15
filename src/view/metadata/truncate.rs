//! A TRUNCATE, and which records came before it.

use std::num::NonZero;

use ifnewer_store::{ChangeVersion, Position};
use serde::{Deserialize, Serialize};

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

    pub(crate) fn covers(&self, row: &ChangeVersion) -> bool {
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
