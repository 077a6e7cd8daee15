//! The state of the simulated server, with the history that a failover goes back through.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::SliceRandom as _;
use tokio::time::Instant;

use super::super::keys::{Keys, Row};
use crate::{Checkpoint, Entry, Log};

/// One change of what a key holds. A write that leaves the entry as it was is no change.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeyChange {
    /// The whole key. It is a row's key or a bookkeeping key.
    pub key: String,
    /// The entry before the change, if there was one.
    pub before: Option<Entry>,
    /// The entry after the change, if there is one. A tombstone is an entry without a value.
    pub after: Option<Entry>,
    /// What made the change.
    pub cause: ChangeCause,
}

/// What made a [`KeyChange`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ChangeCause {
    /// A request of a process, such as a write, a purge or a discard.
    Write,
    /// The time to live of the key, or of its value alone, has run out.
    Expiry,
    /// A flush, a failover or an eviction.
    Fault,
}

/// The writes that have skipped the guard.
#[derive(Debug, Clone, Default)]
pub struct DirectWrites {
    /// How many there were.
    pub count: u64,
    /// Those that the guard would have refused, in words.
    pub wrong: Vec<String>,
}

/// A consumer group and the text of a log.
type CheckpointName = (String, String);

/// A checkpoint and the token of the claim that wrote it.
type OwnedCheckpoint = (u64, Checkpoint);

/// What something held before a change.
enum Undo {
    Key(String, Option<Row>),
    Checkpoint(CheckpointName, Option<OwnedCheckpoint>),
}

#[derive(Default)]
pub(crate) struct Server {
    pub keys: Keys,
    /// The entries as the observer knows them, once it has been given `unreported`.
    pub entries: BTreeMap<String, Entry>,
    pub(super) unreported: Vec<KeyChange>,
    /// How often another server has taken over.
    pub(super) failovers: u64,
    pub(super) evicted: u64,
    pub direct_writes: DirectWrites,
    checkpoints: BTreeMap<CheckpointName, OwnedCheckpoint>,
    expiries: BTreeSet<(Instant, String)>,
    history: Vec<(Instant, Undo)>,
}

impl Server {
    /// Runs `change`, and records what it does to the keys.
    pub(super) fn record<T>(
        &mut self,
        cause: ChangeCause,
        change: impl FnOnce(&mut Keys) -> T,
    ) -> T {
        self.keys.journal = Some(Vec::new());
        let reply = change(&mut self.keys);
        for (key, before, after) in self.keys.journal.take().unwrap_or_default() {
            self.observe(&key, after.as_ref(), cause);
            self.history.push((Instant::now(), Undo::Key(key, before)));
        }
        reply
    }

    fn observe(&mut self, key: &str, row: Option<&Row>, cause: ChangeCause) {
        let row = row.filter(|row| row.is_live());
        let deadlines = row.into_iter().flat_map(|row| [row.value_deadline, row.deadline]);
        for deadline in deadlines.flatten().filter(|&deadline| deadline > Instant::now()) {
            self.expiries.insert((deadline, key.to_owned()));
        }
        let after = row.and_then(|row| row.entry().ok().flatten());
        let before = match &after {
            Some(entry) => self.entries.insert(key.to_owned(), entry.clone()),
            None => self.entries.remove(key),
        };
        if before != after {
            self.unreported.push(KeyChange { key: key.to_owned(), before, after, cause });
        }
    }

    pub(super) fn next_expiry(&self) -> Option<Instant> {
        self.expiries.first().map(|(deadline, _)| *deadline)
    }

    pub(super) fn expire(&mut self) {
        while self.next_expiry().is_some_and(|deadline| deadline <= Instant::now())
            && let Some((_, key)) = self.expiries.pop_first()
        {
            let row = self.keys.get(&key).cloned();
            self.observe(&key, row.as_ref(), ChangeCause::Expiry);
        }
    }

    pub(crate) fn checkpoint(&self, group: &str, log: Log) -> Option<OwnedCheckpoint> {
        self.checkpoints.get(&(group.to_owned(), log.to_string())).copied()
    }

    pub(super) fn set_checkpoint(&mut self, group: &str, log: Log, checkpoint: OwnedCheckpoint) {
        let name = (group.to_owned(), log.to_string());
        let before = self.checkpoints.insert(name.clone(), checkpoint);
        self.history.push((Instant::now(), Undo::Checkpoint(name, before)));
    }

    pub(crate) fn flush(&mut self) {
        self.remove(&self.keys_where(|_| true));
        for (name, before) in std::mem::take(&mut self.checkpoints) {
            self.history.push((Instant::now(), Undo::Checkpoint(name, Some(before))));
        }
    }

    pub(crate) fn evict(&mut self, count: usize, random: &mut StdRng) -> usize {
        let mut victims = self.keys_where(|row| row.deadline.is_some());
        victims.shuffle(random);
        victims.truncate(count);
        self.remove(&victims);
        self.evicted += victims.len() as u64;
        victims.len()
    }

    pub(crate) fn fail_over(&mut self, lost: Duration) {
        let mut restored = BTreeMap::new();
        while let Some((_, undo)) = self.history.pop_if(|(time, _)| time.elapsed() < lost) {
            match undo {
                Undo::Key(key, row) => _ = restored.insert(key, row),
                Undo::Checkpoint(name, Some(before)) => _ = self.checkpoints.insert(name, before),
                Undo::Checkpoint(name, None) => _ = self.checkpoints.remove(&name),
            }
        }
        for (key, row) in restored {
            self.observe(&key, row.as_ref(), ChangeCause::Fault);
            self.keys.set(&key, row);
        }
        self.failovers += 1;
        self.evicted = 0;
    }

    fn keys_where(&self, is_wanted: impl Fn(&Row) -> bool) -> Vec<String> {
        let rows = self.keys.live_from(Bound::Unbounded);
        rows.filter(|(_, row)| is_wanted(row)).map(|(key, _)| key.clone()).collect()
    }

    pub(crate) fn remove(&mut self, victims: &[String]) {
        self.record(ChangeCause::Fault, |keys| {
            for key in victims {
                keys.set(key, None);
            }
        });
    }
}
