//! The changes of a key that carry no version: eviction, purging, and a cache's leases.

use std::time::Duration;

use crate::{Conflict, Entry};
use ifnewer_core::entry::NEGATIVE;

#[derive(Debug, Clone, Copy)]
pub(crate) enum CacheOperation {
    /// Takes a key that is missing, evicted, or has less than `window` to live, unless it is taken.
    Lease {
        token: u64,
        ttl: Duration,
        window: Duration,
    },
    Release {
        token: u64,
    },
    /// Turns the lease into a negative entry, or releases it if the key has a version.
    Deny {
        token: u64,
        ttl: Duration,
    },
    Evict {
        ttl: Duration,
    },
    Purge,
}

impl CacheOperation {
    /// Whether it removes what readers see, so that local copies and replicas must learn of it.
    pub(crate) fn is_removal(self) -> bool {
        matches!(self, Self::Evict { .. } | Self::Purge)
    }
}

/// What a key held at one time.
#[derive(Debug, Default)]
pub(crate) struct Reading {
    pub entry: Option<Entry>,
    pub is_negative: bool,
    /// The time that the key has left, if it expires.
    pub ttl: Option<Duration>,
}

impl Reading {
    pub(crate) fn of(text: Option<&[u8]>, ttl: Option<Duration>) -> Result<Self, Conflict> {
        let Some(text) = text else { return Ok(Self::default()) };
        Ok(Self { entry: Entry::parse(text)?, is_negative: text == NEGATIVE.as_bytes(), ttl })
    }

    /// Whether a cache can answer from it.
    pub(crate) fn is_hit(&self) -> bool {
        self.is_negative || self.entry.as_ref().is_some_and(|entry| !entry.is_evicted)
    }
}

/// Whether an operation was done, and for a lease also what the key held before.
pub(crate) type Done = (bool, Reading);
