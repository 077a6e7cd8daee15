//! Gives a new key version what the topic cannot: the last prune and TRUNCATE, and the rows whose
//! records have expired. Those come from the old keys, and keep their versions.

use std::time::Duration;

use anyhow::{Result, ensure};
use ifnewer_store::{Entry, Log, Write};
use tracing::{info, warn};

use super::reshape::Reshape;
use crate::group::mapping_writers::first_history;
use crate::group::topic_snapshot::TopicSnapshot;
use crate::pipeline::write::masks::StoredRowMask;
use crate::pipeline::write::row_writer::RowWriter;
use crate::pipeline::write::sweep::Sweeper;
use crate::runtime::clock::now_ms;
use crate::view::metadata::floor::Floor;
use crate::view::metadata::loss::LossCause;
use crate::view::metadata::mapping_history::MappingHistory;
use crate::view::partition::Partition;
use crate::view::recovery::Backfill;
use crate::view::rows::RowScan;
use crate::view::topic::Topic;

/// Copies the floors and the old rows to the new key versions of these partitions. Each partition
/// comes with its backfill.
pub(crate) async fn inherit<'a>(
    writer: &RowWriter,
    topic_snapshot: &TopicSnapshot,
    backfills: &[(&'a Partition, &'a Backfill)],
) -> Result<()> {
    let current: Vec<_> =
        topic_snapshot.partition_ranges.iter().map(|it| it.topic.log(it.number)).collect();
    let mut done = Vec::new();
    let kind = |&(partition, backfill): &(&'a Partition, &'a Backfill)| {
        (&partition.topic.name, &backfill.versions, &backfill.from)
    };
    for entry @ &(partition, backfill) in backfills {
        if done.contains(&kind(entry)) {
            continue;
        }
        done.push(kind(entry));
        let topic = &*partition.topic;
        let siblings = backfills.iter().filter(|it| kind(it) == kind(entry));
        let own: Vec<_> = siblings.map(|(it, _)| it.log).collect();
        let has_expired = topic_snapshot
            .partition_ranges
            .iter()
            .zip(&current)
            .any(|(it, log)| own.contains(log) && it.earliest > 0);
        let is_compacted = topic_snapshot.compacted_logs().contains(&partition.log);
        let copy = KeyVersionCopy { writer, topic, backfill, own, current: &current, has_expired };
        copy.run(is_compacted).await?;
    }
    Ok(())
}

struct KeyVersionCopy<'a> {
    writer: &'a RowWriter,
    topic: &'a Topic,
    backfill: &'a Backfill,
    /// The logs whose keys this consumer copies. `current` has all the logs that still exist.
    own: Vec<Log>,
    current: &'a [Log],
    has_expired: bool,
}

