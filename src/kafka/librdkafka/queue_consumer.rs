//! A librdkafka consumer whose events are read straight from its queue.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::LocalBoxFuture;
use rdkafka::Offset;
use rdkafka::consumer::{Consumer as _, RebalanceProtocol};

use super::compaction::GapAwareQueue;
use super::factory::{ClientFactory, NativeConsumer, REQUEST_TIMEOUT};
use super::lists;
use super::queue::{EventQueue, is_member};
use crate::kafka::api::{CommitMode, CommittedOffset, Consumer, Event, Offsets, TopicPartition};
use crate::kafka::error::ClientError;

self_cell::self_cell!(
    struct WithQueue {
        owner: NativeConsumer,
        #[not_covariant]
        dependent: GapAwareQueue,
    }
);

pub(crate) struct QueueConsumer {
    client: WithQueue,
    has_classic_protocol: bool,
}

impl QueueConsumer {
    pub(crate) fn new(consumer: NativeConsumer, kafka: &ClientFactory) -> Result<Self> {
        let client = WithQueue::try_new(consumer, |consumer| {
            let queue = EventQueue::of(consumer).context("the consumer has no group")?;
            anyhow::Ok(GapAwareQueue::new(queue, kafka.clone()))
        })?;
        Ok(Self { client, has_classic_protocol: kafka.is_classic() })
    }

    fn native(&self) -> &NativeConsumer {
        self.client.borrow_owner()
    }

    fn is_cooperative(&self) -> bool {
        !matches!(self.native().rebalance_protocol(), RebalanceProtocol::Eager)
    }

    fn next(&self, timeout: Duration) -> Option<Event<'_>> {
        self.client.with_dependent(|_, queue| queue.poll(timeout))
    }

    fn forget(&self, partitions: &[TopicPartition]) {
        self.client.with_dependent(|_, queue| queue.forget(partitions));
    }
}

impl Consumer for QueueConsumer {
    fn poll(&self) -> Option<Event<'_>> {
        self.next(Duration::ZERO)
    }

    /// Blocks the thread. It yields first, so that a shutdown can end its caller.
    fn wait(&self, timeout: Duration) -> LocalBoxFuture<'_, Option<Event<'_>>> {
        Box::pin(async move {
            tokio::task::yield_now().await;
            self.next(timeout)
        })
    }

    fn was_compacted(&self, place: &TopicPartition, gap: Range<u64>) -> Result<bool, ClientError> {
        self.client.with_dependent(|_, queue| queue.was_compacted(place, gap))
    }

    fn subscribe(&self, topics: &[&str]) -> Result<()> {
        Ok(self.native().subscribe(topics)?)
    }

    fn assign(&self, offsets: &Offsets) -> Result<()> {
        let list = lists::of_offsets(offsets)?;
        if self.is_cooperative() {
            self.native().incremental_assign(&list)?;
        } else {
            self.native().assign(&list)?;
        }
        Ok(())
    }

    fn unassign(&self, partitions: &[TopicPartition]) -> Result<()> {
        let list = lists::all_at(partitions, Offset::Invalid)?;
        self.forget(partitions);
        // A pause would outlast the assignment.
        self.native().resume(&list)?;
        if self.is_cooperative() {
            self.native().incremental_unassign(&list)?;
        } else {
            self.native().unassign()?;
        }
        Ok(())
    }

    fn pause(&self, partitions: &[TopicPartition]) -> Result<()> {
        self.forget(partitions);
        Ok(self.native().pause(&lists::all_at(partitions, Offset::Invalid)?)?)
    }

    fn resume(&self, offsets: &Offsets) -> Result<()> {
        // If the seek came first, librdkafka would resume from the last record that it gave out.
        let list = lists::of_offsets(offsets)?;
        self.forget(&offsets.keys().cloned().collect::<Vec<_>>());
        self.native().resume(&list)?;
        let sought = self.native().seek_partitions(list, REQUEST_TIMEOUT)?;
        // After an offset was out of range, only a new assignment starts the fetching again.
        for failed in sought.elements().iter().filter(|element| element.error().is_err()) {
            let place = (failed.topic().to_owned(), failed.partition());
            if !self.is_cooperative() {
                return Ok(failed.error()?);
            }
            self.unassign(std::slice::from_ref(&place))?;
            self.assign(&Offsets::from([(place.clone(), offsets[&place])]))?;
        }
        Ok(())
    }

    fn commit(
        &self,
        offsets: &[(TopicPartition, CommittedOffset)],
        mode: CommitMode,
    ) -> Result<()> {
        let mode = match mode {
            CommitMode::Async => rdkafka::consumer::CommitMode::Async,
            CommitMode::Sync => rdkafka::consumer::CommitMode::Sync,
        };
        Ok(self.native().commit(&lists::of_commits(offsets)?, mode)?)
    }

    fn is_assignment_lost(&self) -> bool {
        self.native().assignment_lost()
    }

    fn has_joined_silently(&self) -> bool {
        !self.has_classic_protocol && is_member(self.native())
    }
}
