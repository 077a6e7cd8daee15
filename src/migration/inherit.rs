//! Gives a new key version what the topic cannot: the last prune and TRUNCATE, and the rows whose
//! records have expired. Those come from the old keys, and keep their versions.

use std::time::Duration;

use anyhow::{Result, ensure};
use ifnewer_store::{Entry, Keyspace, Log, Write};
use tracing::{info, warn};

use super::reshape::Reshape;
use crate::job::Job;
use crate::kafka::Survey;
use crate::lifetime::now_ms;
use crate::outage::persist;
use crate::pipeline::{Backfill, Floor, Partition, Sweeper, Topic};
use crate::stored::Pages;

/// For these partitions, each with its backfill.
pub(crate) async fn inherit<'a>(
    job: &Job,
    survey: &Survey,
    heirs: &[(&'a Partition, &'a Backfill)],
) -> Result<()> {
    let current: Vec<_> = survey.stretches.iter().map(|it| it.topic.log(it.number)).collect();
    let mut done = Vec::new();
    let kind = |&(partition, backfill): &(&'a Partition, &'a Backfill)| {
        (&partition.topic.name, &backfill.versions, &backfill.from)
    };
    for heir @ &(partition, backfill) in heirs {
        if done.contains(&kind(heir)) {
            continue;
        }
        done.push(kind(heir));
        let (topic, siblings) =
            (&*partition.topic, heirs.iter().filter(|it| kind(it) == kind(heir)));
        let own: Vec<_> = siblings.map(|(it, _)| it.log).collect();
        let has_expired = survey
            .stretches
            .iter()
            .zip(&current)
            .any(|(it, log)| own.contains(log) && it.earliest > 0);
        let is_compacted = survey.compacted_logs().contains(&partition.log);
        let estate = Estate { job, topic, backfill, own, current: &current, has_expired };
        estate.settle(is_compacted).await?;
    }
    Ok(())
}

struct Estate<'a> {
    job: &'a Job,
    topic: &'a Topic,
    backfill: &'a Backfill,
    /// The logs whose keys this consumer copies, and all that still exist.
    own: Vec<Log>,
    current: &'a [Log],
    has_expired: bool,
}

