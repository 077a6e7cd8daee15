//! What `redis/upkeep.lua` does, in memory.

use std::time::Duration;

use tokio::time::Instant;

use super::{Held, Keys, Memory};
use crate::entry::{NEGATIVE, lease_tail};
use crate::upkeep::{Done, Reading, Upkeep};
use crate::write::millis;
use crate::{Condition, Conflict, Layout, Write};

impl Memory {
    pub(crate) fn readings(&self, wanted: &[&str]) -> Vec<Result<Reading, Conflict>> {
        let keys = self.keys();
        wanted.iter().map(|key| keys.reading(key)).collect()
    }

    pub(crate) fn upkeep(&self, upkeep: Upkeep, wanted: &[&str]) -> Vec<Result<Done, Conflict>> {
        let mut keys = self.keys();
        wanted.iter().map(|key| keys.upkeep(upkeep, key)).collect()
    }
}

fn after(ttl: Duration) -> Instant {
    Instant::now() + Duration::from_millis(millis(ttl))
}

impl Keys {
    pub(super) fn is_leased(&self, key: &str, token: u64) -> bool {
        self.get(key).and_then(|held| held.lease).is_some_and(|(held, _)| held == token)
    }

    fn reading(&self, key: &str) -> Result<Reading, Conflict> {
        let Some(held) = self.get(key) else { return Ok(Reading::default()) };
        let ttl = held.value_deadline.map(|end| end.saturating_duration_since(Instant::now()));
        Ok(Reading { entry: self.read(key)?, ..Reading::of(Some(&held.text), ttl)? })
    }

    fn upkeep(&mut self, upkeep: Upkeep, key: &str) -> Result<Done, Conflict> {
        let (before, exists) = (self.reading(key)?, self.get(key).is_some());
        let is_done = match (upkeep, &before.entry) {
            (Upkeep::Evict { ttl }, Some(entry)) => {
                let marker = Write {
                    origin: entry.origin.as_ref(),
                    evicts: true,
                    condition: Condition::Takeover,
                    ..Write::delete(key, entry.version, ttl)
                };
                self.write(Layout::Entry, &marker).is_ok()
            }
            (Upkeep::Evict { .. } | Upkeep::Purge, _) => {
                self.held.remove(key);
                exists && matches!(upkeep, Upkeep::Purge)
            }
            (Upkeep::Lease { token, ttl, .. }, None) => {
                if !exists {
                    self.set_unversioned(key, format!("{{{}", lease_tail(token)), ttl);
                    self.set_lease(key, Some((token, after(ttl))));
                }
                !exists
            }
            (Upkeep::Lease { token, ttl, window }, Some(entry)) => {
                let is_due = entry.is_evicted || before.ttl.is_some_and(|left| left < window);
                let lease = self.get(key).and_then(|held| held.lease);
                let is_granted = is_due && lease.is_none_or(|(_, end)| end <= Instant::now());
                self.set_lease(key, if is_granted { Some((token, after(ttl))) } else { lease });
                is_granted
            }
            (Upkeep::Release { token } | Upkeep::Deny { token, .. }, entry) => {
                let is_held = self.is_leased(key, token);
                match (upkeep, entry) {
                    _ if !is_held => {}
                    (_, Some(_)) => self.set_lease(key, None),
                    (Upkeep::Deny { ttl, .. }, _) => {
                        self.set_unversioned(key, NEGATIVE.into(), ttl)
                    }
                    _ => _ = self.held.remove(key),
                }
                is_held
            }
        };
        Ok((is_done, before))
    }

    fn set_unversioned(&mut self, key: &str, text: String, ttl: Duration) {
        let deadline = Some(after(ttl));
        self.insert(
            key,
            Held { text: text.into(), value_deadline: deadline, deadline, lease: None },
        );
    }

    fn set_lease(&mut self, key: &str, lease: Option<(u64, Instant)>) {
        self.held.get_mut(key).into_iter().for_each(|held| held.lease = lease);
    }
}
