//! What is done to a key without a version: eviction, purging, and a cache's leases.

use std::time::Duration;

use crate::entry::NEGATIVE;
use crate::store::{Backend, Each};
use crate::{Conflict, Entry, Error, Store};

#[derive(Debug, Clone, Copy)]
pub(crate) enum Upkeep {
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

/// What a key held at one time.
#[derive(Debug, Default)]
pub(crate) struct Reading {
    pub entry: Option<Entry>,
    pub is_negative: bool,
    /// None if it does not expire.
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

/// Whether it was done, and for a lease what the key held before.
pub(crate) type Done = (bool, Reading);

impl Store {
    /// Drops each key's value or tombstone, and keeps its version for `fence`, so that a cache loads
    /// it again and takes nothing older. It says whether there was a version. Only for
    /// [`crate::Layout::Entry`].
    pub async fn evict(&self, keys: &[&str], fence: Duration) -> Each<bool> {
        self.remove(Upkeep::Evict { ttl: fence }, keys).await
    }

    /// Removes each key with its version, whatever it holds, and says whether it existed. Any write
    /// is then accepted, however old. Never retry it blindly: that could remove a newer write.
    pub async fn purge(&self, keys: &[&str]) -> Result<Vec<bool>, Error> {
        let existed = self.remove(Upkeep::Purge, keys).await?;
        Ok(existed.into_iter().map(|existed| existed == Ok(true)).collect())
    }

    async fn remove(&self, upkeep: Upkeep, keys: &[&str]) -> Each<bool> {
        let done = self.upkeep(upkeep, keys).await;
        let done = self.announce_batch(keys.iter().copied(), &[], done, |_, _| true).await?;
        Ok(done.into_iter().map(|done| Ok(done?.0)).collect())
    }

    pub(crate) async fn upkeep(&self, upkeep: Upkeep, keys: &[&str]) -> Each<Done> {
        match &*self.backend {
            Backend::Redis(redis) => redis.upkeep(self.layout, upkeep, keys).await,
            Backend::Memory(memory) => Ok(memory.remotely(|| memory.upkeep(upkeep, keys)).await),
        }
    }

    /// Reads keys of [`crate::Layout::Entry`]. One that fails leaves the others their answers.
    /// Without `with_ttl`, they seem not to expire.
    pub(crate) async fn readings(
        &self,
        keys: &[&str],
        with_ttl: bool,
    ) -> Vec<Result<Result<Reading, Conflict>, Error>> {
        match &*self.backend {
            Backend::Redis(redis) => redis.readings(keys, with_ttl).await,
            Backend::Memory(memory) => {
                memory.remotely(|| memory.readings(keys)).await.into_iter().map(Ok).collect()
            }
        }
    }
}
