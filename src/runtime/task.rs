//! Work that waits for Redis, while the poll loop goes on.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

/// Dropping it ends the work.
pub(crate) struct Task<T>(AbortOnDropHandle<Result<T>>);

impl<T: Send + 'static> Task<T> {
    pub(crate) fn spawn(work: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        Self(AbortOnDropHandle::new(tokio::spawn(work.in_current_span())))
    }

    /// Returns the result if the work ends within `timeout`. After that it must not be called again.
    pub(crate) async fn wait(&mut self, timeout: Duration) -> Option<Result<T>> {
        if timeout.is_zero() && !self.0.is_finished() {
            return None;
        }
        let ended = tokio::time::timeout(timeout, &mut self.0).await.ok()?;
        Some(ended.context("a task panicked").flatten())
    }

    /// Waits for the result.
    pub(crate) async fn join(self) -> Result<T> {
        self.0.await.context("a task panicked").flatten()
    }

    /// Ends the work, and returns its error if it had failed before.
    pub(crate) async fn stop(self) -> Result<()> {
        self.0.abort();
        match self.0.await {
            Ok(result) => result.map(drop),
            Err(ended) if ended.is_cancelled() => Ok(()),
            Err(ended) => Err(ended).context("a task panicked"),
        }
    }
}
