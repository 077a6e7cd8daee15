//! Where a partition starts, and when it must not.

use rdkafka::Offset;

use super::catalog::{Failure, Topics};
use super::offsets::Note;
use super::{Catalog, Place};

/// A partition is read from this far before its start, to see whether a delete event came last.
/// Transaction markers may lie between.
const LOOK_BACK: u64 = 4;

pub(super) const RECOVERY: &str = "Redis may hold outdated and deleted rows. To recover, stop the \
    group and reset its offsets to the earliest with kafka-consumer-groups; then send Debezium's \
    execute-snapshot signal, and run ifnewer prune";

pub(super) const LOST_BY_KAFKA: &str = "Kafka has lost records and will use their offsets again. \
    To recover, raise key_version and use a new kafka.group";

/// A partition's offsets.
#[derive(Debug, Clone)]
pub(super) struct Span {
    pub earliest: u64,
    pub committed: Option<u64>,
    pub note: Option<Note>,
    pub end: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(super) enum Refusal {
    #[error(
        "its beginning has expired (the earliest offset is {0}), so Redis would lack the rows that \
         have not changed since. Set allow_partial_view = true for this projection to start all the \
         same, and send Debezium's execute-snapshot signal to bring those rows back"
    )]
    Partial(u64),
    #[error("the offsets from {next} up to {earliest} expired before they were read. {RECOVERY}")]
    Missed { next: u64, earliest: u64 },
    #[error("the group is at offset {next}, past the end at {end}, so {LOST_BY_KAFKA}")]
    Ahead { next: u64, end: u64 },
    #[error(
        "Redis lacks states that were folded from events which have expired, so later events would \
         give wrong states. Restore Redis from a newer backup, or fill a new topic with all events"
    )]
    Unfoldable,
}

/// The offset to fetch from, for a reading that begins at `start`.
pub(super) fn look_back(start: u64, earliest: u64) -> u64 {
    start.saturating_sub(LOOK_BACK).max(earliest)
}

impl Span {
    pub(super) fn read(
        catalog: &Catalog,
        places: &[Place],
        topics: &Topics,
    ) -> Result<Vec<Self>, Failure> {
        // In this order, a commit that moves meanwhile cannot seem to be out of range.
        let earliest = catalog.offsets(places, Offset::Beginning)?;
        let commits = catalog.committed(places, topics)?;
        let ends = catalog.offsets(places, Offset::End)?;
        let span = |place| Self {
            earliest: earliest.get(place).copied().unwrap_or(0),
            committed: commits.get(place).map(|commit| commit.offset),
            note: commits.get(place).and_then(|commit| commit.note.clone()),
            end: ends.get(place).copied().unwrap_or(u64::MAX),
        };
        Ok(places.iter().map(span).collect())
    }

    pub(super) fn len(&self) -> u64 {
        self.end.saturating_sub(self.earliest)
    }

    pub(super) fn start(&self, allow_partial_view: bool) -> Result<u64, Refusal> {
        let Self { earliest, end, .. } = *self;
        match self.committed {
            None if earliest > 0 && !allow_partial_view => Err(Refusal::Partial(earliest)),
            None => Ok(earliest),
            Some(next) if next < earliest => Err(Refusal::Missed { next, earliest }),
            Some(next) if next > end => Err(Refusal::Ahead { next, end }),
            Some(next) => Ok(next),
        }
    }
}
