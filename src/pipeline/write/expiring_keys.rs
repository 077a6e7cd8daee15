//! Remembers the keys that were written with a time to live, which are those that Redis may evict
//! under a `volatile-*` policy. After an eviction they can then be checked without the topic.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use ifnewer_store::{ChangeVersion, Condition, Conflict, EntryHead, Outcome, Version, Write};
use tokio::time::Instant;

use super::row_writer::RowWriter;
use crate::runtime::lock;
use crate::runtime::retry::retry_while_unavailable;

const MAX_BYTES: usize = 32 << 20;
/// How many keys are checked in one request.
const PAGE: usize = 1000;
/// A key is forgotten this long before it expires, so that its expiry is not taken for an eviction.
const EXPIRY_MARGIN: Duration = Duration::from_secs(2);

/// It remembers nothing until [`Self::start_over`] is first called.
#[derive(Default)]
pub(crate) struct ExpiringKeys {
    is_active: AtomicBool,
    state: Mutex<State>,
}

/// Why only the topic can restore all that Redis has evicted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Shortfall {
    /// A row is gone. Its value was not remembered.
    EvictedRow,
    TooManyKeys,
}

#[derive(Default)]
struct State {
    keys: BTreeMap<Box<str>, Written>,
    bytes: usize,
    shortfall: Option<Shortfall>,
}

#[derive(Clone, Copy)]
struct Written {
    version: Version,
    origin: Option<ChangeVersion>,
    is_row: bool,
    expires: Instant,
}

impl ExpiringKeys {
    /// Forgets every key, and remembers those that are written from now on.
    pub(crate) fn start_over(&self) {
        *lock(&self.state) = State::default();
        self.is_active.store(true, Relaxed);
    }

    pub(crate) fn shortfall(&self) -> Option<Shortfall> {
        lock(&self.state).shortfall
    }

    pub(crate) fn note(&self, writes: &[Write<'_>], outcomes: &[Result<Outcome, Conflict>]) {
        if !self.is_active.load(Relaxed) {
            return;
        }
        let now = Instant::now();
        let mut state = lock(&self.state);
        for (write, outcome) in writes.iter().zip(outcomes) {
            // After a repeated write, the key holds what was sent, too.
            let is_stored = match outcome {
                Ok(Outcome::Written) => true,
                Ok(Outcome::Stale(stored)) => *stored == write.version,
                _ => false,
            };
            if is_stored {
                state.note(write, now);
            }
        }
    }

    /// Writes the tombstones again that Redis no longer has, and counts them. That removes any row
    /// which has come back in a tombstone's place.
    pub(crate) async fn restore(&self, writer: &RowWriter) -> Result<u64> {
        let mut restored = 0;
        let mut page = self.page_after(None);
        while let Some((last, _)) = page.last() {
            let mut waiting: Vec<_> = page.iter().collect();
            while !waiting.is_empty() {
                restored += self.restore_some(writer, &mut waiting).await?;
            }
            page = self.page_after(Some(last));
        }
        Ok(restored)
    }

    fn page_after(&self, last: Option<&str>) -> Vec<(Box<str>, Written)> {
        let start = last.map_or(Bound::Unbounded, Bound::Excluded);
        let state = lock(&self.state);
        let keys = state.keys.range::<str, _>((start, Bound::Unbounded)).take(PAGE);
        keys.map(|(key, written)| (key.clone(), *written)).collect()
    }

    /// Leaves in `waiting` the keys that have changed between their read and their write.
    async fn restore_some(
        &self,
        writer: &RowWriter,
        waiting: &mut Vec<&(Box<str>, Written)>,
    ) -> Result<u64> {
        let keys: Vec<_> = waiting.iter().map(|(key, _)| &**key).collect();
        let heads = retry_while_unavailable(None, || writer.view.store.versions(&keys)).await?;
        let now = Instant::now();
        let mut lacking = Vec::new();
        for (remembered, head) in waiting.drain(..).zip(heads) {
            let (key, written) = remembered;
            let mut state = lock(&self.state);
            if written.expires <= now + EXPIRY_MARGIN {
                state.forget_if(key, |known| known.expires == written.expires);
            } else if let Ok(head) = head
                && written.is_missing_from(head.as_ref())
            {
                if written.is_row {
                    state.shortfall = state.shortfall.max(Some(Shortfall::EvictedRow));
                } else {
                    lacking.push((remembered, head.map(|head| head.version)));
                }
            }
        }
        let writes = lacking.iter().map(|((key, written), stored)| Write {
            origin: written.origin.as_ref(),
            condition: Condition::Unchanged(stored.as_ref()),
            ..Write::delete(key, written.version, written.expires - now)
        });
        let outcomes = writer.write(&writes.collect::<Vec<_>>()).await?;
        let mut restored = 0;
        for ((remembered, _), outcome) in lacking.iter().zip(outcomes) {
            match outcome {
                Ok(Outcome::Written) => restored += 1,
                Ok(Outcome::Stale(_) | Outcome::Gone) => waiting.push(remembered),
                Err(_) => {}
            }
        }
        Ok(restored)
    }
}

impl State {
    fn note(&mut self, write: &Write<'_>, now: Instant) {
        // Where a tombstone was evicted, a second reading writes older states.
        if self.keys.get(write.key).is_some_and(|known| known.is_newer_than(&write.version)) {
            return;
        }
        self.forget_if(write.key, |_| true);
        let Some(ttl_ms) = write.ttl_ms() else { return };
        if self.bytes + size_of_entry(write.key) > MAX_BYTES {
            self.shortfall = Some(Shortfall::TooManyKeys);
            return;
        }
        self.bytes += size_of_entry(write.key);
        let written = Written {
            version: write.version,
            origin: write.origin.copied(),
            is_row: write.value.is_some(),
            expires: now + Duration::from_millis(ttl_ms),
        };
        self.keys.insert(write.key.into(), written);
    }

