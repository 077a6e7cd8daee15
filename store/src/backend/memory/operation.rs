//! What `operation.lua` does, in memory.

use std::time::Duration;

use tokio::time::Instant;

use super::keys::{Keys, Row};
use crate::protocol::operation::{CacheOperation, Done, Reading};
use crate::{Condition, Conflict, Layout, Write};
use ifnewer_core::entry::{NEGATIVE, is_loaded, lease_tail};
use ifnewer_core::write::millis;

fn after(ttl: Duration) -> Instant {
    Instant::now() + Duration::from_millis(millis(ttl))
}

impl Keys {
    pub(super) fn is_leased(&self, key: &str, token: u64) -> bool {
        self.get(key).and_then(|held| held.lease).is_some_and(|(held, _)| held == token)
    }

    pub(super) fn reading(&self, key: &str) -> Result<Reading, Conflict> {
        let Some(held) = self.get(key) else { return Ok(Reading::default()) };
        let ttl = held.value_deadline.map(|end| end.saturating_duration_since(Instant::now()));
        Ok(Reading { entry: self.entry(key)?, ..Reading::of(Some(&held.text), ttl)? })
    }

    pub(super) fn operate(
        &mut self,
        operation: CacheOperation,
        key: &str,
    ) -> Result<Done, Conflict> {
        let (before, exists) = (self.reading(key)?, self.get(key).is_some());
        let is_done = match (operation, &before.entry) {
            (CacheOperation::Evict { ttl }, Some(entry)) => {
                // The marker of a load keeps its mark, which only a write under a lease gets.
                let mut condition = Condition::Takeover;
                if self.get(key).is_some_and(|held| is_loaded(&held.text)) {
                    self.set_lease(key, Some((0, after(ttl))));
                    condition = Condition::Leased(0);
                }
                let marker = Write {
                    origin: entry.origin.as_ref(),
                    evicts: true,
                    condition,
                    ..Write::delete(key, entry.version, ttl)
                };
                self.write(Layout::Entry, &marker).is_ok()
            }
            (CacheOperation::Evict { .. } | CacheOperation::Purge, _) => {
                self.set(key, None);
                exists && matches!(operation, CacheOperation::Purge)
            }
            (CacheOperation::Lease { token, ttl, .. }, None) => {
                if !exists {
                    self.set_unversioned(key, format!("{{{}", lease_tail(token)), ttl);
                    self.set_lease(key, Some((token, after(ttl))));
                }
                !exists
            }
            (CacheOperation::Lease { token, ttl, window }, Some(entry)) => {
                let is_due = entry.is_evicted || before.ttl.is_some_and(|left| left < window);
                let lease = self.get(key).and_then(|held| held.lease);
                let is_granted = is_due && lease.is_none_or(|(_, end)| end <= Instant::now());
                self.set_lease(key, if is_granted { Some((token, after(ttl))) } else { lease });
                is_granted
            }
            (CacheOperation::Release { token } | CacheOperation::Deny { token, .. }, entry) => {
                let is_held = self.is_leased(key, token);
                match (operation, entry) {
                    _ if !is_held => {}
                    (_, Some(_)) => self.set_lease(key, None),
                    (CacheOperation::Deny { ttl, .. }, _) => {
                        self.set_unversioned(key, NEGATIVE.into(), ttl)
                    }
                    _ => self.set(key, None),
                }
                is_held
            }
        };
        Ok((is_done, before))
    }

    pub(super) fn set_unversioned(&mut self, key: &str, text: String, ttl: Duration) {
        let deadline = Some(after(ttl));
        let row = Row { text: text.into(), value_deadline: deadline, deadline, lease: None };
        self.set(key, Some(row));
    }

    fn set_lease(&mut self, key: &str, lease: Option<(u64, Instant)>) {
        if let Some(row) = self.get(key).cloned() {
            self.set(key, Some(Row { lease, ..row }));
        }
    }
}
