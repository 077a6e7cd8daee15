//! A source's end of the pipeline. It holds bounded memory, and never blocks for long.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use ifnewer_connectors::DecodeError;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::chunk::Chunk;
use super::{Decoder, Incoming, Partition};
use crate::Shutdown;
use crate::outage::Outage;

/// The decoded memory that may be waiting or in flight.
pub(super) const WINDOW_BYTES: usize = 4 << 20;

// What one thread decodes at a time: enough to make the handover cheap, and little enough to be in
// the processor's cache.
const ROUND_RECORDS: usize = 512;
const ROUND_BYTES: usize = 512 << 10;

/// A chunk, and its share of the window.
pub(crate) type Parcel = (Chunk, OwnedSemaphorePermit);

/// The other end of a feed.
pub(crate) type Parcels = mpsc::UnboundedReceiver<Parcel>;

const TICK: Duration = Duration::from_millis(100);

pub(crate) struct Feed<M> {
    decoder: Decoder,
    raw: Vec<(Arc<Partition>, M)>,
    raw_bytes: usize,
    /// These follow `raw`.
    reached: Vec<Chunk>,
    ready: VecDeque<Chunk>,
    window: Arc<Semaphore>,
    writer: mpsc::UnboundedSender<Parcel>,
    runtime: Handle,
    outage: Outage,
    next_try: Option<Instant>,
}

impl<M: Incoming> Feed<M> {
    pub(crate) fn new(decoder: Decoder, runtime: Handle) -> (Self, Parcels) {
        let (raw, raw_bytes, reached, ready, outage, next_try) = Default::default();
        let (window, (writer, parcels)) =
            (Arc::new(Semaphore::new(WINDOW_BYTES)), mpsc::unbounded_channel());
        (
            Self {
                decoder,
                raw,
                raw_bytes,
                reached,
                ready,
                window,
                writer,
                runtime,
                outage,
                next_try,
            },
            parcels,
        )
    }

    pub(crate) fn push(&mut self, partition: Arc<Partition>, record: M, size: usize) {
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
        self.raw.len() >= ROUND_RECORDS * threads || self.raw_bytes >= ROUND_BYTES * threads
    }

    /// Hands everything to the writer. `false` if some is left after `patience`, because Redis or
    /// the schema registry is slow or away.
    pub(crate) fn flush(&mut self, patience: Duration) -> Result<bool> {
        if self.writer.is_closed() {
            bail!("the writer has stopped");
        }
        let deadline = Instant::now() + patience;
        while self.send_ready(deadline) {
            if !self.raw.is_empty() {
                if !self.decode(patience) {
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

    fn send_ready(&mut self, deadline: Instant) -> bool {
        while let Some(chunk) = self.ready.pop_front() {
            let patience = deadline.saturating_duration_since(Instant::now());
            let Some(permit) = self.reserve(chunk.weight().min(WINDOW_BYTES), patience) else {
                self.ready.push_front(chunk);
                return false;
            };
            // If the writer has just failed, the next call says so.
            let _ = self.writer.send((chunk, permit));
        }
        true
    }

    /// As [`Self::flush`], and then waits until Redis has confirmed it all.
    pub(crate) fn drain(&mut self, patience: Duration) -> Result<bool> {
        Ok(self.flush(patience)?
            && self.reserve(WINDOW_BYTES, patience).is_some()
            && self.flush(patience)?)
    }

    /// As [`Self::flush`], however long it takes, unless there is a shutdown.
    pub(crate) fn hand_over(&mut self, shutdown: &Shutdown) -> Result<()> {
        self.persist(shutdown, Self::flush)
    }

    /// As [`Self::drain`], however long it takes, unless there is a shutdown.
    pub(crate) fn finish(&mut self, shutdown: &Shutdown) -> Result<()> {
        self.persist(shutdown, Self::drain)
    }

    fn persist(
        &mut self,
        shutdown: &Shutdown,
        attempt: fn(&mut Self, Duration) -> Result<bool>,
    ) -> Result<()> {
        loop {
            shutdown.check()?;
            if attempt(self, TICK)? {
                return Ok(());
            }
        }
    }

    fn decode(&mut self, patience: Duration) -> bool {
        if let Some(next_try) = self.next_try {
            std::thread::sleep(next_try.saturating_duration_since(Instant::now()).min(patience));
            if Instant::now() < next_try {
                return false;
            }
        }
        match self.decoder.decode(&mut self.raw) {
            Ok((chunks, count)) => {
                self.outage.over();
                self.ready.extend(chunks);
                self.raw.drain(..count);
                (self.raw_bytes, self.next_try) = (0, None);
            }
            Err(what) => {
                let wait = self.outage.failed(&DecodeError::Unavailable(what));
                self.next_try = Some(Instant::now() + wait);
            }
        }
        self.next_try.is_none()
    }

    fn reserve(&self, bytes: usize, patience: Duration) -> Option<OwnedSemaphorePermit> {
        let bytes = u32::try_from(bytes).ok()?;
        self.window.clone().try_acquire_many_owned(bytes).ok().or_else(|| {
            let wait = self.window.clone().acquire_many_owned(bytes);
            self.runtime.block_on(async { tokio::time::timeout(patience, wait).await }).ok()?.ok()
        })
    }
}
