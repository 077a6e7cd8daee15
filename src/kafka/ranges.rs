//! Reads fixed ranges of partitions. It joins no group and commits nothing.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use ifnewer_connectors::Record;
use ifnewer_store::Log;
use tokio::time::Instant;

use super::api::{Consumer, Event, Fetched, Kafka, Offsets};
use super::partition_map::PartitionMap;
use super::{look_back, next_event, was_compacted};
use crate::pipeline::decode::owned_record::OwnedRecord;
use crate::pipeline::feed::Feed;
use crate::runtime::retry::Outage;
use crate::view::partition::{Partition, Pass};
use crate::view::partition_range::PartitionRange;
use crate::view::recovery::UnreadGap;

const TICK: Duration = Duration::from_millis(100);

/// How fast and how far to read, and where to report progress.
pub(crate) struct Pace<'a> {
    /// The most records to read in a second.
    pub rate: Option<u64>,
    /// The most records to read in all.
    pub limit: u64,
    /// Receives the number of offsets that have been passed, and their total.
    pub progress: &'a dyn Fn(u64, u64),
}

impl Default for Pace<'_> {
    fn default() -> Self {
        Self { rate: None, limit: u64::MAX, progress: &|_, _| {} }
    }
}

/// The range of one partition. It begins at the partition's `start`.
pub(crate) struct Reading {
    pub partition: Arc<Partition>,
    /// The earliest offset that Kafka has.
    pub earliest: u64,
    pub end: u64,
}

pub(crate) struct RangeReader {
    consumer: Box<dyn Consumer>,
    readings: Vec<Reading>,
    compacted: Vec<Log>,
}

/// The records of some [`RangeReader`], one after the other.
pub(crate) struct Cursor<'c> {
    ranges: &'c RangeReader,
    /// Each reading, with its next offset.
    positions: PartitionMap<(&'c Reading, u64)>,
    /// How many partitions have not reached their ends.
    open: usize,
    outage: Outage,
}

impl RangeReader {
    /// Creates a reader of every record that `partition_ranges` have.
    pub(crate) fn whole(kafka: &dyn Kafka, partition_ranges: &[PartitionRange]) -> Result<Self> {
        Self::new(kafka, partition_ranges.iter().map(|it| (it, it.earliest..it.end, Pass::Whole)))
    }

    pub(crate) fn new<'s>(
        kafka: &dyn Kafka,
        ranges: impl IntoIterator<Item = (&'s PartitionRange, Range<u64>, Pass)>,
    ) -> Result<Self> {
        let readings = ranges.into_iter().map(|(partition_range, range, pass)| Reading {
            partition: partition_range.reading(&range, pass),
            earliest: partition_range.earliest,
            end: range.end,
        });
        Self::of(kafka, readings.collect())
    }

    pub(crate) fn of(kafka: &dyn Kafka, mut readings: Vec<Reading>) -> Result<Self> {
        readings.retain(|reading| reading.partition.start < reading.end);
        Ok(Self { consumer: kafka.reader()?, readings, compacted: Vec::new() })
    }

    /// Allows a merge only onto a key to which these readings have first written a whole value.
    pub(crate) fn distrust_beginnings(&self) {
        for Reading { partition, .. } in &self.readings {
            partition.set_unread_gap(Some(UnreadGap::before(partition.start)));
        }
    }

    /// Allows a merge onto a row from another partition, as all earlier records have been read.
    pub(crate) fn trust_order(&self) {
        for Reading { partition, .. } in &self.readings {
            partition.set_ordered_until(u64::MAX);
        }
    }

    /// Says that these ranges have been read before, so that their records are not counted again.
    pub(crate) fn read_again(&self) {
        for Reading { partition, .. } in &self.readings {
            partition.set_handled_until(u64::MAX);
        }
    }

    /// Allows no merge onto a key from before a gap in these logs, which are compacted.
    pub(crate) fn watching_gaps(self, compacted: Vec<Log>) -> Self {
        Self { compacted, ..self }
    }

