//! Measures and removes keys in bulk, whatever they hold.

use std::time::Duration;

use crate::store::Backend;
use crate::upkeep::Upkeep;
use crate::{Error, Store};

/// What a key costs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Footprint {
    /// As `MEMORY USAGE` estimates it.
    pub bytes: u64,
    /// False for an entry without a value: a tombstone, or a cache's marker.
    pub has_value: bool,
}

impl Store {
    /// How many keys all primaries hold, of any kind.
    pub async fn key_count(&self) -> Result<u64, Error> {
        match &*self.backend {
            Backend::Redis(redis) => redis.key_count().await,
            Backend::Memory(memory) => Ok(memory.len()),
        }
    }

    /// The footprint of each key that exists. No value leaves Redis.
    pub async fn footprints(&self, keys: &[&str]) -> Result<Vec<Option<Footprint>>, Error> {
        match &*self.backend {
            Backend::Redis(redis) => redis.footprints(keys).await,
            Backend::Memory(memory) => {
                let footprint = |value: Option<String>| Footprint {
                    has_value: value.is_some(),
                    bytes: value.map_or(0, |value| value.len() as u64),
                };
                Ok(memory
                    .read(keys)
                    .into_iter()
                    .map(|it| Some(footprint(it.ok()??.value)))
                    .collect())
            }
        }
    }

    /// Removes exactly these keys, now or at the latest `after` from now, and says how many that
    /// changed. It tells no local copy. In memory they go at once.
    pub async fn discard(&self, keys: &[&str], after: Option<Duration>) -> Result<u64, Error> {
        match &*self.backend {
            Backend::Redis(redis) => redis.discard(keys, after).await,
            Backend::Memory(memory) => {
                let done = memory.upkeep(Upkeep::Purge, keys).into_iter().flatten();
                Ok(done.filter(|(existed, _)| *existed).count() as u64)
            }
        }
    }
}
