//! A source's end of the pipeline. It holds bounded memory, and never blocks for long.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ifnewer_connectors::DecodeError;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::Instant;

use super::decode::chunk::Chunk;
use super::decode::dead_letter_headers::is_stray_letter;
use super::decode::{Decoder, Incoming};
use crate::projection::Projection;
use crate::runtime::retry::Outage;
use crate::runtime::task::Task;
use crate::view::partition::Partition;

/// The decoded memory that may be waiting or in flight.
pub(crate) const WINDOW_BYTES: usize = 4 << 20;

// What one thread decodes at a time: enough to make the handover cheap, and little enough to be in
// the processor's cache.
const ROUND_RECORDS: usize = 512;
const ROUND_BYTES: usize = 512 << 10;

/// A chunk, and its share of the window.
pub(crate) type PendingChunk = (Chunk, OwnedSemaphorePermit);

/// The other end of a feed.
pub(crate) type PendingChunks = mpsc::UnboundedReceiver<PendingChunk>;

const TICK: Duration = Duration::from_millis(100);

pub(crate) struct Feed<M> {
    decoder: Decoder,
    projection: Arc<Projection>,
    /// Each record is a batch of its own, and waits until the one before it is written. So the
    /// reports that an observer gets do not depend on timing.
    is_stepwise: bool,
    raw: Vec<(Arc<Partition>, M)>,
    raw_bytes: usize,
    /// Empty chunks that only advance offsets. They are sent after the records in `raw`.
    reached: Vec<Chunk>,
    ready: VecDeque<Chunk>,
    window: Arc<Semaphore>,
    sender: mpsc::UnboundedSender<PendingChunk>,
    /// The writer's task. It becomes `None` once its error has been reported.
    sink: Option<Task<()>>,
    outage: Outage,
    next_try: Option<Instant>,
}

impl<M: Incoming> Feed<M> {
    /// Starts `sink` as a task. Dropping the feed ends it, and what is not yet written is dropped.
    pub(crate) fn new<F>(
        projection: &Arc<Projection>,
        decode_threads: usize,
        is_stepwise: bool,
        sink: impl FnOnce(PendingChunks) -> F,
    ) -> Result<Self>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (sender, pending_chunks) = mpsc::unbounded_channel();
        Ok(Self {
            decoder: Decoder::new(projection, decode_threads)?,
            projection: projection.clone(),
            is_stepwise,
            raw: Vec::new(),
            raw_bytes: 0,
            reached: Vec::new(),
            ready: VecDeque::new(),
            window: Arc::new(Semaphore::new(WINDOW_BYTES)),
            sender,
            sink: Some(Task::spawn(sink(pending_chunks))),
            outage: Outage::default(),
            next_try: None,
        })
    }

    pub(crate) fn push(&mut self, partition: Arc<Partition>, record: M, size: usize) {
        let topics = &self.projection.topics;
        if topics.has_patterns() {
            let record = record.record(&partition);
            if is_stray_letter(topics, &record) {
                let next_offset = record.offset.saturating_add(1);
                return self.reach(partition, next_offset);
            }
        }
        self.raw.push((partition, record));
        self.raw_bytes += size;
    }

    /// Says that `partition` has no more records before `next_offset`.
    pub(crate) fn reach(&mut self, partition: Arc<Partition>, next_offset: u64) {
        self.reached.push(Chunk::reaching(partition, next_offset));
    }

    /// Whether it is time to [`Self::flush`].
    pub(crate) fn is_full(&self) -> bool {
        let threads = self.decoder.threads();
        let records = self.raw.len() + self.reached.len();
        records >= ROUND_RECORDS * threads || self.raw_bytes >= ROUND_BYTES * threads
    }

    /// Hands everything to the writer. Returns `false` if something is left after `patience`,
    /// because Redis or the schema registry is slow or unavailable.
    pub(crate) async fn flush(&mut self, patience: Duration) -> Result<bool> {
        if self.sender.is_closed() {
            if let Some(sink) = self.sink.take() {
                sink.join().await?;
            }
            bail!("the writer has stopped");
        }
        let deadline = Instant::now() + patience;
        while self.send_ready(deadline).await {
            if !self.raw.is_empty() {
                if !self.decode(patience).await {
                    break;
                }
            } else if self.reached.is_empty() {
                return Ok(true);
            } else {
                self.ready.extend(self.reached.drain(..));
            }
        }
        Ok(false)
    }

    async fn send_ready(&mut self, deadline: Instant) -> bool {
        while let Some(chunk) = self.ready.pop_front() {
            let patience = deadline.saturating_duration_since(Instant::now());
            let share = if self.is_stepwise { WINDOW_BYTES } else { chunk.weight() };
            let Some(permit) = self.reserve(share.min(WINDOW_BYTES), patience).await else {
                self.ready.push_front(chunk);
                return false;
            };
            // If the writer has just failed, the next call says so.
            let _ = self.sender.send((chunk, permit));
        }
        true
    }

    /// Like [`Self::flush`], and then waits until Redis has confirmed everything.
    pub(crate) async fn drain(&mut self, patience: Duration) -> Result<bool> {
        Ok(self.flush(patience).await?
            && self.reserve(WINDOW_BYTES, patience).await.is_some()
            && self.flush(patience).await?)
    }

    /// Like [`Self::flush`], without a time limit.
    pub(crate) async fn hand_over(&mut self) -> Result<()> {
        // A source that never has to wait would not notice a shutdown.
        tokio::task::yield_now().await;
        while !self.flush(TICK).await? {}
        Ok(())
    }

    /// Like [`Self::drain`], without a time limit.
    pub(crate) async fn settle(&mut self) -> Result<()> {
        while !self.drain(TICK).await? {}
        Ok(())
    }

    /// Waits until everything is written.
    pub(crate) async fn finish(mut self) -> Result<()> {
        self.hand_over().await?;
        drop(self.sender);
        self.sink.context("the writer has stopped")?.join().await
    }

    /// Drops what is not yet written, and reports a failure of the writer.
    pub(crate) async fn abandon(self) -> Result<()> {
        match self.sink {
            Some(sink) => sink.stop().await,
            None => Ok(()),
        }
    }

    async fn decode(&mut self, patience: Duration) -> bool {
        if let Some(next_try) = self.next_try {
            tokio::time::sleep_until(next_try.min(Instant::now() + patience)).await;
            if Instant::now() < next_try {
                return false;
            }
        }
        let count = if self.is_stepwise { 1 } else { self.raw.len() };
        match self.decoder.decode(&mut self.raw[..count]) {
            Ok((chunks, count)) => {
                self.outage.over();
                self.ready.extend(chunks);
                self.raw.drain(..count);
                self.raw_bytes = 0;
                self.next_try = None;
            }
            Err(what) => {
                let wait = self.outage.failed(&DecodeError::Unavailable(what));
                self.next_try = Some(Instant::now() + wait);
            }
        }
        self.next_try.is_none()
    }

    async fn reserve(&self, bytes: usize, patience: Duration) -> Option<OwnedSemaphorePermit> {
        let permit = self.window.clone().acquire_many_owned(u32::try_from(bytes).ok()?);
        tokio::time::timeout(patience, permit).await.ok()?.ok()
    }
}
