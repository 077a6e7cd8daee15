//! The request to stop, which threads and tasks can both wait for.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

/// Asks a run to drain, commit and return. Clones share the request.
#[derive(Clone, Default)]
pub struct Shutdown(Arc<(Mutex<bool>, Condvar)>);

impl Shutdown {
    /// Fails work that was meant to reach its end, once a shutdown is requested.
    pub(crate) fn check(&self) -> anyhow::Result<()> {
        anyhow::ensure!(!self.is_requested(), "interrupted before the end");
        Ok(())
    }

    /// Makes the request. It returns at once.
    pub fn request(&self) {
        *crate::lock(&self.0.0) = true;
        self.0.1.notify_all();
    }

    /// Whether the request has been made.
    pub fn is_requested(&self) -> bool {
        self.wait(Duration::ZERO)
    }

    /// Waits for the request for at most `limit`, and says whether it came.
    pub(crate) fn wait(&self, limit: Duration) -> bool {
        let is_requested = crate::lock(&self.0.0);
        let waited =
            self.0.1.wait_timeout_while(is_requested, limit, |is_requested| !*is_requested);
        *waited.unwrap_or_else(PoisonError::into_inner).0
    }
}
