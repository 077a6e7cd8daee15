//! The small facts that ifnewer keeps in Redis, under `ifnewer:`.

use std::time::Duration;

use anyhow::{Context as _, Result};
use ifnewer_store::{ChangeVersion, Entry, Keyspace, Layout, Log, Store, Write};

use super::{Floor, Partition, Topic};
use crate::lifetime::{DAY, millis, now_ms};
use crate::outage::persist;
use crate::projection::Projection;
use crate::stored::next_page;

/// Every call waits for as long as Redis is away.
#[derive(Clone)]
pub(crate) struct Notes(pub(super) Store);

fn log_key(keyspace: &Keyspace, log: Log) -> String {
    format!("{}:{log}", keyspace.bookkeeping_key("log"))
}

fn skip_key(partition: &Partition, offset: u64) -> String {
    format!("{}:{}:{offset}", partition.topic.newest().bookkeeping_key("skip"), partition.log)
}

fn missed_key(keyspace: &Keyspace, key_hash: u64) -> String {
    format!("{}:{key_hash:016x}", keyspace.bookkeeping_key("missed"))
}

fn projection_key(projection: &Projection, version: u32, what: &str) -> Result<String> {
    Ok(projection.keyspace(&projection.entity, version)?.bookkeeping_key(what))
}

impl Notes {
    pub(crate) fn new(store: &Store) -> Self {
        Self(store.with_layout(Layout::Entry).silent())
    }

    pub(super) async fn read(&self, keys: &[String]) -> Result<Vec<Option<Entry>>> {
        let keys: Vec<_> = keys.iter().map(String::as_str).collect();
        let entries = keys.iter().zip(persist(None, || self.0.entries(&keys)).await?);
        entries.map(|(key, entry)| entry.with_context(|| format!("the key {key}"))).collect()
    }

    async fn read_value(&self, key: String) -> Result<Option<String>> {
        Ok(self.read(&[key]).await?.remove(0).and_then(|entry| entry.value))
    }

