//! Tells the gaps that compaction made from those of transaction markers and aborted records.
//!
//! The usual gap of a transactional producer is one marker, which shows in the consumer's own
//! position. For any other gap, a probe reads the log. To spare it a request for each gap, the
//! events that librdkafka has prefetched are taken out first, and one scan covers all their gaps.
//! The scan must come after their fetch. A record that an earlier scan saw could have been
//! compacted since, and would then pass for an aborted one.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use super::factory::ClientFactory;
use super::log_probe::LogProbe;
use super::queue::EventQueue;
use crate::kafka::api::{Event, TopicPartition};
use crate::kafka::error::ClientError;

/// The most events, and the most bytes of records, that are taken out ahead of their turn.
const MAX_AHEAD: usize = 16_384;
const MAX_AHEAD_BYTES: usize = 4 << 20;

/// A consumer's events, and what is known of the gaps between them.
pub(crate) struct GapAwareQueue<'c> {
    queue: EventQueue<'c>,
    kafka: ClientFactory,
    probe: OnceCell<LogProbe>,
    ahead: RefCell<VecDeque<Taken<'c>>>,
    /// Whether the last event that was given out follows a marker.
    follows_marker: Cell<bool>,
    /// For each scanned gap, by its partition and its end: the end of its last missing part, or 0.
    scanned: RefCell<BTreeMap<TopicPartition, BTreeMap<u64, u64>>>,
}

struct Taken<'c> {
    event: Event<'c>,
    follows_marker: bool,
}

/// Offsets that were not delivered.
struct Gap {
    offsets: Range<u64>,
    ends_in_marker: bool,
}

impl Gap {
    fn is_one_marker(&self) -> bool {
        self.ends_in_marker && self.offsets.end - self.offsets.start == 1
    }
}

impl<'c> GapAwareQueue<'c> {
    pub(crate) fn new(queue: EventQueue<'c>, kafka: ClientFactory) -> Self {
        Self {
            queue,
            kafka,
            probe: OnceCell::new(),
            ahead: RefCell::default(),
            follows_marker: Cell::new(false),
            scanned: RefCell::default(),
        }
    }

    pub(crate) fn poll(&self, timeout: Duration) -> Option<Event<'c>> {
        let waiting = self.ahead.borrow_mut().pop_front();
        let taken = waiting.or_else(|| self.take(timeout))?;
        self.follows_marker.set(taken.follows_marker);
        Some(taken.event)
    }

    fn take(&self, timeout: Duration) -> Option<Taken<'c>> {
        let event = self.queue.poll(timeout)?;
        Some(Taken { event, follows_marker: self.queue.last_follows_marker() })
    }

    /// Drops what was fetched of these partitions, as librdkafka does when their fetching ends.
    pub(crate) fn forget(&self, partitions: &[TopicPartition]) {
        let is_kept = |taken: &Taken<'_>| !partitions.iter().any(|place| taken.is_of(place));
        self.ahead.borrow_mut().retain(is_kept);
        self.scanned.borrow_mut().retain(|place, _| !partitions.contains(place));
    }

    /// Whether the log lacks any of `offsets`, which end at the last event that was given out.
    pub(crate) fn was_compacted(
        &self,
        place: &TopicPartition,
        offsets: Range<u64>,
    ) -> Result<bool, ClientError> {
        let Range { start, end } = offsets;
        let gap = Gap { offsets, ends_in_marker: self.follows_marker.get() };
        if gap.is_one_marker() {
            return Ok(false);
        }
        let known = self.scanned.borrow_mut().get_mut(place).and_then(|gaps| gaps.remove(&end));
        if let Some(missing_until) = known {
            return Ok(missing_until > start);
        }
        // The first gap is scanned alone, because it is not known whether it ends in a marker.
        let was_noting = self.queue.note_markers();
        if was_noting {
            self.take_ahead();
        }
        let mut gaps = vec![gap];
        gaps.extend(self.gaps_ahead(place, end + 1));
        let scanned = self.scan(place, &gaps)?;
        let missing_until = scanned[&end];
        self.scanned.borrow_mut().insert(place.clone(), scanned);
        Ok(missing_until > start)
    }

    fn take_ahead(&self) {
        let mut ahead = self.ahead.borrow_mut();
        let mut bytes: usize = ahead.iter().map(Taken::size).sum();
        while ahead.len() < MAX_AHEAD && bytes < MAX_AHEAD_BYTES {
            let Some(taken) = self.take(Duration::ZERO) else { break };
            bytes += taken.size();
            ahead.push_back(taken);
        }
    }

    /// The doubtful gaps between the partition's records that have been taken ahead.
    fn gaps_ahead(&self, place: &TopicPartition, mut next: u64) -> Vec<Gap> {
        let mut gaps = Vec::new();
        for taken in self.ahead.borrow().iter().filter(|taken| taken.is_of(place)) {
            let Event::Record(message) = &taken.event else { break };
            let gap = Gap { offsets: next..message.offset(), ends_in_marker: taken.follows_marker };
            if !gap.offsets.is_empty() && !gap.is_one_marker() {
                gaps.push(gap);
            }
            next = message.offset() + 1;
        }
        gaps
    }

    /// Returns the end of each gap's last missing part, or 0, by the gap's end.
    fn scan(
        &self,
        place: &TopicPartition,
        gaps: &[Gap],
    ) -> Result<BTreeMap<u64, u64>, ClientError> {
        let probe = match self.probe.get() {
            Some(probe) => probe,
            None => {
                let probe = LogProbe::new(&self.kafka)?;
                self.probe.get_or_init(|| probe)
            }
        };
        let (first, last) = (&gaps[0].offsets, &gaps[gaps.len() - 1].offsets);
        let mut missing = probe.missing(place, last.clone())?;
        if gaps.len() > 1 {
            // Kafka cleans a log from its beginning, and keeps no aborted record. So before a
            // compacted gap, the offset that ends a gap is either a marker or missing.
            if !missing.is_empty() && gaps.iter().all(|gap| !gap.ends_in_marker) {
                return Ok(gaps.iter().map(|gap| (gap.offsets.end, gap.offsets.end)).collect());
            }
            missing.splice(0..0, probe.missing(place, first.start..last.start)?);
        }
        let missing_until = |gap: &Gap| {
            let before = missing.partition_point(|part| part.start < gap.offsets.end);
            missing[..before].last().map_or(0, |part| part.end.min(gap.offsets.end))
        };
        Ok(gaps.iter().map(|gap| (gap.offsets.end, missing_until(gap))).collect())
    }
}

impl Taken<'_> {
    fn is_of(&self, place: &TopicPartition) -> bool {
        match &self.event {
            Event::Record(message) => message.partition() == place.1 && message.topic() == place.0,
            Event::End(own, _) => own == place,
            Event::Error(error) => error.place.as_ref() == Some(place),
            _ => false,
        }
    }

    fn size(&self) -> usize {
        match &self.event {
            Event::Record(message) => message.size(),
            _ => 0,
        }
    }
}
