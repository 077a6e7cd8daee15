//! Work that decodes records or waits for Kafka, beside a consumer's poll loop.

use std::thread::JoinHandle;

use anyhow::{Result, anyhow};
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::oneshot;
use tokio::sync::oneshot::error::TryRecvError;
use tracing::Instrument;

use super::shutdown::Shutdown;

/// Dropping it ends the work.
///
/// Such work blocks its thread, so it gets one of its own. The simulation runs everything on one
/// thread, where nothing blocks, so there it is a local task.
pub(crate) struct Background<T = ()> {
    result: oneshot::Receiver<Result<T>>,
    shutdown: Shutdown,
    thread: Option<JoinHandle<()>>,
}

impl<T: Send + 'static> Background<T> {
    pub(crate) fn spawn(work: impl AsyncFnOnce() -> Result<T> + Send + 'static) -> Self {
        let shutdown = Shutdown::default();
        let (sender, result) = oneshot::channel();
        let (own_shutdown, span) = (shutdown.clone(), tracing::Span::current());
        let run = async move || {
            let _ = sender.send(own_shutdown.interrupt(Box::pin(work())).instrument(span).await);
        };
        let runtime = Handle::current();
        let mut thread = None;
        if runtime.runtime_flavor() == RuntimeFlavor::CurrentThread {
            tokio::task::spawn_local(run());
        } else {
            thread = Some(std::thread::spawn(move || runtime.block_on(run())));
        }
        Self { result, shutdown, thread }
    }

    /// Returns the result once the work has ended. After that it must not be called again.
    pub(crate) fn result(&mut self) -> Option<Result<T>> {
        match self.result.try_recv() {
            Ok(result) => Some(result),
            Err(TryRecvError::Empty) => None,
            Err(TryRecvError::Closed) => Some(Err(anyhow!("it panicked"))),
        }
    }
}

impl<T> Drop for Background<T> {
    fn drop(&mut self) {
        self.shutdown.request();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
