//! The time that a hit is judged by. Reading the exact clock would be most of a hit's cost.

use std::time::Duration;

use tokio::time::Instant;

/// The kernel's coarse time at one moment, and the latest instant that it can stand for. Without
/// them it is Tokio's clock, which tests can control.
#[derive(Default)]
pub(crate) struct Clock(Option<(Duration, Instant)>);

impl Clock {
    /// It is set ahead by the kernel's tick, the step by which the coarse time lags.
    pub(crate) fn coarse() -> Self {
        Self(kernel::tick().and_then(|tick| Some((kernel::time()?, Instant::now() + tick))))
    }

    #[inline]
    pub(crate) fn now(&self) -> Instant {
        let coarse = self.0.and_then(|(then, instant)| Some(instant + (kernel::time()? - then)));
        coarse.unwrap_or_else(Instant::now)
    }
}

#[cfg(target_os = "linux")]
mod kernel {
    use rustix::time::{ClockId::MonotonicCoarse, clock_getres, clock_gettime};

    pub(crate) fn tick() -> Option<super::Duration> {
        clock_getres(MonotonicCoarse).try_into().ok()
    }

    #[inline]
    pub(crate) fn time() -> Option<super::Duration> {
        clock_gettime(MonotonicCoarse).try_into().ok()
    }
}

#[cfg(not(target_os = "linux"))]
mod kernel {
    pub(crate) use time as tick;

    pub(crate) fn time() -> Option<super::Duration> {
        None
    }
}