    /// Returns when the sink of `feed` has taken every record.
    pub(crate) async fn feed<'c>(
        &'c self,
        mut feed: Feed<Fetched<'c>>,
        pace: &Pace<'_>,
    ) -> Result<()> {
        let mut cursor = self.cursor()?;
        let lengths = self.readings.iter().map(|it| it.end - it.partition.start);
        let total = lengths.fold(0, u64::saturating_add);
        let began = Instant::now();
        let mut next_report = began;
        let mut count = 0;
        while cursor.open > 0 && count < pace.limit {
            let mut allowed = pace.limit;
            if let Some(rate) = pace.rate {
                allowed = allowed.min((began.elapsed().as_secs_f64() * rate as f64) as u64);
            }
            if count >= allowed {
                tokio::time::sleep(TICK / 10).await;
            }
            let mut timeout = TICK;
            while count < allowed && !feed.is_full() {
                let Some((partition, message)) = cursor.next(std::mem::take(&mut timeout)).await?
                else {
                    break;
                };
                count += u64::from(message.offset() >= partition.start);
                let size = message.size();
                feed.push(partition.clone(), message, size);
            }
            feed.hand_over().await?;
            if Instant::now() >= next_report {
                next_report = Instant::now() + TICK;
                (pace.progress)(cursor.passed(), total);
            }
        }
        feed.finish().await?;
        (pace.progress)(total, total);
        Ok(())
    }

    /// Gives `each` every record of the ranges, with its partition.
    pub(crate) async fn for_each(
        &self,
        mut each: impl AsyncFnMut(&Partition, Record<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut cursor = self.cursor()?;
        while let Some((partition, message)) = cursor.next_in_range().await? {
            each(partition, message.record(partition)).await?;
        }
        Ok(())
    }

    /// Starts fetching. It may be called only once.
    pub(crate) fn cursor(&self) -> Result<Cursor<'_>> {
        let mut positions = PartitionMap::new();
        let mut offsets = Offsets::new();
        for reading in &self.readings {
            let first = look_back(reading.partition.start, reading.earliest);
            positions.add(reading.partition.topic_partition(), (reading, first));
            offsets.insert(reading.partition.topic_partition(), first);
        }
        self.consumer.assign(&offsets)?;
        Ok(Cursor { ranges: self, positions, open: self.readings.len(), outage: Outage::default() })
    }
}

impl<'c> Cursor<'c> {
    /// Returns a copy of the next record, or `None` when every range has been read.
    pub(crate) async fn next_record(&mut self) -> Result<Option<OwnedRecord>> {
        let next = self.next_in_range().await?;
        Ok(next.map(|(partition, message)| OwnedRecord::copy_of(&message.record(partition))))
    }

    async fn next_in_range(&mut self) -> Result<Option<(&'c Arc<Partition>, Fetched<'c>)>> {
        // A reader that never has to wait would not notice a shutdown.
        tokio::task::coop::consume_budget().await;
        while self.open > 0 {
            if let Some((partition, message)) = self.next(TICK).await?
                && message.offset() >= partition.start
            {
                return Ok(Some((partition, message)));
            }
        }
        Ok(None)
    }

    /// Returns how many offsets of the ranges the cursor has passed.
    fn passed(&self) -> u64 {
        let passed = |&(reading, next): &(&Reading, u64)| {
            next.min(reading.end).saturating_sub(reading.partition.start)
        };
        self.positions.values().iter().map(passed).sum()
    }

    async fn next(
        &mut self,
        mut timeout: Duration,
    ) -> Result<Option<(&'c Arc<Partition>, Fetched<'c>)>> {
        let consumer = &*self.ranges.consumer;
        while let Some(event) = next_event(consumer, std::mem::take(&mut timeout)).await {
            let (position, next, message) = match event {
                Event::Record(message) => {
                    (self.positions.of(&*message), message.offset() + 1, Some(message))
                }
                // A new leader's end can lie before the old one's for a while.
                Event::End(place, end) => (self.positions.get(&place), end, None),
                Event::Error(error) => {
                    if error.is_final() || error.is_out_of_range() || error.is_unreadable() {
                        bail!("{error}");
                    }
                    self.outage.failed(&error);
                    continue;
                }
                _ => continue,
            };
            let Some((reading, expected)) = position else { continue };
            let Reading { partition, end, .. } = *reading;
            if *expected >= *end {
                continue;
            }
            let has_gap = message.is_some() && next > *expected + 1;
            if has_gap
                && self.ranges.compacted.contains(&partition.log)
                && was_compacted(consumer, &partition.topic_partition(), &(*expected..next - 1))
                    .await?
            {
                let gap = UnreadGap::before(next - 1);
                let from = partition.unread_gap().unwrap_or(gap).from;
                partition.set_unread_gap(Some(UnreadGap { from, ..gap }));
            }
            *expected = next.max(*expected);
            if next >= *end {
                self.open -= 1;
                consumer.pause(&[partition.topic_partition()])?;
            }
            if let Some(message) = message.filter(|_| next <= *end) {
                return Ok(Some((partition, message)));
            }
        }
        Ok(None)
    }
}
