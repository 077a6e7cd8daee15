//! The local copies of one store or cache.
//!
//! Only reads fill them. A read takes its key's stamp before it asks Redis, and every invalidation
//! raises the stamp, so an answer that may be older than an invalidation is never kept.

pub(crate) mod channel;
pub(crate) mod clock;
pub(crate) mod copies;

use std::hash::BuildHasher as _;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::time::Instant;

use crate::client::local::channel::{Channel, Listener};
use crate::client::local::clock::Clock;
use crate::client::local::copies::Copies;
use crate::client::rows::tracker::Placements;
use crate::client::{Count, Counts, Id, Rules};
use crate::protocol::invalidation::Invalidation;
use crate::{Keyspace, Version, lock};

const STRIPES: usize = 4096;

/// What a read has found. Without a value there is no row.
pub(crate) struct Found<V> {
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
pub(crate) struct Ticket {
    pub key: String,
    pub stamp: u64,
    pub since: Instant,
}

pub(crate) struct Local<V> {
    copies: Option<Copies<V>>,
    clock: Clock,
    /// Whoever changes a key's copy holds the lock of its stamp.
    stamps: Box<[Mutex<u64>]>,
    hasher: foldhash::fast::RandomState,
    prefix: String,
    /// That of another key version, whose changes count too.
    other_prefix: Option<String>,
    /// They know the key templates, whose keys the messages name.
    placements: Option<Arc<Placements>>,
    max_age: Duration,
    sender: u64,
    /// Until then its own messages count, as a write may land after its call has failed.
    doubt: Mutex<Option<Instant>>,
    is_live: Arc<AtomicBool>,
    counts: Arc<Counts>,
}

impl<V> Local<V> {
    pub(crate) fn new(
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
            other_prefix: None,
            placements: None,
            max_age: rules.local_max_age,
            doubt: Mutex::new(None),
            is_live: channel.is_live(),
            sender,
            counts,
        }
    }

    pub(crate) fn hearing(self, other: Option<&Keyspace>, placements: &Arc<Placements>) -> Self {
        let other_prefix = other.map(|other| other.prefix().to_owned());
        Self { other_prefix, placements: Some(placements.clone()), ..self }
    }

    /// The live copy of `id`, and the time.
    #[inline(always)]
    pub(crate) fn get<Q: Id + ?Sized>(&self, id: &Q) -> Option<(Found<V>, Instant)> {
        let (copies, now) = (self.copies.as_ref()?, self.clock.now());
        Some((copies.get(id, now)?, now))
    }

    fn stamp(&self, key: &str) -> MutexGuard<'_, u64> {
        lock(&self.stamps[self.hasher.hash_one(key) as usize % STRIPES])
    }

    pub(crate) fn ticket(&self, key: String) -> Ticket {
        let stamp = *self.stamp(&key);
        Ticket { key, stamp, since: Instant::now() }
    }

    /// Keeps what Redis holds for at most `life`, unless an invalidation could go unheard.
    pub(crate) fn keep(&self, ticket: &Ticket, found: &Found<V>, life: Duration) {
        if self.is_live.load(SeqCst) {
            self.keep_until(ticket, found, ticket.since + life.min(self.max_age));
        }
    }

    /// Keeps what only the source has said.
    pub(crate) fn keep_degraded(&self, ticket: &Ticket, found: &Found<V>, life: Duration) {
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

    pub(crate) fn invalidate(&self, key: &str) {
        if let Some(id) = self.other_prefix.as_ref().and_then(|other| key.strip_prefix(other)) {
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
    pub(crate) fn doubt(&self) {
        *lock(&self.doubt) = Some(Instant::now() + self.max_age);
    }
}

impl<V: Send + Sync> Listener for Local<V> {
    fn hear(&self, invalidation: &Invalidation<'_>) {
        if invalidation.from != self.sender
            || lock(&self.doubt).is_some_and(|end| Instant::now() < end)
        {
            invalidation.keys.iter().for_each(|key| self.invalidate(&key.0));
            for placement in self.placements.iter().flat_map(|placements| placements.all()) {
                let Some(template) = placement.keyspace.template() else { continue };
                for id in invalidation.keys.iter().filter_map(|key| template.id_of(&key.0)) {
                    self.invalidate(&[self.prefix.as_str(), &id].concat());
                }
            }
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