    pub(super) async fn write(&self, writes: &[Write<'_>]) -> Result<Vec<ifnewer_store::Outcome>> {
        let outcomes = writes.iter().zip(persist(None, || self.0.write(writes)).await?);
        outcomes
            .map(|(write, outcome)| outcome.with_context(|| format!("the key {}", write.key)))
            .collect()
    }

    async fn set(&self, key: &str, value: &str, ttl: Option<Duration>) -> Result<()> {
        self.write(&[Write { ttl, ..Write::put(key, value, now_ms().into()) }]).await.map(drop)
    }

    /// Notes that each partition has been written to its keyspaces, and its topic's name.
    pub(crate) async fn add_logs(
        &self,
        partitions: impl Iterator<Item = &Partition>,
    ) -> Result<()> {
        let notes = partitions.flat_map(|partition| {
            let name = serde_json::Value::from(partition.topic.name.as_str()).to_string();
            partition
                .topic
                .keyspaces
                .iter()
                .map(move |keyspace| (log_key(keyspace, partition.log), name.clone()))
        });
        let notes: Vec<_> = notes.collect();
        self.write(
            &notes.iter().map(|(key, name)| Write::put(key, name, 0.into())).collect::<Vec<_>>(),
        )
        .await
        .map(drop)
    }

    /// Notes that `keyspace` has been given rows that no partition of today has written.
    pub(crate) async fn add_stray_log(&self, keyspace: &Keyspace) -> Result<()> {
        self.set(&log_key(keyspace, Log::new(b"inherited", 0)), "null", None).await
    }

    /// The topic's name for each log that has been written to its keyspace.
    pub(crate) async fn topics_of(&self, logs: &[(&Keyspace, Log)]) -> Result<Vec<Option<String>>> {
        let entries = self
            .read(&logs.iter().map(|&(keyspace, log)| log_key(keyspace, log)).collect::<Vec<_>>())
            .await?;
        Ok(entries.into_iter().map(|entry| serde_json::from_str(&entry?.value?).ok()).collect())
    }

    pub(crate) async fn has_logs_besides(&self, keyspace: &Keyspace, logs: &[Log]) -> Result<bool> {
        let known: Vec<_> = logs.iter().map(|&log| log_key(keyspace, log)).collect();
        let prefix = keyspace.bookkeeping_key("log") + ":";
        let mut scan = self.0.scan(&prefix);
        while let Some(page) = next_page(&mut scan).await? {
            if page.iter().any(|key| !known.contains(key)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Has the consumers keep every new tombstone of `keyspace` for at least `lease` from now.
    pub(crate) async fn hold_tombstones(&self, keyspace: &Keyspace, lease: Duration) -> Result<()> {
        let ([_, _, key, _], until) =
            (Floor::keys(keyspace), now_ms().saturating_add(millis(lease)));
        self.write(&[Write { ttl: Some(lease), ..Write::put(&key, "null", until.into()) }])
            .await
            .map(drop)
    }

    /// Keeps the rows whose last record is older than `before_ms` from being written again.
    pub(crate) async fn set_pruned(&self, keyspace: &Keyspace, before_ms: i64) -> Result<()> {
        let [_, key, ..] = Floor::keys(keyspace);
        self.write(&[Write::put(&key, "null", before_ms.into())]).await.map(drop)
    }

    pub(crate) async fn set_incomplete(&self, topic: &Topic) -> Result<()> {
        for [.., key] in topic.keyspaces.iter().map(Floor::keys) {
            self.set(&key, "null", None).await?;
        }
        Ok(())
    }

    /// Lets a consumer pass over one bad record.
    pub(crate) async fn allow_skip(&self, partition: &Partition, offset: u64) -> Result<()> {
        self.set(&skip_key(partition, offset), "true", Some(30 * DAY)).await
    }

    pub(super) async fn may_skip(&self, partition: &Partition, offset: u64) -> Result<bool> {
        let was_skipped = partition.memo().skipped.contains(&offset);
        let may_skip = was_skipped || self.read_value(skip_key(partition, offset)).await?.is_some();
        if may_skip {
            partition.memo().skip(offset);
        }
        Ok(may_skip)
    }

    /// Notes that the record keys with these hashes have each missed a record.
    pub(super) async fn add_missed(
        &self,
        missed: impl Iterator<Item = (&Keyspace, u64, ChangeVersion)>,
    ) -> Result<()> {
        let notes: Vec<_> =
            missed.map(|(keyspace, hash, place)| (missed_key(keyspace, hash), place)).collect();
        self.write(
            &notes
                .iter()
                .map(|(key, place)| Write::put(key, "true", (*place).into()))
                .collect::<Vec<_>>(),
        )
        .await
        .map(drop)
    }

    pub(super) async fn missed(
        &self,
        keys: impl Iterator<Item = (&Keyspace, u64)>,
    ) -> Result<Vec<Option<ChangeVersion>>> {
        let entries = self
            .read(&keys.map(|(keyspace, hash)| missed_key(keyspace, hash)).collect::<Vec<_>>())
            .await?;
        Ok(entries.into_iter().map(|entry| entry?.origin).collect())
    }

    /// The digest of the settings that shaped the rows of a key version.
    pub(crate) async fn shape(&self, projection: &Projection, version: u32) -> Result<Option<u64>> {
        let shape = self.read_value(projection_key(projection, version, "shape")?).await?;
        Ok(shape.and_then(|shape| shape.parse().ok()))
    }

    /// Whether the stored rows were shaped by other settings. The first to ask sets them.
    pub(crate) async fn has_other_shape(&self, projection: &Projection) -> Result<bool> {
        let mut has_other_shape = false;
        for version in projection.generations.written() {
            match self.shape(projection, version).await? {
                Some(shape) => has_other_shape |= shape != projection.shape(version),
                None => self.set_shape_of(projection, version).await?,
            }
        }
        Ok(has_other_shape)
    }

    pub(crate) async fn set_shape(&self, projection: &Projection) -> Result<()> {
        for version in projection.generations.written() {
            self.set_shape_of(projection, version).await?;
        }
        Ok(())
    }

    async fn set_shape_of(&self, projection: &Projection, version: u32) -> Result<()> {
        let shape = projection.shape(version).to_string();
        self.set(&projection_key(projection, version, "shape")?, &shape, None).await
    }

    pub(crate) async fn is_adopted(&self, projection: &Projection, version: u32) -> Result<bool> {
        Ok(self.read_value(projection_key(projection, version, "adopted")?).await?.is_some())
    }

    pub(crate) async fn set_adopted(&self, projection: &Projection) -> Result<()> {
        for version in projection.generations.written() {
            self.set(&projection_key(projection, version, "adopted")?, "true", None).await?;
        }
        Ok(())
    }
}
