//! The keys of the memory backend, and the model of what the guard script does to them.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::time::Duration;

use ifnewer_core::entry;
use tokio::time::Instant;

use crate::{Condition, Conflict, Entry, EntryHead, Layout, Outcome, Version, Write};

const PAGE: usize = 1000;

#[derive(Debug, Default)]
pub(crate) struct Keys {
    rows: BTreeMap<String, Row>,
    /// Expired keys are dropped whenever the map has doubled since the last cleaning.
    next_cleaning: usize,
    /// Every change in order, if the simulation has asked for them.
    pub(super) journal: Option<Vec<JournalEntry>>,
}

/// A key with its content before and after a change.
pub(super) type JournalEntry = (String, Option<Row>, Option<Row>);

/// What a key and its sibling hold together.
#[derive(Debug, Clone)]
pub(super) struct Row {
    pub text: Vec<u8>,
    /// When the value expires.
    pub value_deadline: Option<Instant>,
    /// When the version expires.
    pub deadline: Option<Instant>,
    /// The lease's token, and the time from which another load may take the key.
    pub lease: Option<(u64, Instant)>,
}

impl Row {
    pub(super) fn lasting(text: String) -> Self {
        Self { text: text.into_bytes(), value_deadline: None, deadline: None, lease: None }
    }

    pub(super) fn is_live(&self) -> bool {
        self.deadline.is_none_or(|deadline| Instant::now() < deadline)
    }

    pub(super) fn entry(&self) -> Result<Option<Entry>, Conflict> {
        let Some(mut entry) = Entry::parse(&self.text)? else { return Ok(None) };
        if self.value_deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            entry.value = None;
        }
        Ok(Some(entry))
    }
}

impl Keys {
    pub(super) fn get(&self, key: &str) -> Option<&Row> {
        self.rows.get(key).filter(|row| row.is_live())
    }

    /// The keys from `first` on that have not expired, in order.
    pub(super) fn live_from(&self, first: Bound<&str>) -> impl Iterator<Item = (&String, &Row)> {
        self.rows.range::<str, _>((first, Bound::Unbounded)).filter(|(_, row)| row.is_live())
    }

    /// Replaces or removes a key. Every change goes through here.
    pub(super) fn set(&mut self, key: &str, row: Option<Row>) {
        if let Some(journal) = &mut self.journal {
            journal.push((key.to_owned(), self.rows.get(key).cloned(), row.clone()));
        }
        match row {
            Some(row) => self.rows.insert(key.to_owned(), row),
            None => self.rows.remove(key),
        };
        if self.rows.len() > self.next_cleaning {
            self.rows.retain(|_, row| row.is_live());
            self.next_cleaning = 2 * self.rows.len();
        }
    }

    pub(crate) fn entry(&self, key: &str) -> Result<Option<Entry>, Conflict> {
        self.get(key).map_or(Ok(None), Row::entry)
    }

    pub(crate) fn text(&self, key: &str) -> Option<Vec<u8>> {
        self.get(key).map(|row| row.text.clone())
    }

    pub(crate) fn entries(&self, keys: &[&str]) -> Vec<Result<Option<Entry>, Conflict>> {
        keys.iter().map(|key| self.entry(key)).collect()
    }

    pub(crate) fn entries_within(
        &self,
        keys: &[&str],
        max_bytes: usize,
    ) -> Vec<Result<Option<Entry>, Conflict>> {
        let mut entries = Vec::new();
        let mut bytes = 0;
        for key in keys {
            bytes += self.get(key).map_or(0, |row| row.text.len());
            if bytes > max_bytes && !entries.is_empty() {
                break;
            }
            entries.push(self.entry(key));
        }
        entries
    }

    pub(crate) fn heads(&self, keys: &[&str]) -> Vec<Result<Option<EntryHead>, Conflict>> {
        keys.iter().map(|key| Ok(self.entry(key)?.map(|entry| entry.head()))).collect()
    }

    pub(crate) fn time_to_live(&self, key: &str) -> Option<Duration> {
        self.get(key)?.value_deadline?.checked_duration_since(Instant::now())
    }

    pub(crate) fn count(&self) -> u64 {
        self.rows.len() as u64
    }

    /// The next keys that begin with `prefix`, in order.
    pub(crate) fn page(&self, prefix: &str, after: Option<&str>) -> Vec<String> {
        let first = after.map_or(Bound::Included(prefix), Bound::Excluded);
        let keys = self.live_from(first).map(|(key, _)| key);
        keys.take_while(|key| key.starts_with(prefix)).take(PAGE).cloned().collect()
    }

    pub(super) fn write(&mut self, layout: Layout, write: &Write<'_>) -> Result<Outcome, Conflict> {
        let stored = self.entry(write.key)?.map(|entry| entry.version);
        if matches!(write.condition, Condition::Leased(token) if !self.is_leased(write.key, token))
        {
            return Ok(Outcome::Gone);
        }
        let gives_way = stored.is_some_and(|stored| self.gives_way(&stored, write));
        if !gives_way && !write.condition.holds(&write.version, stored.as_ref())? {
            return Ok(stored.map_or(Outcome::Gone, Outcome::Stale));
        }
        let mut text = Vec::new();
        entry::write_text(write, &mut text);
        let after = |ms| Instant::now() + Duration::from_millis(ms);
        let version_ms = if layout.has_sibling() { write.fence_ms() } else { write.ttl_ms() };
        let value_deadline = write.ttl_ms().map(after);
        let row = Row { text, value_deadline, deadline: version_ms.map(after), lease: None };
        self.set(write.key, Some(row));
        Ok(Outcome::Written)
    }

    /// Whether the key holds a load or a copy that `write` replaces although it is not newer.
    fn gives_way(&self, stored: &Version, write: &Write<'_>) -> bool {
        let Some(Row { text, .. }) = self.get(write.key) else { return false };
        if matches!(write.condition, Condition::Unchanged(_) | Condition::Leased(_)) {
            return false;
        }
        if let (Version::Number(_), Version::Change(_)) = (stored, write.version) {
            return entry::is_loaded(text) || entry::is_copied(text);
        }
        let is_original = write.value.is_some() && write.condition != Condition::Copied;
        is_original && *stored == write.version && entry::is_copied(text)
    }
}