impl Estate<'_> {
    async fn settle(&self, is_compacted: bool) -> Result<()> {
        let (notes, keyspaces, projection) =
            (self.job.notes(), &self.topic.keyspaces, &self.job.projection);
        let Backfill { versions, from, .. } = self.backfill;
        let is_new = |at: &usize| versions.contains(&keyspaces[*at].version());
        let (new, mut old): (Vec<_>, Vec<_>) = (0..keyspaces.len()).partition(is_new);
        old.retain(|&at| self.topic.lanes[at].generation.takes_removals());
        // Any other has had the removals, but not the rows.
        let source = old.iter().copied().rfind(|&at| from.contains(&keyspaces[at].version()));
        let (mut has_strays, mut floor) = (false, Floor::default());
        if let Some(old) = source.or(old.last().copied()).map(|at| &keyspaces[at]) {
            floor = Floor::read_all(&notes, &[old]).await?[0];
            has_strays = notes.is_adopted(projection, old.version()).await?
                || notes.has_logs_besides(old, self.current).await?;
        }
        let lacks_rows = self.has_expired || has_strays;
        for &new in &new {
            let sweeper = Sweeper::new(self.job, &keyspaces[new], self.topic.tombstone_ttl());
            sweeper.raise_to(&floor).await?;
            if has_strays {
                notes.add_stray_log(&keyspaces[new]).await?;
            }
            // On a compacted topic, the base of a row's last change may be gone.
            let has_copied = match source.filter(|_| lacks_rows || is_compacted) {
                Some(old) => self.copy(old, new).await?,
                None => false,
            };
            let is_lacking = lacks_rows && !has_copied || floor.incomplete_since_ms().is_some();
            if is_lacking
                && !projection.settings.is_cache()
                && !projection.settings.allow_partial_view
            {
                ensure!(
                    !projection.folds,
                    "neither the topic nor the old keys have all that was folded"
                );
                notes.set_incomplete(&self.topic.only(versions)).await?;
            }
        }
        Ok(())
    }

    async fn reshape(&self, old: usize, new: usize) -> Result<Option<Reshape>> {
        let (projection, Topic { keyspaces, lanes, .. }) = (&self.job.projection, self.topic);
        let [from, to] = [old, new].map(|at| keyspaces[at].version());
        let mapping = |at: usize| &projection.mappings.all[lanes[at].mapping];
        Ok(if self.job.notes().shape(projection, from).await? != Some(projection.shape(from)) {
            None
        } else if projection.shape(from) == projection.shape(to)
            && mapping(new).expires_at.is_none()
        {
            Some(Reshape::none())
        } else if projection.settings.attribute.is_some() {
            None
        } else {
            Reshape::new(mapping(old), mapping(new))
        })
    }

    /// Says whether every row could be copied.
    async fn copy(&self, old: usize, new: usize) -> Result<bool> {
        let (store, [from, to]) = (&self.job.store, [old, new].map(|at| &self.topic.keyspaces[at]));
        let Some(mut reshape) = self.reshape(old, new).await? else {
            warn!(
                "{}* cannot be filled from {}*, whose mapping has changed or left out what it needs",
                to.prefix(),
                from.prefix()
            );
            return Ok(false);
        };
        let (mut pages, mut copied, mut refused) = (Pages::of(self.job, from), 0, 0);
        while let Some(page) = pages.next().await? {
            let keys: Vec<_> = page.iter().map(String::as_str).collect();
            let mut rows = Vec::new();
            for (key, entry) in keys.iter().zip(self.job.entries(&keys).await?) {
                let Some(mut entry) = entry.ok().flatten().filter(|it| self.is_own(it)) else {
                    continue;
                };
                match entry.value.take().map(|value| reshape.apply(value)) {
                    // A row that is filtered out gets a tombstone, or a fallback would bring it.
                    Some(Ok(row)) => {
                        let ((value, expiry), id) = (row.unzip(), &key[from.prefix().len()..]);
                        rows.push((to.key(id), Entry { value, ..entry }, expiry.flatten(), id));
                    }
                    Some(Err(_)) => refused += 1,
                    None => {}
                }
            }
            let writes = rows
                .iter()
                .filter_map(|(key, entry, expiry, id)| self.write(key, entry, *expiry, id));
            let writes: Vec<_> = writes.collect();
            copied += self.job.in_time(persist(None, || store.write(&writes))).await??.len();
        }
        self.sweep(to).await?;
        info!(
            "{copied} rows were copied from {}* to {}*, and {refused} could not be",
            from.prefix(),
            to.prefix()
        );
        Ok(refused == 0)
    }

    /// The holder of partition 0 takes the rows that no partition has written.
    fn is_own(&self, entry: &Entry) -> bool {
        let log = entry.origin.map(|origin| origin.log()).filter(|log| self.current.contains(log));
        self.own.contains(&log.unwrap_or(self.topic.log(0)))
    }

    /// None for a row that has expired.
    fn write<'a>(
        &self,
        key: &'a str,
        entry: &'a Entry,
        expiry: Option<i64>,
        id: &str,
    ) -> Option<Write<'a>> {
        let (settings, fence) = (&self.job.projection.settings, self.topic.tombstone_ttl());
        if entry.value.is_none() {
            return Some(Write { ttl: Some(fence), fence, ..entry.write_to(key) });
        }
        let expiry = expiry.or_else(|| settings.expiry_ms(id, entry.origin.as_ref()?));
        let left = expiry.map(|expiry| u64::try_from(expiry - now_ms())).transpose().ok()?;
        let ttl = left.map(Duration::from_millis);
        Some(settings.with_cache_ttl(Write { ttl, fence, ..entry.write_to(key) }))
    }

    /// A TRUNCATE may have swept the new keys between the reading of a row and its writing.
    async fn sweep(&self, keyspace: &Keyspace) -> Result<()> {
        let floor = Floor::read_all(&self.job.notes(), &[keyspace]).await?[0];
        if floor.is_above(&Floor::default()) {
            Sweeper::new(self.job, keyspace, self.topic.tombstone_ttl()).sweep(&floor).await?;
        }
        Ok(())
    }
}