impl KeyVersionCopy<'_> {
    async fn run(&self, is_compacted: bool) -> Result<()> {
        let metadata = self.writer.view.metadata();
        let keyspaces = &self.topic.keyspaces;
        let projection = &self.writer.view.projection;
        let Backfill { versions, from, .. } = self.backfill;
        let is_new = |at: &usize| versions.contains(&keyspaces[*at].version());
        let (new, mut old): (Vec<_>, Vec<_>) = (0..keyspaces.len()).partition(is_new);
        old.retain(|&at| self.topic.outputs[at].key_version.takes_removals());
        // Only a key version in `from` is complete. Any other has received the removals, but not
        // the rows.
        let source = old.iter().copied().rfind(|&at| from.contains(&keyspaces[at].version()));
        let mut has_strays = false;
        let mut floor = Floor::default();
        if let Some(old) = source.or(old.last().copied()).map(|at| &keyspaces[at]) {
            floor = Floor::read(metadata, old).await?;
            has_strays = metadata.is_adopted(projection, old.version()).await?
                || metadata.has_logs_besides(old, self.current).await?;
        }
        let lacks_rows = self.has_expired || has_strays || self.topic.keeps_moved_rows();
        for &new in &new {
            let sweeper = Sweeper::new(self.writer, &keyspaces[new], self.topic.tombstone_ttl());
            sweeper.raise_to(&floor).await?;
            if has_strays {
                metadata.add_stray_log(&keyspaces[new]).await?;
            }
            // On a compacted topic, the base of a row's last change may be gone.
            let has_copied = match source.filter(|_| lacks_rows || is_compacted) {
                Some(old) => self.copy(old, new).await?,
                None => false,
            };
            let is_lacking = lacks_rows && !has_copied || floor.loss.is_some();
            if is_lacking
                && !projection.settings.is_cache()
                && !projection.settings.allow_partial_view
            {
                ensure!(
                    !projection.folds,
                    "neither the topic nor the old keys have all that was folded"
                );
                let ends = self.topic.ends();
                let (lost, cause) = match &floor.loss {
                    Some(loss) if has_copied && !loss.lost.is_empty() => (&loss.lost, loss.cause),
                    _ => (&ends, LossCause::NotCopied),
                };
                metadata.add_loss(&keyspaces[new], lost, cause, &ends).await?;
            }
        }
        Ok(())
    }

    /// Returns how rows of the `old` key version become rows of the `new` one, if they can. It also
    /// returns the masks that the old rows may still lack.
    async fn reshape(&self, old: usize, new: usize) -> Result<Option<(StoredRowMask, Reshape)>> {
        let projection = &self.writer.view.projection;
        let Topic { keyspaces, outputs, .. } = self.topic;
        let [from, to] = [old, new].map(|at| self.writer.view.shape(&outputs[at]));
        let stored = MappingHistory::read_all(self.writer.view.metadata(), &[&keyspaces[old]])
            .await?
            .remove(0);
        let history = match stored {
            Some(history) => history,
            None => {
                let starts: Vec<_> = self.own.iter().map(|log| (*log, 0)).collect();
                first_history(&self.writer.view, &keyspaces[old], &outputs[old], &starts).await?
            }
        };
        let mapping = |at: usize| &projection.mappings.all[outputs[at].mapping];
        let reshape = if !history.has_rows_of(&from) {
            None
        } else if from == to && mapping(new).expires_at.is_none() {
            Some(Reshape::none())
        } else if projection.settings.attribute.is_some() {
            None
        } else {
            Reshape::new(mapping(old), mapping(new))
        };
        let mask = StoredRowMask::new(projection, &from, Some(&history))?;
        Ok(reshape.map(|reshape| (mask, reshape)))
    }

    /// Copies the rows of the `old` key version to the `new` one. Returns whether every row could
    /// be copied.
    async fn copy(&self, old: usize, new: usize) -> Result<bool> {
        let [from, to] = [old, new].map(|at| &self.topic.keyspaces[at]);
        let Some((mut mask, mut reshape)) = self.reshape(old, new).await? else {
            warn!(
                "{}* cannot be filled from {}*, whose mapping has changed or left out what it \
                 needs",
                to.prefix(),
                from.prefix()
            );
            return Ok(false);
        };
        let mut pages = RowScan::of(&self.writer.view, from);
        let mut copied = 0;
        let mut refused = 0;
        while let Some(page) = pages.next_entries().await? {
            let mut rows = Vec::new();
            for (key, entry) in page {
                let Some(mut entry) = entry.ok().flatten().filter(|it| self.is_own(it)) else {
                    continue;
                };
                let value = entry.value.take().map(|value| mask.apply(&value).unwrap_or(value));
                match value.map(|value| reshape.apply(value)) {
                    // A row that is filtered out gets a tombstone. Otherwise a reader would fall
                    // back on its old key.
                    Some(Ok(row)) => {
                        let (value, expiry) = row.unzip();
                        let id = &key[from.prefix().len()..];
                        rows.push((to.key(id), Entry { value, ..entry }, expiry.flatten()));
                    }
                    Some(Err(_)) => refused += 1,
                    // Only its tombstone says that a row in the topic was deleted.
                    None if self.topic.keeps_moved_rows() => {
                        rows.push((to.key(&key[from.prefix().len()..]), entry, None));
                    }
                    None => {}
                }
            }
            let writes = rows.iter().filter_map(|(key, entry, expiry)| {
                self.write(key, entry, *expiry, &key[to.prefix().len()..])
            });
            let writes: Vec<_> = writes.collect();
            copied += self.writer.write(&writes).await?.len();
        }
        Sweeper::new(self.writer, to, self.topic.tombstone_ttl()).sweep_below_floor().await?;
        info!(
            "{copied} rows were copied from {}* to {}*, and {refused} could not be",
            from.prefix(),
            to.prefix()
        );
        Ok(refused == 0)
    }

    /// Whether this consumer copies `entry`. The consumer of partition 0 copies the rows that no
    /// current partition has written.
    fn is_own(&self, entry: &Entry) -> bool {
        let log = entry.origin.map(|origin| origin.log()).filter(|log| self.current.contains(log));
        self.own.contains(&log.unwrap_or(self.topic.log(0)))
    }

    /// Returns the write that copies `entry`, or `None` for a row that has expired.
    fn write<'a>(
        &self,
        key: &'a str,
        entry: &'a Entry,
        expiry: Option<i64>,
        id: &str,
    ) -> Option<Write<'a>> {
        let settings = &self.writer.view.projection.settings;
        let fence = self.topic.tombstone_ttl();
        if entry.value.is_none() {
            return Some(Write { ttl: Some(fence), fence, ..entry.write_to(key) });
        }
        let expiry = expiry.or_else(|| settings.expiry_ms(id, entry.origin.as_ref()?));
        let left = expiry.map(|expiry| u64::try_from(expiry - now_ms())).transpose().ok()?;
        let ttl = left.map(Duration::from_millis);
        Some(settings.with_cache_ttl(Write { ttl, fence, ..entry.write_to(key) }))
    }
}
