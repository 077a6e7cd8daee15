//! The wall clock and the seeds of random waits. The simulation replaces both.
//!
//! Durations are measured with [`tokio::time::Instant`], which the simulation controls too.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, SystemTime};

pub(crate) const DAY: Duration = Duration::from_secs(86_400);

/// Milliseconds since the Unix epoch.
pub(crate) fn now_ms() -> i64 {
    #[cfg(test)]
    if let Some(Simulated { epoch_ms, began, .. }) = SIMULATED.get() {
        return epoch_ms + millis(began.elapsed());
    }
    millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}

pub(crate) fn random_seed() -> u64 {
    #[cfg(test)]
    if let Some(simulated) = SIMULATED.get() {
        SIMULATED.set(Some(Simulated { seed: simulated.seed.wrapping_add(1), ..simulated }));
        return simulated.seed;
    }
    RandomState::new().hash_one(0)
}

/// How long ago a time in milliseconds was. A time in the future counts as now.
pub(crate) fn age(time_ms: i64) -> Duration {
    Duration::from_millis(now_ms().saturating_sub(time_ms).try_into().unwrap_or(0))
}

pub(crate) fn millis(span: Duration) -> i64 {
    span.as_millis().try_into().unwrap_or(i64::MAX)
}

#[cfg(test)]
#[derive(Clone, Copy)]
struct Simulated {
    epoch_ms: i64,
    began: tokio::time::Instant,
    seed: u64,
}

#[cfg(test)]
thread_local! {
    static SIMULATED: std::cell::Cell<Option<Simulated>> = const { std::cell::Cell::new(None) };
}

/// Sets this thread's wall clock to `epoch_ms`, from where it follows Tokio's clock.
#[cfg(test)]
pub(crate) fn simulate(epoch_ms: i64, seed: u64) {
    SIMULATED.set(Some(Simulated { epoch_ms, began: tokio::time::Instant::now(), seed }));
}
