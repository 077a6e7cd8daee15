//! The local copies of one store or cache.
//!
//! Only reads fill them. A read takes its key's stamp before it asks Redis, and every invalidation
//! raises the stamp, so an answer that may be older than an invalidation is never kept.

use std::hash::BuildHasher as _;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::time::Instant;

use super::channel::{Channel, Listener};
use super::clock::Clock;
use super::copies::Copies;
use super::{Count, Counts, Id, Rules};
use crate::notice::Notice;
use crate::{Keyspace, Version, lock};

const STRIPES: usize = 4096;

/// What a read has found. Without a value there is no row.
pub(super) struct Found<V> {
    pub value: Option<Arc<V>>,
    pub version: Option<Version>,
    /// When Redis drops the value, if it is to be refreshed before.
    pub expiry: Option<Instant>,
}

impl<V> Clone for Found<V> {
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), ..*self }
    }
}

/// The right to keep what a read of `key` finds.
#[derive(Clone)]
pub(super) struct Ticket {
    pub key: String,
    pub stamp: u64,
    pub since: Instant,
}

pub(super) struct Local<V> {
    copies: Option<Copies<V>>,
    clock: Clock,
    /// Whoever changes a key's copy holds the lock of its stamp.
    stamps: Box<[Mutex<u64>]>,
    hasher: foldhash::fast::RandomState,
    prefix: String,
    /// That of another key version, whose changes count too.
    twin_prefix: Option<String>,
    max_age: Duration,
    sender: u64,
    /// Until then its own messages count, as a write may land after its call has failed.
    doubt: Mutex<Option<Instant>>,
    is_live: Arc<AtomicBool>,
    counts: Arc<Counts>,
}

impl<V> Local<V> {
    pub(super) fn new(
        keyspace: &Keyspace,
        rules: &Rules,
        sender: u64,
        channel: &Channel,
        counts: Arc<Counts>,
        clock: Clock,
    ) -> Self {
        Self {
            copies: rules.keeps_copies().then(|| Copies::new(rules.local_capacity)),
            clock,
            stamps: (0..STRIPES).map(|_| Mutex::new(0)).collect(),
            hasher: Default::default(),
            prefix: keyspace.prefix().to_owned(),
            twin_prefix: None,
            max_age: rules.local_max_age,
            doubt: Mutex::new(None),
            is_live: channel.is_live(),
            sender,
            counts,
        }
    }

    pub(super) fn hearing(self, twin: Option<&Keyspace>) -> Self {
        Self { twin_prefix: twin.map(|twin| twin.prefix().to_owned()), ..self }
    }

    /// The live copy of `id`, and the time.
    #[inline(always)]
    pub(super) fn get<Q: Id + ?Sized>(&self, id: &Q) -> Option<(Found<V>, Instant)> {
        let (copies, now) = (self.copies.as_ref()?, self.clock.now());
        Some((copies.get(id, now)?, now))
    }

    fn stamp(&self, key: &str) -> MutexGuard<'_, u64> {
        lock(&self.stamps[self.hasher.hash_one(key) as usize % STRIPES])
    }

    pub(super) fn ticket(&self, key: String) -> Ticket {
        let stamp = *self.stamp(&key);
        Ticket { key, stamp, since: Instant::now() }
    }

    /// Keeps what Redis holds for at most `life`, unless an invalidation could go unheard.
    pub(super) fn keep(&self, ticket: &Ticket, found: &Found<V>, life: Duration) {
        if self.is_live.load(SeqCst) {
            self.keep_until(ticket, found, ticket.since + life.min(self.max_age));
        }
    }

    /// Keeps what only the source has said.
    pub(super) fn keep_degraded(&self, ticket: &Ticket, found: &Found<V>, life: Duration) {
        self.keep_until(ticket, found, Instant::now() + life.min(self.max_age));
    }

    fn keep_until(&self, ticket: &Ticket, found: &Found<V>, end: Instant) {
        let Some(copies) = &self.copies else { return };
        let (id, stamp) = (&ticket.key[self.prefix.len()..], self.stamp(&ticket.key));
        let is_newer = |kept: Found<V>| match (kept.version, found.version) {
            (Some(kept), Some(found)) => kept.is_newer_than(&found) == Ok(true),
            (kept, _) => kept.is_some(),
        };
        if *stamp == ticket.stamp && !copies.peek(id).is_some_and(is_newer) {
            copies.insert(id, found, end);
        }
    }

    pub(super) fn invalidate(&self, key: &str) {
        if let Some(id) = self.twin_prefix.as_ref().and_then(|twin| key.strip_prefix(twin)) {
            return self.invalidate(&[&self.prefix, id].concat());
        }
        let Some(id) = key.strip_prefix(&self.prefix) else { return };
        let mut stamp = self.stamp(key);
        *stamp += 1;
        let removed = self.copies.as_ref().and_then(|copies| copies.remove(id));
        // The value's own drop may be slow.
        drop((stamp, removed));
    }

    /// A write of this instance has an unknown outcome.
    pub(super) fn doubt(&self) {
        *lock(&self.doubt) = Some(Instant::now() + self.max_age);
    }
}

impl<V: Send + Sync> Listener for Local<V> {
    fn hear(&self, notice: &Notice<'_>) {
        if notice.from != self.sender || lock(&self.doubt).is_some_and(|end| Instant::now() < end) {
            notice.keys.iter().for_each(|key| self.invalidate(&key.0));
        }
    }

    fn clear(&self, is_loss: bool) {
        self.stamps.iter().for_each(|stamp| *lock(stamp) += 1);
        self.copies.iter().for_each(Copies::clear);
        if is_loss {
            self.counts.add(Count::ChannelError);
        }
    }
}
