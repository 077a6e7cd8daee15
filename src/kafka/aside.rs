//! A thread that reads a consumer's partitions a second time, while the live changes flow.

use std::sync::Arc;
use std::thread::JoinHandle;

use anyhow::{Result, anyhow};

use super::Kafka;
use crate::Shutdown;
use crate::job::Job;
use crate::pipeline::OnBad;

/// Dropping it ends the reading.
pub(super) struct Aside {
    thread: Option<JoinHandle<Result<()>>>,
    shutdown: Shutdown,
}

impl Aside {
    /// Its records are not counted, and bad ones are left to the live reading.
    pub(super) fn spawn(
        job: &Job,
        kafka: &Kafka,
        work: impl FnOnce(&Job, &Kafka) -> Result<()> + Send + 'static,
    ) -> Self {
        let (shutdown, kafka, span) =
            (Shutdown::default(), kafka.clone(), tracing::Span::current());
        let job = Job {
            on_bad: OnBad::Report,
            tally: Arc::default(),
            shutdown: shutdown.clone(),
            ..job.clone()
        };
        let thread = std::thread::spawn(move || span.in_scope(|| work(&job, &kafka)));
        Self { thread: Some(thread), shutdown }
    }

    /// Its result, once, when it has ended.
    pub(super) fn result(&mut self) -> Option<Result<()>> {
        let thread = self.thread.take_if(|thread| thread.is_finished())?;
        Some(thread.join().unwrap_or_else(|_| Err(anyhow!("it panicked"))))
    }
}

impl Drop for Aside {
    fn drop(&mut self) {
        self.shutdown.request();
        self.thread.take().map(JoinHandle::join);
    }
}
