//! The backend without a server, for tests and demos.

mod upkeep;

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::broadcast;
use tokio::time::Instant;

use crate::{Checkpoint, Condition, Conflict, Entry, Layout, Log, Outcome, Write, entry};

const PAGE: usize = 1000;

type Delay = Box<dyn Fn() -> Duration + Send + Sync>;

pub(crate) struct Memory {
    keys: Mutex<Keys>,
    delay: Option<Delay>,
    /// Each message with its channel.
    pub messages: broadcast::Sender<(String, String)>,
}

#[derive(Debug, Default)]
struct Keys {
    held: BTreeMap<String, Held>,
    /// Expired keys are dropped whenever the map has doubled since they last were.
    next_cleaning: usize,
    checkpoints: foldhash::HashMap<(String, Log), Checkpoint>,
}

#[derive(Debug)]
struct Held {
    text: Vec<u8>,
    value_deadline: Option<Instant>,
    deadline: Option<Instant>,
    /// Its token, and when another load may take it.
    lease: Option<(u64, Instant)>,
}

impl Held {
    fn is_live(&self) -> bool {
        self.deadline.is_none_or(|deadline| Instant::now() < deadline)
    }
}

impl Keys {
    fn get(&self, key: &str) -> Option<&Held> {
        self.held.get(key).filter(|held| held.is_live())
    }

    fn read(&self, key: &str) -> Result<Option<Entry>, Conflict> {
        let Some(held) = self.get(key) else { return Ok(None) };
        let Some(mut entry) = Entry::parse(&held.text)? else { return Ok(None) };
        entry
            .value
            .take_if(|_| held.value_deadline.is_some_and(|deadline| deadline <= Instant::now()));
        Ok(Some(entry))
    }

    fn write(&mut self, layout: Layout, write: &Write<'_>) -> Result<Outcome, Conflict> {
        let stored = self.read(write.key)?.map(|entry| entry.version);
        if matches!(write.condition, Condition::Leased(token) if !self.is_leased(write.key, token))
        {
            return Ok(Outcome::Gone);
        }
        if !write.condition.holds(&write.version, stored.as_ref())? {
            return Ok(stored.map_or(Outcome::Gone, Outcome::Stale));
        }
        let mut text = Vec::new();
        entry::write_text(write, &mut text);
        let lives = [
            write.ttl_ms(),
            if layout == Layout::Entry { write.ttl_ms() } else { write.fence_ms() },
        ];
        let [value_deadline, deadline] =
            lives.map(|ms| Some(Instant::now() + Duration::from_millis(ms?)));
        self.insert(write.key, Held { text, value_deadline, deadline, lease: None });
        Ok(Outcome::Written)
    }

    fn insert(&mut self, key: &str, held: Held) {
        self.held.insert(key.to_owned(), held);
        if self.held.len() > self.next_cleaning {
            self.held.retain(|_, held| held.is_live());
            self.next_cleaning = 2 * self.held.len();
        }
    }
}

impl Memory {
    pub(crate) fn new(delay: Option<Delay>) -> Self {
        Self { keys: Mutex::default(), delay, messages: broadcast::Sender::new(1024) }
    }

    pub(crate) async fn travel(&self) {
        if let Some(delay) = &self.delay {
            tokio::time::sleep(delay()).await;
        }
    }

    /// Runs `call` as if on a server.
    pub(crate) async fn remotely<T>(&self, call: impl FnOnce() -> T) -> T {
        self.travel().await;
        let reply = call();
        self.travel().await;
        reply
    }

    fn keys(&self) -> MutexGuard<'_, Keys> {
        crate::lock(&self.keys)
    }

    pub(crate) fn write(
        &self,
        layout: Layout,
        writes: &[Write<'_>],
    ) -> Vec<Result<Outcome, Conflict>> {
        let mut keys = self.keys();
        writes.iter().map(|write| keys.write(layout, write)).collect()
    }

    pub(crate) fn read(&self, wanted: &[&str]) -> Vec<Result<Option<Entry>, Conflict>> {
        let keys = self.keys();
        wanted.iter().map(|key| keys.read(key)).collect()
    }

    pub(crate) fn time_to_live(&self, key: &str) -> Option<Duration> {
        self.keys().get(key)?.value_deadline?.checked_duration_since(Instant::now())
    }

    pub(crate) fn checkpoints(&self, group: &str, logs: &[Log]) -> Vec<Option<Checkpoint>> {
        let keys = self.keys();
        logs.iter().map(|&log| keys.checkpoints.get(&(group.to_owned(), log)).copied()).collect()
    }

    pub(crate) fn set_checkpoints(&self, group: &str, checkpoints: &[(Log, Checkpoint)]) {
        let named = checkpoints.iter().map(|&(log, to)| ((group.to_owned(), log), to));
        self.keys().checkpoints.extend(named);
    }

    pub(crate) fn len(&self) -> u64 {
        self.keys().held.len() as u64
    }

    /// The next keys with `prefix`, in order.
    pub(crate) fn page(&self, prefix: &str, after: Option<&str>) -> Vec<String> {
        let from = after.map_or(Bound::Included(prefix), Bound::Excluded);
        (self.keys().held.range::<str, _>((from, Bound::Unbounded)))
            .take_while(|(key, _)| key.starts_with(prefix))
            .filter(|(_, held)| held.is_live())
            .map(|(key, _)| key.clone())
            .take(PAGE)
            .collect()
    }
}
