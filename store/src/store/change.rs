//! The one way to change a row. Every method here ends in [`Store::change_rows`].

use std::time::Duration;

use serde_json::value::RawValue;

use super::Store;
use super::direct::{DirectResult, DirectWriter};
use crate::backend::Backend;
use crate::backend::redis::{bulk, guard, operation};
use crate::error::Each;
use crate::protocol::operation::{CacheOperation, Done};
use crate::protocol::watermark::DirectTarget;
use crate::{Conflict, Error, Layout, Outcome, Version, Write};

/// How long a batch that has failed waits to announce what may have landed.
const ANNOUNCE_TIMEOUT: Duration = Duration::from_millis(250);

/// Everything that can happen to rows.
#[derive(Clone, Copy)]
enum RowChange<'a> {
    /// Guarded writes. Their invalidation also names the keys `others`.
    Write { writes: &'a [Write<'a>], others: &'a [&'a str], direct: Option<Direct<'a>> },
    /// An eviction, a purge, or a change of a lease.
    Operation { operation: CacheOperation, keys: &'a [&'a str] },
    /// The removal of keys that nobody reads any longer.
    Discard { keys: &'a [&'a str], after: Option<Duration> },
}

/// Who may skip the guard, and for which writes.
type Direct<'a> = (&'a DirectWriter, &'a [DirectTarget]);

/// The answer to a [`RowChange`]. Only the field for its variant is filled.
#[derive(Default)]
struct Applied {
    outcomes: Vec<Result<Outcome, Conflict>>,
    direct: Vec<DirectResult>,
    operations: Vec<Result<Done, Conflict>>,
    discarded: u64,
}

impl<'a> RowChange<'a> {
    /// The keys whose local copies are out of date. Without an answer, any key may have changed.
    fn invalidated_keys(self, applied: Option<&Applied>) -> Vec<&'a str> {
        match (self, applied) {
            (Self::Write { writes, .. }, None) => writes.iter().map(|write| write.key).collect(),
            (Self::Write { writes, others, .. }, Some(applied)) => {
                let mut keys = Vec::with_capacity(writes.len() + others.len());
                for (write, outcome) in writes.iter().zip(&applied.outcomes) {
                    // An equal version may be the retry of a write whose message was lost.
                    if *outcome == Ok(Outcome::Written)
                        || *outcome == Ok(Outcome::Stale(write.version))
                    {
                        keys.push(write.key);
                    }
                }
                keys.extend(others);
                keys
            }
            (Self::Operation { operation, keys }, None) if operation.is_removal() => keys.to_vec(),
            (Self::Operation { operation, keys }, Some(applied)) if operation.is_removal() => {
                let answers = keys.iter().zip(&applied.operations);
                answers.filter(|(_, answer)| answer.is_ok()).map(|(key, _)| *key).collect()
            }
            (Self::Operation { .. } | Self::Discard { .. }, _) => Vec::new(),
        }
    }
}

impl Store {
    /// Stores each `(key, value, version)` that is newer than what its key holds.
    pub async fn put_if_newer(&self, puts: &[(&str, &RawValue, Version)]) -> Each<Outcome> {
        let writes =
            puts.iter().map(|&(key, value, version)| Write::put(key, value.get(), version));
        self.write(&writes.collect::<Vec<_>>()).await
    }

    /// Replaces each key that holds nothing as new with a tombstone, which refuses equal and older
    /// versions for `tombstone_ttl`.
    pub async fn delete_if_newer(
        &self,
        deletes: &[(&str, Version)],
        tombstone_ttl: Duration,
    ) -> Each<Outcome> {
        let writes =
            deletes.iter().map(|&(key, version)| Write::delete(key, version, tombstone_ttl));
        self.write(&writes.collect::<Vec<_>>()).await
    }

