//! Time, retries, shutdown, tasks and metrics. It knows nothing about projections.

pub(crate) mod background;
pub(crate) mod clock;
pub(crate) mod error;
pub(crate) mod metrics;
pub(crate) mod printable;
pub(crate) mod retry;
pub(crate) mod shutdown;
pub(crate) mod task;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Ignores poisoning, because no lock here guards data that a panic could leave half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
