//! Work that waits for Redis, while the poll loop goes on.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::task::AbortHandle;
use tracing::Instrument as _;

use crate::job::Job;

/// Dropping it ends the work.
pub(super) struct Task<T> {
    result: mpsc::Receiver<Result<T>>,
    work: AbortHandle,
}

impl<T: Send + 'static> Task<T> {
    pub(super) fn spawn<F>(job: &Job, work: impl FnOnce(Job) -> F) -> Self
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let ((done, result), work) = (mpsc::channel(), work(job.clone()));
        let work = job.runtime.spawn(async move { _ = done.send(work.await) }.in_current_span());
        Self { result, work: work.abort_handle() }
    }

    /// Its result, if it ends within `patience`.
    pub(super) fn wait(&self, patience: Duration) -> Result<Option<T>> {
        match self.result.recv_timeout(patience) {
            Ok(result) => result.map(Some),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => bail!("a task panicked"),
        }
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.work.abort();
    }
}