    fn forget_if(&mut self, key: &str, applies: impl FnOnce(&Written) -> bool) {
        if self.keys.get(key).is_some_and(applies) {
            self.keys.remove(key);
            self.bytes -= size_of_entry(key);
        }
    }
}

impl Written {
    fn is_newer_than(&self, version: &Version) -> bool {
        self.version.is_newer_than(version) == Ok(true)
    }

    fn is_missing_from(&self, head: Option<&EntryHead>) -> bool {
        let Some(head) = head else { return true };
        // A tombstone can have the version of the row that it has replaced.
        let is_later_record = |(stored, own): (ChangeVersion, _)| stored.is_newer_than(&own);
        let has_returned = !self.is_row
            && head.has_value
            && head.version == self.version
            && !head.origin.zip(self.origin).is_some_and(is_later_record);
        has_returned || self.is_newer_than(&head.version)
    }
}

/// The nodes of a B-tree are half empty at worst.
fn size_of_entry(key: &str) -> usize {
    key.len() + 2 * size_of::<(Box<str>, Written)>()
}

#[cfg(test)]
mod tests {
    use ifnewer_store::Number;

    use super::*;

    #[test]
    fn the_memory_is_bounded_and_a_row_that_stays_frees_its_place() {
        let keys = ExpiringKeys::default();
        keys.start_over();
        let version = |number| Version::from(Number::new(&[number]).unwrap());
        let note = |write: Write<'_>| keys.note(&[write], &[Ok(Outcome::Written)]);
        let names: Vec<_> = (0..40).map(|id| format!("{id}{}", " ".repeat(1 << 20))).collect();
        let ttl = Duration::from_secs(60);
        for name in &names {
            note(Write::delete(name, version(1), ttl));
            note(Write::put(name, "{}", version(2)));
        }
        assert_eq!((keys.shortfall(), lock(&keys.state).bytes), (None, 0));
        for name in &names {
            note(Write::delete(name, version(3), ttl));
        }
        assert_eq!(keys.shortfall(), Some(Shortfall::TooManyKeys));
        assert!(lock(&keys.state).bytes <= MAX_BYTES);
    }
}