    /// Applies values and tombstones together. Writes to one key apply in the order given.
    pub async fn write(&self, writes: &[Write<'_>]) -> Each<Outcome> {
        Ok(self.write_records(writes, &[], None).await?.0)
    }

    /// As [`Self::write`], and the batch's message also names the keys `others`. With `direct`, the
    /// writes must have distinct keys, and each target has a result.
    #[doc(hidden)]
    pub async fn write_records(
        &self,
        writes: &[Write<'_>],
        others: &[&str],
        direct: Option<Direct<'_>>,
    ) -> Result<(Vec<Result<Outcome, Conflict>>, Vec<DirectResult>), Error> {
        let applied = self.change_rows(RowChange::Write { writes, others, direct }).await?;
        Ok((applied.outcomes, applied.direct))
    }

    /// Drops each key's value or tombstone, and keeps its version for `fence`, so that a cache loads
    /// it again and takes nothing older. It says whether there was a version. Only for
    /// [`crate::Layout::Entry`].
    pub async fn evict(&self, keys: &[&str], fence: Duration) -> Each<bool> {
        self.remove(CacheOperation::Evict { ttl: fence }, keys).await
    }

    /// Removes each key with its version, whatever it holds, and says whether it existed. Any write
    /// is then accepted, however old. Never retry it blindly: that could remove a newer write.
    pub async fn purge(&self, keys: &[&str]) -> Result<Vec<bool>, Error> {
        let existed = self.remove(CacheOperation::Purge, keys).await?;
        Ok(existed.into_iter().map(|existed| existed == Ok(true)).collect())
    }

    /// Removes exactly these keys, now or at the latest `after` from now, and says how many that
    /// changed. It tells no local copy. In memory they go at once.
    #[doc(hidden)]
    pub async fn discard(&self, keys: &[&str], after: Option<Duration>) -> Result<u64, Error> {
        Ok(self.change_rows(RowChange::Discard { keys, after }).await?.discarded)
    }

    async fn remove(&self, operation: CacheOperation, keys: &[&str]) -> Each<bool> {
        let answers = self.operate(operation, keys).await?;
        Ok(answers.into_iter().map(|answer| answer.map(|(is_done, _)| is_done)).collect())
    }

    pub(crate) async fn operate(&self, operation: CacheOperation, keys: &[&str]) -> Each<Done> {
        Ok(self.change_rows(RowChange::Operation { operation, keys }).await?.operations)
    }

    /// Applies `change`, and invalidates the local copies of the rows that it has changed.
    async fn change_rows(&self, change: RowChange<'_>) -> Result<Applied, Error> {
        let Some(publisher) = &self.publisher else { return self.apply(change, None).await };
        if let RowChange::Write { writes: [write], others: [], direct: None | Some((_, [])) } =
            change
            && self.layout == Layout::Entry
            && matches!(*self.backend, Backend::Redis(_))
        {
            // The script publishes the message itself, which saves a round trip.
            let message = publisher.message([write.key]);
            return self.apply(change, Some((&publisher.channel, &message))).await;
        }
        let applied = self.apply(change, None).await;
        let keys = match &applied {
            Ok(applied) => change.invalidated_keys(Some(applied)),
            Err(error) if error.may_have_landed() => change.invalidated_keys(None),
            Err(_) => Vec::new(),
        };
        if keys.is_empty() {
            return applied;
        }
        if applied.is_ok() {
            self.announce(&keys).await.map_err(Error::after_a_write)?;
        } else {
            let _ = tokio::time::timeout(ANNOUNCE_TIMEOUT, self.announce(&keys)).await;
        }
        applied
    }

    async fn guard(
        &self,
        writes: &[Write<'_>],
        invalidation: Option<(&str, &str)>,
    ) -> Each<Outcome> {
        let finder = self.keyspace_finder.as_ref();
        match &*self.backend {
            Backend::Redis(redis) => {
                guard::write(redis, self.layout, writes, invalidation, finder).await
            }
            Backend::Memory(memory) => memory.write(self.layout, writes, finder).await,
        }
    }

    /// Sends the guard those of `writes` that are not written yet, and returns the outcomes of all.
    async fn guard_the_rest(
        &self,
        writes: &[Write<'_>],
        is_written: &[bool],
        invalidation: Option<(&str, &str)>,
    ) -> Each<Outcome> {
        if !is_written.contains(&true) {
            return self.guard(writes, invalidation).await;
        }
        let (indexes, rest): (Vec<_>, Vec<_>) = writes
            .iter()
            .enumerate()
            .filter(|(index, _)| !is_written[*index])
            .map(|(index, write)| (index, *write))
            .unzip();
        let mut outcomes = vec![Ok(Outcome::Written); writes.len()];
        let guarded = self.guard(&rest, None).await.map_err(Error::after_a_write)?;
        for (index, outcome) in indexes.into_iter().zip(guarded) {
            outcomes[index] = outcome;
        }
        Ok(outcomes)
    }

    /// `invalidation` is a channel and a message for the guard script to publish.
    async fn apply(
        &self,
        change: RowChange<'_>,
        invalidation: Option<(&str, &str)>,
    ) -> Result<Applied, Error> {
        let mut applied = Applied::default();
        match (change, &*self.backend) {
            (RowChange::Write { writes, direct: None, .. }, _) => {
                applied.outcomes = self.guard(writes, invalidation).await?;
            }
            (RowChange::Write { writes, direct: Some((writer, targets)), .. }, _) => {
                let batch = writer.write(self, targets, writes).await?;
                applied.outcomes =
                    self.guard_the_rest(writes, &batch.is_written, invalidation).await?;
                applied.direct = batch.results;
            }
            (RowChange::Operation { operation, keys }, Backend::Redis(redis)) => {
                applied.operations =
                    operation::operate(redis, self.layout, operation, keys).await?;
            }
            (RowChange::Operation { operation, keys }, Backend::Memory(memory)) => {
                applied.operations = memory.operate(operation, keys).await?;
            }
            (RowChange::Discard { keys, after }, Backend::Redis(redis)) => {
                applied.discarded = bulk::discard(redis, keys, after).await?;
            }
            (RowChange::Discard { keys, .. }, Backend::Memory(memory)) => {
                let answers =
                    memory.operate(CacheOperation::Purge, keys).await?.into_iter().flatten();
                applied.discarded = answers.filter(|(existed, _)| *existed).count() as u64;
            }
        }
        Ok(applied)
    }
}
