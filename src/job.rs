//! One projection at work: what a source needs to run it.

use std::sync::Arc;

use anyhow::Result;
use ifnewer_store::Store;
use tokio::runtime::Handle;

use crate::pipeline::{Decoder, Feed, Incoming, Partition, Tally, Writer};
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

pub(crate) struct Job {
    pub projection: Arc<Projection>,
    pub store: Store,
    pub tally: Arc<Tally>,
    pub decode_threads: usize,
    pub runtime: Handle,
    pub shutdown: Shutdown,
}

impl Job {
    /// Runs `source` with a feed to a new writer. What it has not drained by then is dropped.
    pub(crate) fn with_feed<M: Incoming, T>(
        &self,
        source: impl FnOnce(&mut Feed<M>) -> Result<T>,
    ) -> Result<T> {
        let decoder = Decoder::new(self.projection.clone(), self.decode_threads)?;
        let writer = Writer::new(self.projection.clone(), self.store.clone(), self.tally.clone())?;
        let (mut feed, writing) = writer.spawn(decoder, &self.runtime);
        let result = source(&mut feed);
        writing.abort();
        match self.runtime.block_on(writing) {
            Ok(written) => written.and(result),
            Err(ended) if ended.is_panic() => std::panic::resume_unwind(ended.into_panic()),
            Err(_) => result,
        }
    }

    pub(crate) fn note_stopped<'a>(&self, partitions: impl Iterator<Item = &'a Partition>) {
        let stopped = partitions.filter(|partition| partition.is_stopped()).count() as u64;
        self.tally.add(Summary { stopped, ..Summary::default() });
    }
}
