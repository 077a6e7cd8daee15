//! What `ifnewer status` and the metrics say about a partition.

use serde::Serialize;

use crate::view::metadata::floor::Floor;

/// The status of a partition. If several apply, the one that is declared last is reported.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PartitionStatus {
    Live,
    CatchingUp,
    Rebuilding,
    Degraded,
    Incomplete,
    NoConsumer,
    Stopped,
}

impl PartitionStatus {
    pub(crate) const OF_A_CONSUMER: [Self; 6] = [
        Self::Live,
        Self::CatchingUp,
        Self::Rebuilding,
        Self::Degraded,
        Self::Incomplete,
        Self::Stopped,
    ];

    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Live => "live",
            Self::CatchingUp => "catching_up",
            Self::Rebuilding => "rebuilding",
            Self::Degraded => "degraded",
            Self::Incomplete => "incomplete",
            Self::NoConsumer => "no_consumer",
            Self::Stopped => "stopped",
        }
    }

    /// What an entity's floor says about each of its partitions.
    pub(crate) fn of_floor(floor: &Floor) -> Self {
        Self::among([
            (Self::CatchingUp, !floor.holds.is_empty()),
            (Self::Rebuilding, floor.why_rebuilding().is_some()),
            (Self::Degraded, floor.holds.stuck() > 0),
            (Self::Incomplete, floor.loss.is_some()),
        ])
    }

    pub(crate) fn among(states: impl IntoIterator<Item = (Self, bool)>) -> Self {
        let applying = states.into_iter().filter_map(|(state, applies)| applies.then_some(state));
        applying.max().unwrap_or(Self::Live)
    }
}
