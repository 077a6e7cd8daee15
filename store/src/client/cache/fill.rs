//! Writes a load to Redis, under its lease.

use std::time::Duration;

use crate::client::local::{Found, Ticket};
use crate::client::{Core, Count, Failure, Id};
use crate::protocol::operation::CacheOperation;
use crate::{Condition, Conflict, Entry, Error, Outcome, Write};

/// What became of a load.
enum Fill {
    /// Redis holds it for this long, and no instance can have a copy that it outdates.
    Silent(Option<Duration>),
    /// Redis holds it, and every instance was told.
    Announced,
    /// This answer is not written to Redis, which keeps what it holds.
    Withheld,
    /// The lease is gone.
    Overtaken,
}

impl<K: Id + Clone, V: Send + Sync + 'static> Core<K, V> {
    /// `before` is what the key held when the lease was taken, and so holds while that lasts. It also
    /// says whether Redis has taken the load.
    pub(crate) async fn load_and_fill(
        &self,
        id: K,
        ticket: &Ticket,
        token: u64,
        before: Option<Entry>,
        count: Count,
    ) -> Result<(Found<V>, bool), Failure> {
        let (key, before) = (&*ticket.key, before.as_ref());
        let filled = async {
            let is_of_changes = match before {
                Some(entry) if entry.version.number().is_none() => true,
                Some(entry) if !entry.is_provisional => false,
                _ => self.has_change_versions(),
            };
            if is_of_changes {
                self.counts.add(Count::LoadError);
                return Err(Failure::conflict(key, Conflict::Scheme));
            }
            let found = self.call_loader(id, key, count).await?;
            let fill = self.fill(key, token, before, &found).await?;
            Ok((found, fill))
        };
        let filled = filled.await;
        if matches!(filled, Err(_) | Ok((_, Ok(Fill::Withheld)))) {
            // If this fails too, the lease expires.
            let _ = self.rows.operate(CacheOperation::Release { token }, key).await;
        }
        let (mut found, fill) = filled?;
        let is_taken = matches!(fill, Ok(Fill::Silent(_) | Fill::Announced));
        match fill.map_err(|error| self.unconfirmed(error)) {
            Ok(Fill::Silent(ttl)) => self.keep(ticket, &mut found, ttl),
            Ok(Fill::Announced) => self.local.invalidate(key),
            Err(failure) if failure.may_have_landed() => self.local.invalidate(key),
            Ok(Fill::Overtaken) => found = self.after_losing(ticket, found).await?,
            // Redis still has the value that was to be refreshed.
            _ if count == Count::Refresh => {}
            _ => self.local.keep_degraded(ticket, &found, self.rules.degraded_local_max_age),
        }
        Ok((found, is_taken))
    }

    /// A failure of Redis is the inner one, as the load is still an answer.
    async fn fill(
        &self,
        key: &str,
        token: u64,
        before: Option<&Entry>,
        found: &Found<V>,
    ) -> Result<Result<Fill, Error>, Failure> {
        let Some(version) = found.version.and_then(|version| version.number()) else {
            return Ok(self.deny(key, token, before).await);
        };
        let change = match &found.value {
            Some(value) => self.put(key.to_owned(), value, version)?,
            None => self.delete(key.to_owned(), version, None),
        };
        let renews = |entry: &Entry| {
            found.version == Some(entry.version) && entry.value.is_some() && found.value.is_some()
        };
        let is_silent = before.is_none_or(renews);
        let rows = if is_silent { &self.rows.silent() } else { &self.rows };
        let writes = [Write { condition: Condition::Leased(token), ..change.write() }];
        Ok(match rows.write(&writes).await.map(|outcomes| outcomes[0]) {
            Ok(Ok(Outcome::Written)) if is_silent => Ok(Fill::Silent(change.ttl)),
            Ok(Ok(Outcome::Written)) => Ok(Fill::Announced),
            Ok(Ok(Outcome::Stale(_))) => {
                self.counts.add(Count::BehindFence);
                Ok(Fill::Withheld)
            }
            Ok(Ok(Outcome::Gone)) => Ok(Fill::Overtaken),
            Ok(Err(conflict)) => return Err(Failure::conflict(key, conflict)),
            Err(error) => Err(error),
        })
    }

    async fn deny(&self, key: &str, token: u64, before: Option<&Entry>) -> Result<Fill, Error> {
        if let (Some(_), Some(source)) = (before, &self.source) {
            self.counts.add(Count::NegativeRefused);
            source.negative_warning.call_once(|| {
                tracing::warn!(
                    "the loader of {} says that a row never existed, but Redis has a version of it, \
                     so that is not cached; return Loaded::Deleted with the deletion's version",
                    self.counts.name
                );
            });
        }
        let ttl = self.rules.absent_ttl;
        if before.is_some() || ttl.is_zero() {
            return Ok(Fill::Withheld);
        }
        Ok(match self.rows.operate(CacheOperation::Deny { token, ttl }, key).await? {
            Ok((true, _)) => Fill::Silent(Some(ttl)),
            _ => Fill::Overtaken,
        })
    }

    /// The write that took the lease away is the answer, if it left one.
    async fn after_losing(&self, ticket: &Ticket, loaded: Found<V>) -> Result<Found<V>, Failure> {
        self.counts.add(Count::LeaseLost);
        let again = self.local.ticket(ticket.key.clone());
        match self.fetch(&[&again.key]).await.swap_remove(0) {
            Ok(reading) if reading.is_hit() => self.accept(&again, reading),
            _ => {
                self.local.keep_degraded(ticket, &loaded, self.rules.degraded_local_max_age);
                Ok(loaded)
            }
        }
    }
}
