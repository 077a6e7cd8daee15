//! The Kafka client: the traits that the layers above use, librdkafka behind them, and a reader of
//! fixed ranges. It knows nothing about checkpoints or what commits mean.

pub(crate) mod api;
pub(crate) mod dead_letter;
pub(crate) mod error;
mod fetch_size;
pub(crate) mod librdkafka;
pub(crate) mod partition_map;
pub(crate) mod ranges;
pub(crate) mod tail;

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;

use self::api::{Consumer, Event, TopicPartition};
use self::error::RequestError;
use crate::runtime::retry::retry_while_unavailable;

/// A partition is read from this far before its start, to see whether a delete event came last.
/// Transaction markers may lie between.
const LOOK_BACK: u64 = 4;

/// The offset to fetch from, for a reading that begins at `start`.
pub(crate) fn look_back(start: u64, earliest: u64) -> u64 {
    start.saturating_sub(LOOK_BACK).max(earliest)
}

/// Returns the next event of `consumer`, and waits for it for at most `timeout`.
pub(crate) async fn next_event(consumer: &dyn Consumer, timeout: Duration) -> Option<Event<'_>> {
    match consumer.poll() {
        None if !timeout.is_zero() => consumer.wait(timeout).await,
        event => event,
    }
}

/// Asks [`Consumer::was_compacted`] for as long as Kafka is unavailable.
pub(crate) async fn was_compacted(
    consumer: &dyn Consumer,
    place: &TopicPartition,
    gap: &Range<u64>,
) -> Result<bool> {
    let ask = || std::future::ready(consumer.was_compacted(place, gap.clone()));
    retry_while_unavailable(None, ask).await.map_err(|error| anyhow::anyhow!("{error}"))
}

/// Repeats `request` for as long as Kafka is unavailable, or for at most `limit`.
pub(crate) async fn ask_kafka<T>(
    limit: Option<Duration>,
    request: impl Fn() -> Result<T, RequestError>,
) -> Result<T> {
    Ok(retry_while_unavailable(limit, || std::future::ready(request())).await?)
}
