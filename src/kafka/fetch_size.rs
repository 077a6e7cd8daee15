//! Decides how many bytes a consumer asks Kafka for in one fetch. It does no I/O.
//!
//! Kafka counts compressed bytes, and librdkafka decompresses a whole reply at once. Large rows can
//! shrink a thousand times, so a fixed size is either slow or unsafe. The size therefore starts
//! small. It doubles only while the consumer runs out of records that Kafka has, and a reply still
//! holds few bytes once it is decompressed. Kafka always returns at least one whole record batch.

use std::time::{Duration, Instant};

/// The smallest size. It holds a few large rows at most, however well they are compressed.
pub(crate) const SMALLEST: usize = 2 << 10;
/// A reply that decompresses to this much is large enough for full speed.
const ENOUGH: usize = 2 << 20;
/// More than this in the consumer's queue means that the size is too large for these records.
const TOO_MUCH_QUEUED: usize = 32 << 20;
/// A size that has not been needed for this long says nothing about the records that come next.
const UNUSED_FOR: Duration = Duration::from_secs(2);
/// A record is not assumed to take more than this in a reply, as it may have been compressed.
const ASSUMED_RECORD_BYTES: usize = 1 << 10;

pub(crate) struct FetchSize {
    bytes: usize,
    largest: usize,
    /// The records since the queue was last empty.
    burst: Taken,
    /// The records since the queue was last measured.
    unmeasured: Taken,
    last_needed: Instant,
}

#[derive(Default)]
struct Taken {
    records: usize,
    bytes: usize,
    assumed_reply_bytes: usize,
}

impl Taken {
    fn add(&mut self, bytes: usize) {
        self.records += 1;
        self.bytes += bytes;
        self.assumed_reply_bytes += bytes.min(ASSUMED_RECORD_BYTES);
    }
}

impl FetchSize {
    pub(crate) fn up_to(largest: usize) -> Self {
        Self {
            bytes: SMALLEST,
            largest,
            burst: Taken::default(),
            unmeasured: Taken::default(),
            last_needed: Instant::now(),
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes.min(self.largest)
    }

    pub(crate) fn largest(&self) -> usize {
        self.largest
    }

    /// Counts a record of `bytes`. Now and then it asks how many more are `queued`.
    pub(crate) fn took_record(&mut self, bytes: usize, queued: impl FnOnce() -> usize) {
        self.burst.add(bytes);
        self.unmeasured.add(bytes);
        if self.unmeasured.bytes >= ENOUGH {
            let taken = std::mem::take(&mut self.unmeasured);
            if queued().saturating_mul(taken.bytes / taken.records) > TOO_MUCH_QUEUED {
                self.bytes = SMALLEST;
            }
        }
    }

    /// Adjusts the size when the queue is empty. `has_more` says whether Kafka has records after
    /// the last one.
    pub(crate) fn ran_empty(&mut self, now: Instant, has_more: impl FnOnce() -> bool) {
        let burst = std::mem::take(&mut self.burst);
        let half = self.bytes() / 2;
        let was_full = burst.assumed_reply_bytes >= half || burst.bytes >= half && has_more();
        if was_full {
            self.last_needed = now;
            if burst.bytes < ENOUGH {
                self.bytes = 2 * self.bytes();
            }
        } else if now - self.last_needed > UNUSED_FOR {
            self.bytes = SMALLEST;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LARGEST: usize = 2 << 20;

    /// Takes one reply from a long backlog, and returns how many bytes it held.
    fn fetch(size: &mut FetchSize, record_bytes: usize, compressed_bytes: usize) -> usize {
        let records = (size.bytes() / compressed_bytes).max(1);
        for left in (0..records).rev() {
            size.took_record(record_bytes, || left);
        }
        size.ran_empty(Instant::now(), || true);
        records * record_bytes
    }

    #[test]
    fn a_backlog_without_compression_soon_gets_the_largest_size() {
        for record_bytes in [100, 1000, 20_000, 1_000_000] {
            let mut size = FetchSize::up_to(LARGEST);
            for _ in 0..10 {
                fetch(&mut size, record_bytes, record_bytes);
            }
            assert_eq!(size.bytes(), LARGEST, "{record_bytes}");
        }
    }

    #[test]
    fn replies_stay_small_however_well_their_rows_are_compressed() {
        for (record_bytes, compressed_bytes) in [(1000, 50), (1 << 20, 4200), (1 << 20, 100)] {
            let mut size = FetchSize::up_to(LARGEST);
            let held = (0..50).map(|_| fetch(&mut size, record_bytes, compressed_bytes)).max();
            assert!(held < Some(TOO_MUCH_QUEUED), "{record_bytes}: {held:?}");
        }
    }

    #[test]
    fn large_rows_that_arrive_one_by_one_do_not_raise_the_size() {
        let mut size = FetchSize::up_to(LARGEST);
        for _ in 0..50 {
            size.took_record(1 << 20, || 0);
            size.ran_empty(Instant::now(), || false);
        }
        assert_eq!(size.bytes(), 2 * SMALLEST);
    }

    #[test]
    fn the_size_falls_after_a_large_reply_and_after_a_quiet_time() {
        let grown = || FetchSize { bytes: LARGEST, ..FetchSize::up_to(LARGEST) };
        let mut size = grown();
        fetch(&mut size, 1 << 20, 4200);
        assert_eq!(size.bytes(), SMALLEST);

        let mut size = grown();
        size.ran_empty(Instant::now() + 2 * UNUSED_FOR, || false);
        assert_eq!(size.bytes(), SMALLEST);
    }
}
