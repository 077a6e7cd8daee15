//! The one way to change a view's rows. The consumer and every command go through it.

use std::time::Duration;

use anyhow::{Result, bail};
use ifnewer_store::consumer::{DirectResult, DirectTarget, DirectWriter};
use ifnewer_store::{Conflict, Outcome, Write};
use tokio::time::Instant;

use crate::pipeline::meter::Meter;
use crate::pipeline::resolve::repeats::{impossible_version, probe};
use crate::runtime::retry::retry_while_unavailable;
use crate::view::View;

/// The outcome of each write.
type Outcomes = Vec<Result<Outcome, Conflict>>;

#[derive(Clone)]
pub(crate) struct RowWriter {
    pub view: View,
    destination: Destination,
    /// After this time, the tombstones that keep this writer from restoring deleted rows may have
    /// expired.
    deadline: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Destination {
    Store,
    /// Every write is reported as done, and nothing changes.
    DryRun,
}

impl RowWriter {
    pub(crate) fn new(view: View) -> Self {
        Self { view, destination: Destination::Store, deadline: None }
    }

    /// A writer that changes neither rows nor metadata.
    pub(crate) fn dry_run(view: &View) -> Self {
        Self { view: view.read_only(), destination: Destination::DryRun, deadline: None }
    }

    /// The same writer, which fails rather than store a value after `deadline`.
    pub(crate) fn until(&self, deadline: Option<Instant>) -> Self {
        Self { deadline, ..self.clone() }
    }

    /// Whether this is a dry run. No guard checks the writes of a dry run, so the caller must read
    /// the stored versions itself.
    pub(crate) fn is_dry_run(&self) -> bool {
        self.destination == Destination::DryRun
    }

    /// Sends the writes, and waits for as long as Redis is unavailable.
    pub(crate) async fn write(&self, writes: &[Write<'_>]) -> Result<Outcomes> {
        if self.is_dry_run() {
            return Ok(vec![Ok(Outcome::Written); writes.len()]);
        }
        self.send(writes, || self.view.store.write(writes)).await
    }

    /// Like [`Self::write`], but it fails at once if Redis is unavailable.
    pub(crate) async fn try_write(&self, writes: &[Write<'_>]) -> Result<Outcomes> {
        match self.destination {
            Destination::Store => Ok(self.view.store.write(writes).await?),
            Destination::DryRun => self.write(writes).await,
        }
    }

    /// Like [`Self::write`], for a batch of records, and it measures the time. It also invalidates
    /// the applications' copies of the `repeats`, which another writer has stored.
    pub(crate) async fn write_batch(
        &self,
        writes: &[Write<'_>],
        repeats: &[&str],
        direct: Option<(&DirectWriter, &[DirectTarget])>,
        meter: &Meter,
    ) -> Result<(Outcomes, Vec<DirectResult>)> {
        if self.is_dry_run() {
            return Ok((self.write(writes).await?, Vec::new()));
        }
        let store = &self.view.store;
        self.send(writes, || meter.time_redis(store.write_records(writes, repeats, direct))).await
    }

    /// Returns those of `keys` that hold no other program's data. Only the guard tells every kind of
    /// such data from an empty key, so it is asked with a write that it always refuses.
    pub(crate) async fn without_foreign_data<'k>(
        &self,
        keys: Vec<&'k str>,
    ) -> Result<Vec<&'k str>> {
        let impossible = impossible_version();
        let probes: Vec<_> = keys.iter().map(|key| probe(key, &impossible)).collect();
        let outcomes = keys.iter().zip(self.write(&probes).await?);
        Ok(outcomes
            .filter(|(_, outcome)| *outcome != Err(Conflict::Foreign))
            .map(|(key, _)| *key)
            .collect())
    }

    async fn send<T, F>(&self, writes: &[Write<'_>], request: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T, ifnewer_store::Error>>,
    {
        let sending = async { Ok(retry_while_unavailable(None, request).await?) };
        // A late delete cannot bring a row back.
        if self.deadline.is_some() && writes.iter().any(|write| write.value.is_some()) {
            return self.in_time(sending).await;
        }
        sending.await
    }

    /// Runs `work`, and fails if the deadline passes first.
    pub(crate) async fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let Some(deadline) = self.deadline else { return work.await };
        if Instant::now() < deadline
            && let Ok(result) = tokio::time::timeout_at(deadline, work).await
        {
            return result;
        }
        bail!("it has taken so long that tombstones may have expired; run it again")
    }

    /// Drops cached values and keeps their versions. Returns whether each key had a value. The
    /// request is not retried.
    pub(crate) async fn evict(
        &self,
        keys: &[&str],
        ttl: Duration,
    ) -> Result<Vec<Result<bool, Conflict>>, ifnewer_store::Error> {
        match self.destination {
            Destination::Store => self.view.store.evict(keys, ttl).await,
            Destination::DryRun => Ok(vec![Ok(false); keys.len()]),
        }
    }

    /// Removes keys with their versions. Returns whether each key existed. The request is not
    /// retried.
    pub(crate) async fn purge(&self, keys: &[&str]) -> Result<Vec<bool>, ifnewer_store::Error> {
        match self.destination {
            Destination::Store => self.view.store.purge(keys).await,
            Destination::DryRun => Ok(vec![false; keys.len()]),
        }
    }

    /// Removes the keys of a retired key version, at once or `within` a time, and counts them.
    pub(crate) async fn discard(&self, keys: &[&str], within: Option<Duration>) -> Result<u64> {
        match self.destination {
            Destination::Store => {
                Ok(retry_while_unavailable(None, || self.view.store.discard(keys, within)).await?)
            }
            Destination::DryRun => Ok(0),
        }
    }
}
