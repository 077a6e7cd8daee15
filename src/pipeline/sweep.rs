//! Raises an entity's floor, and turns the rows below it into tombstones.

use std::time::Duration;

use anyhow::Result;
use ifnewer_store::{ChangeVersion, Condition, Conflict, Entry, Keyspace, Layout, Outcome, Write};

use super::floor::{Floor, State, Truncate};
use crate::job::Job;
use crate::outage::persist;
use crate::stored::Pages;

pub(crate) struct Sweeper<'a> {
    job: &'a Job,
    keyspace: &'a Keyspace,
    tombstone_ttl: Duration,
}

impl<'a> Sweeper<'a> {
    pub(crate) fn new(job: &'a Job, keyspace: &'a Keyspace, tombstone_ttl: Duration) -> Self {
        Self { job, keyspace, tombstone_ttl }
    }

    /// The record's offset is committed only after this returns, so a sweep that is cut short is
    /// resumed when the record comes again. So is one that a shard has forgotten.
    pub(crate) async fn truncate(&self, place: ChangeVersion, sent_us: i64) -> Result<()> {
        let ([key, ..], notes) = (Floor::keys(self.keyspace), self.job.notes());
        let mut has_swept = false;
        loop {
            let floor = Floor::read_all(&notes, &[self.keyspace]).await?[0];
            let next = match floor.truncate {
                Some(known) if known.includes(&place) => {
                    if known.state.swept && (has_swept || known.place != place) {
                        return Ok(());
                    }
                    has_swept = true;
                    tracing::info!(
                        "TRUNCATE removed {} rows of {}*",
                        self.sweep(&floor).await?,
                        self.keyspace.prefix()
                    );
                    Truncate { state: State { swept: true, ..known.state }, ..known }
                }
                _ => Truncate { place, state: State { sent_us, swept: false } },
            };
            let (value, read) = (
                serde_json::to_string(&next.state)?,
                floor.truncate.map(|known| known.place.into()),
            );
            notes
                .write(&[Write {
                    condition: Condition::Unchanged(read.as_ref()),
                    ..Write::put(&key, &value, next.place.into())
                }])
                .await?;
        }
    }

    /// Takes on another key version's prune and TRUNCATE.
    pub(crate) async fn raise_to(&self, floor: &Floor) -> Result<()> {
        if let Some(before_ms) = floor.pruned_before_ms {
            self.job.notes().set_pruned(self.keyspace, before_ms).await?;
        }
        match floor.truncate {
            Some(Truncate { place, state }) => self.truncate(place, state.sent_us).await,
            None => Ok(()),
        }
    }

    /// Removes the rows whose last record is older than `before_ms`, and keeps a replay from
    /// bringing them back. A dry run only counts them.
    pub(crate) async fn prune(&self, before_ms: i64) -> Result<u64> {
        if !self.job.is_dry_run {
            self.job.notes().set_pruned(self.keyspace, before_ms).await?;
        }
        self.sweep(&Floor { pruned_before_ms: Some(before_ms), ..Floor::default() }).await
    }

    /// A tombstone keeps its row's version, so that later records are judged as before.
    pub(crate) async fn sweep(&self, floor: &Floor) -> Result<u64> {
        let store = &self.job.store;
        let (mut pages, mut removed) = (Pages::of(self.job, self.keyspace), 0);
        while let Some(page) = pages.next().await? {
            let mut keys: Vec<&str> = page.iter().map(String::as_str).collect();
            while !keys.is_empty() {
                let entries = self.job.entries(&keys).await?;
                self.evict_loaded(&keys, &entries).await?;
                let live =
                    keys.iter().zip(entries).filter_map(|(&key, entry)| Some((key, entry.ok()??)));
                let doomed = self.doomed(live.collect(), floor).await?;
                let writes = doomed.iter().map(|(key, entry)| Write {
                    origin: entry.origin.as_ref(),
                    condition: Condition::Unchanged(Some(&entry.version)),
                    ..Write::delete(key, entry.version, self.tombstone_ttl)
                });
                let writes: Vec<_> = writes.collect();
                let outcomes = match self.job.is_dry_run {
                    true => vec![Ok(Outcome::Written); writes.len()],
                    false => persist(None, || store.write(&writes)).await?,
                };
                removed +=
                    outcomes.iter().filter(|outcome| **outcome == Ok(Outcome::Written)).count()
                        as u64;
                let changed = doomed
                    .iter()
                    .zip(outcomes)
                    .filter(|(_, outcome)| matches!(outcome, Ok(Outcome::Stale(_))));
                keys = changed.map(|((key, _), _)| *key).collect();
            }
        }
        Ok(removed)
    }

    /// What a cache's loader has written, or is loading, has no record to be judged by.
    async fn evict_loaded(
        &self,
        keys: &[&str],
        entries: &[Result<Option<Entry>, Conflict>],
    ) -> Result<()> {
        let projection = &self.job.projection;
        // Under a template, they could be another's keys.
        let is_shared = projection.layout() == Layout::Entry && projection.template.is_none();
        if projection.settings.is_cache() && is_shared && !self.job.is_dry_run {
            let is_loaded = |entry: &Entry| entry.is_evicted || entry.origin.is_none();
            let loaded = keys.iter().zip(entries).filter_map(|(&key, entry)| {
                entry.as_ref().ok()?.as_ref().is_none_or(is_loaded).then_some(key)
            });
            let loaded: Vec<_> = loaded.collect();
            persist(None, || self.job.store.evict(&loaded, self.tombstone_ttl)).await?;
        }
        Ok(())
    }

    async fn doomed<'k>(
        &self,
        mut entries: Vec<(&'k str, Entry)>,
        floor: &Floor,
    ) -> Result<Vec<(&'k str, Entry)>> {
        entries.retain(|(_, entry)| {
            entry.value.is_some() && entry.origin.is_some_and(|origin| floor.covers(&origin))
        });
        // A template's prefix can also begin the keys of another projection.
        if self.job.projection.template.is_some() {
            let logs: Vec<_> = entries
                .iter()
                .filter_map(|(_, entry)| Some((self.keyspace, entry.origin?.log())))
                .collect();
            let mut topics = self.job.notes().topics_of(&logs).await?.into_iter();
            entries.retain(|_| topics.next().flatten().is_some());
        }
        Ok(entries)
    }
}
