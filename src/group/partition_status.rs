//! What `ifnewer status` and the metrics say about a partition.

use serde::Serialize;

/// The status of a partition. If several apply, the one that is declared last is reported.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PartitionStatus {
    Live,
    CatchingUp,
    Rebuilding,
    Incomplete,
    NoConsumer,
    Stopped,
}

impl PartitionStatus {
    pub(crate) const OF_A_CONSUMER: [Self; 5] =
        [Self::Live, Self::CatchingUp, Self::Rebuilding, Self::Incomplete, Self::Stopped];

    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Live => "live",
            Self::CatchingUp => "catching_up",
            Self::Rebuilding => "rebuilding",
            Self::Incomplete => "incomplete",
            Self::NoConsumer => "no_consumer",
            Self::Stopped => "stopped",
        }
    }

    pub(crate) fn among(states: impl IntoIterator<Item = (Self, bool)>) -> Self {
        let applying = states.into_iter().filter_map(|(state, applies)| applies.then_some(state));
        applying.max().unwrap_or(Self::Live)
    }
}
