//! What a projection's consumer shows of itself to metrics and probes.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::kafka::{Offsets, Place};
use crate::lifetime::age;
use crate::lock;
use crate::pipeline::Partition;

/// A partition that is further behind is catching up.
pub(crate) const LIVE_WITHIN: Duration = Duration::from_secs(10);

/// Where several apply, the last one counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum State {
    Live,
    CatchingUp,
    Rebuilding,
    Incomplete,
    NoConsumer,
    Stopped,
}

impl State {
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

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Membership {
    #[default]
    Joining,
    /// None of its topics exists yet.
    WithoutTopics,
    Joined,
}

pub(crate) struct Progress {
    pub place: Place,
    pub state: State,
    pub lag_records: u64,
    pub lag: Duration,
}

#[derive(Default)]
pub(crate) struct Vitals(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    at: Option<Instant>,
    membership: Membership,
    /// Each with the highest offset that the poll loop knows of.
    held: Vec<(Arc<Partition>, u64)>,
    ends: Offsets,
}

impl Vitals {
    /// Called at every turn of the poll loop.
    pub(crate) fn show(
        &self,
        membership: Membership,
        held: impl Iterator<Item = (Arc<Partition>, u64)>,
    ) {
        let mut seen = lock(&self.0);
        (seen.at, seen.membership, seen.held) = (Some(Instant::now()), membership, held.collect());
    }

    pub(crate) fn learn_ends(&self, ends: Offsets) {
        lock(&self.0).ends.extend(ends);
    }

    /// Called when the poll loop ends.
    pub(crate) fn clear(&self) {
        *lock(&self.0) = Seen::default();
    }

    /// How long ago the poll loop turned, if there is one.
    pub(crate) fn standstill(&self) -> Option<Duration> {
        lock(&self.0).at.map(|at| at.elapsed())
    }

    pub(crate) fn membership(&self) -> Membership {
        lock(&self.0).membership
    }

    /// As of now, even if the poll loop is waiting.
    pub(crate) fn partitions(&self) -> Vec<Progress> {
        let seen = lock(&self.0);
        let held = seen.held.iter().filter(|(partition, _)| !partition.is_revoked());
        let progress = held.map(|(partition, known)| {
            let place = (partition.topic.name.clone(), partition.number);
            let end = seen.ends.get(&place).map_or(*known, |end| *end.max(known));
            let lag_records = end.saturating_sub(partition.confirmed());
            let since =
                [partition.reached_ms(), partition.fresh_ms()].into_iter().find(|&ms| ms > 0);
            let lag = since.filter(|_| lag_records > 0).map(age).unwrap_or_default();
            let state = State::among([
                (State::CatchingUp, lag_records > 0 && !partition.is_live()),
                (State::Rebuilding, partition.is_rebuilding()),
                (State::Incomplete, partition.topic.is_incomplete()),
                (State::Stopped, partition.is_stopped()),
            ]);
            Progress { place, state, lag_records, lag }
        });
        progress.collect()
    }
}
