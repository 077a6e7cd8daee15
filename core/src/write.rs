//! One guarded write, its condition and its outcome.

use std::num::NonZero;
use std::time::Duration;

use crate::{ChangeVersion, Conflict, Version};

/// A digest of a topic, its number of partitions and the encoding of its keys. Under one
/// partitioning, an id has exactly one partition as its home.
pub type Partitioning = NonZero<u64>;

/// One guarded write: a value or a tombstone.
#[derive(Debug, Clone, Copy)]
pub struct Write<'a> {
    /// The whole key.
    pub key: &'a str,
    /// The value, which must be valid JSON. Without one the write leaves a tombstone.
    pub value: Option<&'a str>,
    /// The version to store.
    pub version: Version,
    /// The record that made the write, where the version itself does not say.
    pub origin: Option<&'a ChangeVersion>,
    /// The application that made the write.
    pub writer: Option<&'a str>,
    /// Without a value, it leaves a cache's eviction marker and not a tombstone.
    pub evicts: bool,
    /// How long the key lives. A tombstone should always have a limit.
    pub ttl: Option<Duration>,
    /// How long the version outlives a value that expires, in every layout but `Layout::Entry`.
    pub fence: Duration,
    /// When the write applies.
    pub condition: Condition<'a>,
    /// It is set if the record lies in the partition to which this partitioning sends its key.
    #[doc(hidden)]
    pub home: Option<Partitioning>,
}

impl<'a> Write<'a> {
    /// Stores the JSON `value` for good, if `version` is newer.
    pub fn put(key: &'a str, value: &'a str, version: Version) -> Self {
        let condition = Condition::Newer;
        Self {
            key,
            value: Some(value),
            version,
            origin: None,
            writer: None,
            evicts: false,
            ttl: None,
            fence: Duration::ZERO,
            condition,
            home: None,
        }
    }

    /// Leaves a tombstone for `ttl`, if `version` is newer.
    pub fn delete(key: &'a str, version: Version, ttl: Duration) -> Self {
        Self { value: None, ttl: Some(ttl), ..Self::put(key, "", version) }
    }

    /// How long the value lives, in milliseconds.
    pub fn ttl_ms(&self) -> Option<u64> {
        self.ttl.map(millis)
    }

    /// How long the version lives where it is kept apart from the value.
    pub fn fence_ms(&self) -> Option<u64> {
        let fence = self.value.map_or(Duration::ZERO, |_| self.fence);
        self.ttl.map(|ttl| millis(ttl.saturating_add(fence)))
    }
}

/// Converts a time to live to what Redis accepts: at least a millisecond, and at most a century.
pub fn millis(ttl: Duration) -> u64 {
    ttl.as_millis().clamp(1, 100 * 365 * 24 * 3_600_000) as u64
}

/// What must be true of a key for a write to apply.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(clippy::manual_non_exhaustive, reason = "the store uses the hidden variants")]
pub enum Condition<'a> {
    /// The write's version is newer than the stored one, or none is stored.
    Newer,
    /// As `Newer`, and it also replaces an equal version, or content that something else wrote.
    Takeover,
    /// The stored version is still this one. For a value that was worked out from a read.
    Unchanged(Option<&'a Version>),
    /// The key still has the lease with this token, and no newer version. For a cache's load.
    #[doc(hidden)]
    Leased(u64),
    /// As `Newer`, for a value from an older key version. A real value of equal version replaces it.
    #[doc(hidden)]
    Copied,
}

impl Condition<'_> {
    /// Whether a write with the version `new` applies to a key that holds `stored`.
    pub fn holds(&self, new: &Version, stored: Option<&Version>) -> Result<bool, Conflict> {
        match self {
            Self::Takeover | Self::Leased(_) if stored == Some(new) => Ok(true),
            Self::Newer | Self::Takeover | Self::Leased(_) | Self::Copied => {
                stored.map_or(Ok(true), |stored| new.is_newer_than(stored))
            }
            Self::Unchanged(expected) => Ok(*expected == stored),
        }
    }
}

/// What became of a write.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// The key now holds it.
    Written,
    /// The key holds this version and was left alone, its time to live too.
    Stale(Version),
    /// The version of [`Condition::Unchanged`] or the lease of [`Condition::Leased`] is gone.
    Gone,
}
