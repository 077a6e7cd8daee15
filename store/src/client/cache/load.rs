//! A cache's miss: one load for all readers of this instance, and by lease for all instances.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use foldhash::HashMap;
use futures_util::FutureExt as _;
use futures_util::future::{BoxFuture, Shared};
use tokio::time::Instant;

use crate::backoff::doubling;
use crate::client::cache::refresh::Refreshes;
use crate::client::local::{Found, Ticket};
use crate::client::read::Answer;
use crate::client::{Cause, Core, Count, Failure, Id};
use crate::protocol::operation::{CacheOperation, Done};
use crate::{Conflict, Version, lock};

const FIRST_POLL: Duration = Duration::from_millis(2);
const LAST_POLL: Duration = Duration::from_millis(50);

/// What a cache's source has for an id.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Loaded<V> {
    /// The row and its version.
    Value(V, i64),
    /// The row was deleted, at this version. It is cached as a tombstone.
    Deleted(i64),
    /// The source knows nothing of it. It is cached as a negative entry, which any write replaces,
    /// unless the key has a version.
    NeverExisted,
}

pub(crate) type Loader<K, V> =
    Box<dyn Fn(K) -> BoxFuture<'static, Result<Loaded<V>, Cause>> + Send + Sync>;

type Flight<V> = Shared<BoxFuture<'static, Answer<V>>>;

pub(crate) struct Source<K, V> {
    loader: Loader<K, V>,
    /// The loads under way, by key, each with its ticket's stamp.
    flights: Mutex<HashMap<String, (u64, Flight<V>)>>,
    pub refreshes: Refreshes,
    pub negative_warning: Once,
}

impl<K, V> Source<K, V> {
    pub(crate) fn new(loader: Loader<K, V>) -> Self {
        let (flights, refreshes) = Default::default();
        Self { loader, flights, refreshes, negative_warning: Once::new() }
    }
}

impl<K: Id + Clone, V: Send + Sync + 'static> Core<K, V> {
    /// A load that began before the key's last invalidation is not joined.
    pub(crate) fn join_load(
        self: &Arc<Self>,
        source: &Source<K, V>,
        id: K,
        ticket: Ticket,
        is_redis_up: bool,
    ) -> Flight<V> {
        let mut flights = lock(&source.flights);
        if let Some((_, flight)) =
            flights.get(&ticket.key).filter(|(stamp, _)| *stamp >= ticket.stamp)
        {
            return flight.clone();
        }
        let (core, key, stamp) = (self.clone(), ticket.key.clone(), ticket.stamp);
        // A task of its own, so that a reader who gives up leaves no lease behind.
        let task = self.runtime.spawn(async move {
            let load = AssertUnwindSafe(core.load(id, &ticket, is_redis_up)).catch_unwind().await;
            if let Some(mut flights) = core.source.as_ref().map(|source| lock(&source.flights))
                && flights.get(&ticket.key).is_some_and(|(stamp, _)| *stamp == ticket.stamp)
            {
                flights.remove(&ticket.key);
            }
            load.unwrap_or_else(|_| Err(Failure::codec(&ticket.key, "it panicked".into())))
        });
        let named = key.clone();
        let flight =
            task.map(move |ended| ended.unwrap_or_else(|ended| Err(Failure::load(&named, ended))));
        let flight = flight.boxed().shared();
        flights.insert(key, (stamp, flight.clone()));
        flight
    }

    async fn load(&self, id: K, ticket: &Ticket, mut is_redis_up: bool) -> Answer<V> {
        let token = rand::random();
        let mut pauses = doubling(FIRST_POLL, LAST_POLL);
        let patience = Instant::now() + self.rules.lease_wait;
        while is_redis_up {
            let pause = pauses.next().unwrap_or(LAST_POLL);
            match self.lease(&ticket.key, token, Duration::ZERO).await {
                Ok((true, before)) => {
                    return Ok(self
                        .load_and_fill(id, ticket, token, before.entry, Count::Load)
                        .await?
                        .0);
                }
                Ok((false, reading)) if reading.is_hit() => return self.accept(ticket, reading),
                Ok(_) if Instant::now() >= patience => break,
                Ok(_) => tokio::time::sleep_until(patience.min(Instant::now() + pause)).await,
                Err(failure) if self.degrades(&failure) => is_redis_up = false,
                Err(failure) => return Err(failure),
            }
        }
        let found = self.call_loader(id, &ticket.key, Count::Load).await?;
        self.local.keep_degraded(ticket, &found, self.rules.degraded_local_max_age);
        Ok(found)
    }

    pub(crate) async fn lease(
        &self,
        key: &str,
        token: u64,
        window: Duration,
    ) -> Result<Done, Failure> {
        let lease = CacheOperation::Lease { token, ttl: self.rules.lease_ttl, window };
        let done = async {
            self.catch_up(&[key]).await?;
            let done = self.rows.operate(lease, key).await?;
            done.map_err(|conflict| Failure::conflict(key, conflict))
        };
        done.await.inspect_err(|_| self.counts.add(Count::ReadError))
    }

    pub(crate) async fn call_loader(&self, id: K, key: &str, count: Count) -> Answer<V> {
        let Some(source) = &self.source else {
            return Err(Failure::conflict(key, Conflict::Foreign));
        };
        self.counts.add(count);
        let load = AssertUnwindSafe(async { (source.loader)(id).await }).catch_unwind();
        let loaded = match tokio::time::timeout(self.rules.load_timeout, load).await {
            Ok(loaded) => loaded.unwrap_or_else(|_| Err("the loader panicked".into())),
            Err(_) => Err("the loader took longer than load_timeout".into()),
        };
        let (value, version) = match loaded {
            Ok(Loaded::Value(value, version)) => (Some(Arc::new(value)), Some(version)),
            Ok(Loaded::Deleted(version)) => (None, Some(version)),
            Ok(Loaded::NeverExisted) => (None, None),
            Err(cause) => {
                self.counts.add(Count::LoadError);
                return Err(Failure::load(key, cause));
            }
        };
        Ok(Found { value, version: version.map(Version::from), expiry: None })
    }
}
