//! The two places where entries can be kept: Redis, and this process's memory.

mod checkpoint;
pub(crate) mod memory;
pub(crate) mod redis;
mod transaction;
pub(crate) mod watched;

pub use self::checkpoint::{Checkpoint, Claim};
use self::memory::Memory;
use self::redis::Redis;
pub(crate) use self::transaction::Transaction;

pub(crate) enum Backend {
    Redis(Box<Redis>),
    Memory(Memory),
}

/// What a key costs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Footprint {
    /// As `MEMORY USAGE` estimates it.
    pub bytes: u64,
    /// False for an entry without a value: a tombstone, or a cache's marker.
    pub has_value: bool,
    /// The key is the sibling of a live [hash](crate::Layout::Hash) row that has no fields, and
    /// therefore no key of its own.
    pub is_whole_row: bool,
}
