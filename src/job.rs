//! One projection at work: what a source needs to run it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use ifnewer_store::Store;
use tokio::runtime::Handle;
use tracing::Instrument as _;

use crate::pipeline::{
    Decoder, Feed, Incoming, Notes, OnBad, Parcels, Partition, Tally, write_all,
};
use crate::projection::Projection;
use crate::{Shutdown, Summary};

/// When a run ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Until {
    /// When it is asked to.
    Shutdown,
    /// Also when everything that was there at the start is written, or its partition has stopped.
    End,
}

#[derive(Clone)]
pub(crate) struct Job {
    pub projection: Arc<Projection>,
    /// In the projection's layout. Its writes invalidate the applications' local copies.
    pub store: Store,
    pub on_bad: OnBad,
    /// Nothing is written.
    pub is_dry_run: bool,
    /// After this, tombstones that protect against its writes may have expired.
    pub deadline: Option<Instant>,
    pub tally: Arc<Tally>,
    pub decode_threads: usize,
    pub runtime: Handle,
    pub shutdown: Shutdown,
}

impl Job {
    pub(crate) fn notes(&self) -> Notes {
        Notes::new(&self.store)
    }

    /// Runs `work`, unless or until the deadline has passed.
    pub(crate) async fn in_time<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let done = match self.deadline {
            None => Some(work.await),
            Some(deadline) if Instant::now() < deadline => {
                tokio::time::timeout_at(deadline.into(), work).await.ok()
            }
            Some(_) => None,
        };
        done.context("it has taken so long that tombstones may have expired; run it again")
    }

    /// Runs `work`, which may wait for Redis without end, until a shutdown.
    pub(crate) async fn unless_shut_down<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let mut work = std::pin::pin!(work);
        loop {
            self.shutdown.check()?;
            if let Ok(done) = tokio::time::timeout(Duration::from_millis(100), &mut work).await {
                return Ok(done);
            }
        }
    }

    /// Runs `source` with a feed to a new writer. What it has not drained by then is dropped.
    pub(crate) fn with_feed<M: Incoming, T>(
        &self,
        source: impl FnOnce(&mut Feed<M>) -> Result<T>,
    ) -> Result<T> {
        self.with_feed_to(|parcels| write_all(self.clone(), parcels), source)
    }

    /// The same with any other `sink`.
    pub(crate) fn with_feed_to<M: Incoming, T, F>(
        &self,
        sink: impl FnOnce(Parcels) -> F,
        source: impl FnOnce(&mut Feed<M>) -> Result<T>,
    ) -> Result<T>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (mut feed, parcels) =
            Feed::new(Decoder::new(&self.projection, self.decode_threads)?, self.runtime.clone());
        let sink = self.runtime.spawn(sink(parcels).in_current_span());
        let result = source(&mut feed);
        sink.abort();
        match self.runtime.block_on(sink) {
            Ok(sunk) => sunk.and(result),
            Err(ended) if ended.is_panic() => std::panic::resume_unwind(ended.into_panic()),
            Err(_) => result,
        }
    }

    pub(crate) fn note_stopped<'a>(&self, partitions: impl Iterator<Item = &'a Partition>) {
        let stopped = partitions.filter(|partition| partition.is_stopped()).count() as u64;
        self.tally.add(Summary { stopped, ..Summary::default() });
    }
}
