//! From records to Redis, whatever their source: decode, map, keep each key's newest change, write.
//!
//! A source's thread decodes records into chunks and hands them to a [`Feed`]. The writer takes the
//! chunks that are waiting as one batch, so batches grow under load and leave at once when idle.

mod attribute;
mod bad;
mod batch;
mod certify;
mod chunk;
mod decode;
mod feed;
mod floor;
mod key_state;
mod memo;
mod notes;
mod owned;
mod partition;
mod schemes;
mod send;
mod shaping;
mod snapshot;
mod sweep;
mod tally;
mod topic;
mod writer;
mod writing;

pub(crate) use self::bad::OnBad;
pub(crate) use self::batch::{Batch, Fault};
pub(crate) use self::certify::{advance, certify};
pub(crate) use self::chunk::{Item, Kind};
pub(crate) use self::decode::{Decoder, Incoming};
pub(crate) use self::feed::{Feed, Parcels};
pub(crate) use self::floor::{Floor, remedy};
pub(crate) use self::key_state::{Input, KeyState, Refusal};
pub(crate) use self::memo::{Backfill, Doubt, Memo};
pub(crate) use self::notes::Notes;
pub(crate) use self::owned::Owned;
pub(crate) use self::partition::{Partition, Pass};
pub(crate) use self::sweep::Sweeper;
pub use self::tally::Summary;
pub(crate) use self::tally::{Fate, Tally, Verdict};
pub(crate) use self::topic::{Lane, Topic};
pub(crate) use self::writing::write_all;
