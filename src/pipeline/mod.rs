//! From records to Redis, whatever their source: decode, keep each key's newest change, write.
//!
//! A source's thread decodes records into chunks and hands them to a [`Feed`]. The writer takes all
//! the chunks that are waiting as one batch, so batches grow under load and leave at once when idle.

mod batch;
mod chunk;
mod decode;
mod feed;
mod floor;
mod partition;
mod snapshot;
mod sweep;
mod tally;
mod writer;

pub(crate) use self::decode::{Decoder, Incoming};
pub(crate) use self::feed::Feed;
pub(crate) use self::partition::{Partition, Topic};
pub(crate) use self::sweep::prune;
pub use self::tally::Summary;
pub(crate) use self::tally::{Fate, Tally, Verdict};
pub(crate) use self::writer::Writer;
