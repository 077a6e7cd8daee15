//! The library's way to Redis.
//!
//! The rest of the library names a row by its usual key, `{namespace}:{entity}:v{key_version}:{id}`.
//! Here that name becomes the key and the layout that the consumer uses for the row.

pub(crate) mod learning;
pub(crate) mod placement;
pub(crate) mod tracker;

use std::sync::Arc;
use std::time::Duration;

use crate::client::rows::placement::Placement;
use crate::client::rows::tracker::Placements;
use crate::error::Each;
use crate::metadata::sibling;
use crate::protocol::operation::{CacheOperation, Done, Reading};
use crate::{Conflict, Error, Outcome, Store, Write};

type Answer = Result<Result<Reading, Conflict>, Error>;

#[derive(Clone)]
pub(crate) struct Rows {
    pub store: Store,
    pub placements: Arc<Placements>,
    /// How long the version outlives a value that expires, where it is kept in a sibling.
    pub fence: Duration,
}

impl Rows {
    /// Returns a handle on the same rows whose writes invalidate no local copy.
    pub(crate) fn silent(&self) -> Self {
        Self { store: self.store.silent(), ..self.clone() }
    }

    /// Fails if the key version that is read cannot be used, or if the ACL hides keys that are needed.
    pub(crate) async fn check(&self, always_writes: bool) -> Result<(), Error> {
        self.placements.read().layout.clone()?;
        for placement in self.placements.all().filter(|placement| placement.layout.is_ok()) {
            for key in placement.keys_to_try(always_writes) {
                let reading = self.store.readings(&[&key], false).await.swap_remove(0);
                reading.map(drop).map_err(|error| placement.explain(error))?;
            }
        }
        Ok(())
    }

    /// The names may be of both key versions.
    pub(crate) async fn readings(&self, names: &[&str], with_ttl: bool) -> Vec<Answer> {
        if self.placements.all().all(|placement| placement.is_plain()) {
            return self.store.readings(names, with_ttl).await;
        }
        self.read_keys(names, with_ttl, |key| key).await
    }

    /// The sibling of each row, which has its version if the row has expired.
    pub(crate) async fn fences(&self, names: &[&str]) -> Vec<Answer> {
        self.read_keys(names, true, |key| sibling(&key)).await
    }

    async fn read_keys(
        &self,
        names: &[&str],
        with_ttl: bool,
        chosen: fn(String) -> String,
    ) -> Vec<Answer> {
        let placed = names.iter().map(|name| {
            let (placement, id) = self.placements.of(name);
            Ok((chosen(placement.key(id)?), placement))
        });
        let placed: Vec<Result<_, Error>> = placed.collect();
        let keys: Vec<_> = placed.iter().flatten().map(|(key, _)| key.as_str()).collect();
        let mut readings = self.store.readings(&keys, with_ttl).await.into_iter();
        let answers = placed.into_iter().map(|placed| {
            let (_, placement) = placed?;
            let reading = readings.next().unwrap_or(Ok(Err(Conflict::Foreign)));
            reading.map_err(|error| placement.explain(error))
        });
        answers.collect()
    }

    /// All writes must be of one key version.
    pub(crate) async fn write(&self, writes: &[Write<'_>]) -> Each<Outcome> {
        let Some(first) = writes.first() else { return Ok(Vec::new()) };
        let (placement, _) = self.placements.of(first.key);
        if placement.is_plain() {
            return self.store.write(writes).await;
        }
        let keys = writes.iter().map(|write| placement.key(self.placements.of(write.key).1));
        let keys = keys.collect::<Result<Vec<_>, _>>()?;
        let placed =
            writes.iter().zip(&keys).map(|(write, key)| Write { key, fence: self.fence, ..*write });
        let placed: Vec<_> = placed.collect();
        let store = self.store.with_layout(placement.layout.clone()?);
        store.write(&placed).await.map_err(|error| placement.explain(error))
    }

    pub(crate) async fn operate(
        &self,
        operation: CacheOperation,
        name: &str,
    ) -> Result<Result<Done, Conflict>, Error> {
        let (placement, store, key) = self.place(name)?;
        let done = store.operate(operation, &[&key]).await;
        Ok(done.map_err(|error| placement.explain(error))?.swap_remove(0))
    }

    pub(crate) async fn evict(&self, name: &str) -> Result<Result<bool, Conflict>, Error> {
        let (placement, store, key) = self.place(name)?;
        let evicted = store.evict(&[&key], self.fence).await;
        Ok(evicted.map_err(|error| placement.explain(error))?[0])
    }

    pub(crate) async fn purge(&self, name: &str) -> Result<bool, Error> {
        let (placement, store, key) = self.place(name)?;
        Ok(store.purge(&[&key]).await.map_err(|error| placement.explain(error))?[0])
    }

    fn place(&self, name: &str) -> Result<(Arc<Placement>, Store, String), Error> {
        let (placement, id) = self.placements.of(name);
        let (store, key) = (self.store.with_layout(placement.layout.clone()?), placement.key(id)?);
        Ok((placement, store, key))
    }
}
