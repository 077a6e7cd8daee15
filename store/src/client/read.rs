//! A read: from the local copy, from Redis, and for a cache from its source.

use std::sync::Arc;

use futures_util::{StreamExt as _, stream};

use super::local::{Found, Ticket};
use super::{Core, Count, Failure, Id, ReadFailure};
use crate::Error;
use crate::protocol::operation::Reading;

/// How many loads one batch read runs at a time.
const LOADS: usize = 16;

pub(crate) type Answer<V> = Result<Found<V>, Failure>;

impl<K: Id + Clone, V: Send + Sync + 'static> Core<K, V> {
    #[inline(always)]
    pub(crate) fn read_locally<Q>(self: &Arc<Self>, id: &Q) -> Option<Found<V>>
    where
        Q: Id + ToOwned<Owned = K> + ?Sized,
    {
        let (found, now) = self.local.get(id)?;
        self.counts.add(Count::LocalHit);
        self.refresh_if_due(id, &found, now);
        Some(found)
    }

    pub(crate) async fn read_remotely<Q>(self: &Arc<Self>, id: &Q) -> Answer<V>
    where
        Q: Id + ToOwned<Owned = K> + ?Sized,
    {
        let ticket = self.local.ticket(self.key(id));
        let reading = self.fetch(&[&ticket.key]).await.swap_remove(0);
        self.answer(id, ticket, reading).await
    }

    pub(crate) async fn read_all(self: &Arc<Self>, ids: &[K]) -> Vec<Answer<V>> {
        let local: Vec<_> = ids.iter().map(|id| self.read_locally(id)).collect();
        let missing = ids.iter().zip(&local).filter(|(_, found)| found.is_none());
        let missing: Vec<_> =
            missing.map(|(id, _)| (id, self.local.ticket(self.key(id)))).collect();
        let keys: Vec<_> = missing.iter().map(|(_, ticket)| ticket.key.as_str()).collect();
        let readings = self.fetch(&keys).await;
        let answers = missing.into_iter().zip(readings);
        let answers: Vec<_> =
            answers.map(|((id, ticket), reading)| self.answer(id, ticket, reading)).collect();
        let mut answers =
            stream::iter(answers).buffered(LOADS).collect::<Vec<_>>().await.into_iter();
        local.into_iter().filter_map(|found| found.map(Ok).or_else(|| answers.next())).collect()
    }

    /// Every plain read of Redis goes through here.
    pub(crate) async fn fetch(&self, keys: &[&str]) -> Vec<Result<Reading, Failure>> {
        let placement = self.rows.placements.read();
        let readings = self.fetch_once(keys).await;
        // A row may seem to be missing because a consumer has begun to write it under another key.
        if !placement.is_noted && readings.iter().flatten().any(|reading| !reading.is_hit()) {
            self.recheck().await;
            let now = self.rows.placements.read();
            if now.keyspace != placement.keyspace || now.layout.is_err() {
                return Box::pin(self.fetch_once(keys)).await;
            }
        }
        readings
    }

    async fn fetch_once(&self, keys: &[&str]) -> Vec<Result<Reading, Failure>> {
        if let Some(other) = self.older_version() {
            return Box::pin(self.read_with_fallback(other, keys)).await;
        }
        self.readings(keys, self.rules.keeps_copies() || !self.rules.refresh_window.is_zero()).await
    }

    pub(crate) async fn readings(
        &self,
        keys: &[&str],
        with_ttl: bool,
    ) -> Vec<Result<Reading, Failure>> {
        let readings = keys.iter().zip(self.rows.readings(keys, with_ttl).await);
        let readings = readings
            .map(|(key, reading)| reading?.map_err(|conflict| Failure::conflict(key, conflict)));
        readings.map(|reading| reading.inspect_err(|_| self.counts.add(Count::ReadError))).collect()
    }

    async fn answer<Q>(
        self: &Arc<Self>,
        id: &Q,
        ticket: Ticket,
        reading: Result<Reading, Failure>,
    ) -> Answer<V>
    where
        Q: Id + ToOwned<Owned = K> + ?Sized,
    {
        if let Ok(reading) = &reading {
            self.counts.add(if reading.is_hit() { Count::RedisHit } else { Count::Miss });
        }
        match (reading, &self.source) {
            (Ok(reading), Some(source)) if !reading.is_hit() => {
                self.join_load(source, id.to_owned(), ticket, true).await
            }
            (Ok(reading), _) => {
                let found = self.accept(&ticket, reading)?;
                self.refresh_if_due(id, &found, ticket.since);
                Ok(found)
            }
            (Err(failure), Some(source)) if self.degrades(&failure) => {
                self.join_load(source, id.to_owned(), ticket, false).await
            }
            (Err(failure), _) => Err(failure),
        }
    }

    pub(crate) fn degrades(&self, failure: &Failure) -> bool {
        self.rules.read_failure == ReadFailure::Degrade
            && matches!(failure, Failure::Redis(Error::Unavailable { .. }))
    }

    /// Decodes what Redis holds, and keeps a copy.
    pub(crate) fn accept(&self, ticket: &Ticket, reading: Reading) -> Answer<V> {
        let (version, json) = reading.entry.map(|entry| (entry.version, entry.value)).unzip();
        let value = json.flatten().map(|json| self.codec.decode(&json)).transpose();
        let value = value.map_err(|cause| {
            self.counts.add(Count::ReadError);
            Failure::codec(&ticket.key, cause)
        })?;
        let mut found = Found { value: value.map(Arc::new), version, expiry: None };
        self.keep(ticket, &mut found, reading.ttl);
        Ok(found)
    }

    /// Keeps a copy of what Redis holds for `ttl`.
    pub(crate) fn keep(
        &self,
        ticket: &Ticket,
        found: &mut Found<V>,
        ttl: Option<std::time::Duration>,
    ) {
        let is_refreshed = found.value.is_some() && !self.rules.refresh_window.is_zero();
        found.expiry = ttl.filter(|_| is_refreshed).and_then(|ttl| ticket.since.checked_add(ttl));
        let limit =
            if found.value.is_some() { self.rules.local_max_age } else { self.rules.absent_ttl };
        self.local.keep(ticket, found, ttl.map_or(limit, |ttl| ttl.min(limit)));
    }
}
