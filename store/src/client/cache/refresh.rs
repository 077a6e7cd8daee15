//! Reloads a value that is read shortly before it expires.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use quick_cache::unsync::Cache;
use tokio::time::Instant;

use crate::backoff::doubling;
use crate::client::local::Found;
use crate::client::{Core, Count, Id};
use crate::lock;

const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// For each recently refreshed key, the earliest time of the next attempt and the count of failures.
pub(crate) struct Refreshes(Mutex<Cache<String, (Instant, u32)>>);

impl Default for Refreshes {
    fn default() -> Self {
        Self(Mutex::new(Cache::new(10_000)))
    }
}

impl<K: Id + Clone, V: Send + Sync + 'static> Core<K, V> {
    #[inline(always)]
    pub(crate) fn refresh_if_due<Q>(self: &Arc<Self>, id: &Q, found: &Found<V>, now: Instant)
    where
        Q: Id + ToOwned<Owned = K> + ?Sized,
    {
        if let Some(expiry) = found.expiry
            && now + self.rules.refresh_window > expiry
        {
            self.start_refresh(id, expiry, now);
        }
    }

    #[cold]
    fn start_refresh<Q>(self: &Arc<Self>, id: &Q, expiry: Instant, now: Instant)
    where
        Q: Id + ToOwned<Owned = K> + ?Sized,
    {
        let (Some(source), key) = (&self.source, self.key(id)) else { return };
        let mut tries = lock(&source.refreshes.0);
        let (next, failures) = tries.get(&key).copied().unwrap_or((now, 0));
        if now < next {
            return;
        }
        tries.insert(key.clone(), (now + self.rules.load_timeout, failures));
        drop(tries);
        let (core, id) = (self.clone(), id.to_owned());
        self.runtime.spawn(async move {
            let (pause, failures) = match core.refresh(id, key.clone()).await {
                true => {
                    let half_left = expiry.saturating_duration_since(Instant::now()) / 2;
                    (core.rules.lease_wait.min(half_left).max(SHORTEST_PAUSE), 0)
                }
                false => {
                    let pause =
                        doubling(SHORTEST_PAUSE, LONGEST_PAUSE).nth(failures.min(10) as usize);
                    (pause.unwrap_or(LONGEST_PAUSE), failures + 1)
                }
            };
            if let Some(source) = &core.source {
                lock(&source.refreshes.0).insert(key, (Instant::now() + pause, failures));
            }
        });
    }

    /// Says whether this or another instance has renewed the value, or is about to.
    async fn refresh(&self, id: K, key: String) -> bool {
        let (ticket, token) = (self.local.ticket(key), rand::random());
        match self.lease(&ticket.key, token, self.rules.refresh_window).await {
            Ok((true, before)) => {
                let filled =
                    self.load_and_fill(id, &ticket, token, before.entry, Count::Refresh).await;
                filled.is_ok_and(|(_, is_taken)| is_taken)
            }
            Ok((false, reading)) => !reading.is_hit() || self.accept(&ticket, reading).is_ok(),
            Err(_) => false,
        }
    }
}
