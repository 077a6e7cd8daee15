//! The facts that ifnewer keeps about a view in Redis, under `ifnewer:`.

pub(crate) mod cut;
pub(crate) mod failure;
pub(crate) mod floor;
pub(crate) mod former_row;
pub(crate) mod hold;
pub(crate) mod holds;
pub(crate) mod known_schema;
pub(crate) mod loss;
pub(crate) mod mapping_history;
pub(crate) mod repair;
pub(crate) mod sample;
pub(crate) mod snapshot;
pub(crate) mod truncate;

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context as _, Result};
use ifnewer_store::metadata::Kind;
use ifnewer_store::{ChangeVersion, Entry, Keyspace, Layout, Log, Outcome, Store, Write};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::View;
use super::partition::Partition;
use super::rows::next_page;
use crate::projection::Projection;
use crate::runtime::clock::{millis, now_ms};
use crate::runtime::retry::{Outage, retry_while_unavailable};

/// Reads and writes a view's metadata. Every call waits for as long as Redis is unavailable.
#[derive(Clone)]
pub(crate) struct Metadata {
    store: Store,
    /// If this is set, changes are computed but not stored.
    is_read_only: bool,
}

fn log_key(keyspace: &Keyspace, log: Log) -> String {
    Kind::Log.key_with(keyspace, log)
}

fn skip_key(partition: &Partition, offset: u64) -> String {
    Kind::Skip.key_with(partition.topic.newest(), format_args!("{}:{offset}", partition.log))
}

fn missed_key(keyspace: &Keyspace, key_hash: u64) -> String {
    Kind::Missed.key_with(keyspace, format_args!("{key_hash:016x}"))
}

fn adopted_key(projection: &Projection, version: u32) -> Result<String> {
    Ok(Kind::Adopted.key(&projection.identity.own_keyspace(version)?))
}

fn parse<T: DeserializeOwned>(key: &str, entry: Option<&Entry>) -> Result<Option<T>> {
    let value = entry.and_then(|entry| entry.value.as_deref());
    value.map(serde_json::from_str).transpose().with_context(|| format!("the key {key}"))
}

impl Metadata {
    pub(crate) fn new(store: &Store) -> Self {
        Self { store: store.with_layout(Layout::Entry).silent(), is_read_only: false }
    }

    pub(crate) fn read_only(&self) -> Self {
        Self { is_read_only: true, ..self.clone() }
    }

    pub(crate) async fn read(&self, keys: &[String]) -> Result<Vec<Option<Entry>>> {
        let keys: Vec<_> = keys.iter().map(String::as_str).collect();
        let entries = retry_while_unavailable(None, || self.store.entries(&keys)).await?;
        let entries = keys.iter().zip(entries);
        entries.map(|(key, entry)| entry.with_context(|| format!("the key {key}"))).collect()
    }

    async fn read_value(&self, key: String) -> Result<Option<String>> {
        Ok(self.read(&[key]).await?.remove(0).and_then(|entry| entry.value))
    }

    pub(crate) async fn read_json<T: DeserializeOwned>(
        &self,
        keys: &[String],
    ) -> Result<Vec<Option<T>>> {
        let entries = keys.iter().zip(self.read(keys).await?);
        entries.map(|(key, entry)| parse(key, entry.as_ref())).collect()
    }

    /// Changes the JSON at `key` atomically, and returns the new value. `change` is called again if
    /// another writer has changed the key in the meantime.
    pub(crate) async fn update<T>(&self, key: &str, mut change: impl FnMut(&mut T)) -> Result<T>
    where
        T: Serialize + DeserializeOwned + Default + Clone + PartialEq,
    {
        if self.is_read_only {
            let mut value = self.read_json(&[key.to_owned()]).await?.remove(0).unwrap_or_default();
            change(&mut value);
            return Ok(value);
        }
        let mut outage = Outage::default();
        loop {
            match self.store.update_metadata(key, &mut change).await {
                Ok(value) => return Ok(value),
                Err(error) => outage.wait_out(error, None).await?,
            }
        }
    }

    pub(crate) async fn write(&self, writes: &[Write<'_>]) -> Result<Vec<Outcome>> {
        if self.is_read_only {
            return Ok(vec![Outcome::Gone; writes.len()]);
        }
        let outcomes = retry_while_unavailable(None, || self.store.write(writes)).await?;
        let outcomes = writes.iter().zip(outcomes);
        outcomes
            .map(|(write, outcome)| outcome.with_context(|| format!("the key {}", write.key)))
            .collect()
    }

    async fn set(&self, key: &str, value: &str, ttl: Option<Duration>) -> Result<()> {
        self.write(&[Write { ttl, ..Write::put(key, value, now_ms().into()) }]).await.map(drop)
    }

    /// Records that each partition has been written to its keyspaces, together with its topic's
    /// name.
    pub(crate) async fn add_logs(
        &self,
        partitions: impl Iterator<Item = &Partition>,
    ) -> Result<()> {
        let mut logs = Vec::new();
        for partition in partitions {
            let name = serde_json::Value::from(partition.topic.name.as_str()).to_string();
            for keyspace in &partition.topic.keyspaces {
                logs.push((log_key(keyspace, partition.log), name.clone()));
            }
        }
        let writes: Vec<_> =
            logs.iter().map(|(key, name)| Write::put(key, name, 0.into())).collect();
        self.write(&writes).await.map(drop)
    }

    /// Records that `keyspace` has rows that no current partition has written.
    pub(crate) async fn add_stray_log(&self, keyspace: &Keyspace) -> Result<()> {
        self.set(&log_key(keyspace, Log::new(b"inherited", 0)), "null", None).await
    }

    /// The topic's name for each log that has been written to its keyspace.
    pub(crate) async fn topics_of(&self, logs: &[(&Keyspace, Log)]) -> Result<Vec<Option<String>>> {
        let keys: Vec<_> = logs.iter().map(|&(keyspace, log)| log_key(keyspace, log)).collect();
        let entries = self.read(&keys).await?;
        Ok(entries.into_iter().map(|entry| serde_json::from_str(&entry?.value?).ok()).collect())
    }

    /// The topics of `projection` that have been written to any keyspace of its namespace, each
    /// with the key that says so.
    pub(crate) async fn written_topics(
        &self,
        projection: &Projection,
    ) -> Result<Vec<(String, String)>> {
        let prefix = format!("{}{}:", Kind::Log.prefix(), projection.settings.namespace);
        let mut scan = self.store.scan(&prefix);
        let mut topics = Vec::new();
        while let Some(page) = next_page(&mut scan).await? {
            let names = self.read_json::<Option<String>>(&page).await?;
            for (key, name) in page.into_iter().zip(names) {
                let name = name.flatten().filter(|name| projection.topics.matches(name));
                topics.extend(name.map(|name| (name, key)));
            }
        }
        Ok(topics)
    }

    /// Whether `keyspace` has had records from another topic than those of `logs`, which may have
    /// gained partitions meanwhile.
    pub(crate) async fn has_logs_besides(&self, keyspace: &Keyspace, logs: &[Log]) -> Result<bool> {
        let is_known =
            |log: Log| logs.iter().any(|known| *known == log || known.is_sibling_of(&log));
        let prefix = Kind::Log.key_with(keyspace, "");
        let mut scan = self.store.scan(&prefix);
        while let Some(page) = next_page(&mut scan).await? {
            if !page.iter().all(|key| Log::parse(&key[prefix.len()..]).is_some_and(is_known)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Makes the consumers keep every new tombstone of `keyspace` for at least `lease` from now.
    pub(crate) async fn hold_tombstones(&self, keyspace: &Keyspace, lease: Duration) -> Result<()> {
        let key = Kind::Held.key(keyspace);
        let until = now_ms().saturating_add(millis(lease));
        let write = Write { ttl: Some(lease), ..Write::put(&key, "null", until.into()) };
        self.write(&[write]).await.map(drop)
    }

    /// Keeps the rows whose last record is older than `before_ms` from being written again.
    pub(crate) async fn set_pruned(&self, keyspace: &Keyspace, before_ms: i64) -> Result<()> {
        let key = Kind::Pruned.key(keyspace);
        self.write(&[Write::put(&key, "null", before_ms.into())]).await.map(drop)
    }

    /// Tells the other consumers for `ttl` that this one scans `keyspace` for its watermarks.
    pub(crate) async fn mark_scan(&self, keyspace: &Keyspace, ttl: Duration) -> Result<()> {
        self.set(&Kind::Watermark.key_with(keyspace, "scan"), "true", Some(ttl)).await
    }

    pub(crate) async fn is_being_scanned(&self, keyspace: &Keyspace) -> Result<bool> {
        Ok(self.read_value(Kind::Watermark.key_with(keyspace, "scan")).await?.is_some())
    }

    /// Allows a consumer to skip one bad record.
    pub(crate) async fn allow_skip(&self, partition: &Partition, offset: u64) -> Result<()> {
        self.set(&skip_key(partition, offset), "true", Kind::Skip.ttl()).await
    }

    pub(crate) async fn may_skip(&self, partition: &Partition, offset: u64) -> Result<bool> {
        let was_skipped = partition.recovery().skipped.contains(&offset);
        let may_skip = was_skipped || self.read_value(skip_key(partition, offset)).await?.is_some();
        if may_skip {
            partition.recovery().skip(offset);
        }
        Ok(may_skip)
    }

    /// For each record key's hash, the last of its records that the first release skipped.
    pub(crate) async fn missed(
        &self,
        keys: impl Iterator<Item = (&Keyspace, u64)>,
    ) -> Result<Vec<Option<ChangeVersion>>> {
        let keys: Vec<_> = keys.map(|(keyspace, hash)| missed_key(keyspace, hash)).collect();
        let entries = self.read(&keys).await?;
        Ok(entries.into_iter().map(|entry| entry?.origin).collect())
    }

    /// Tells the commands of every configuration that these keys belong to an attribute.
    pub(crate) async fn add_attribute(&self, keyspace: &Keyspace, name: &str) -> Result<()> {
        let add = |names: &mut BTreeSet<String>| {
            names.insert(name.to_owned());
        };
        self.update(&Kind::Attributes.key(keyspace), add).await.map(drop)
    }

    /// Returns the attributes whose keys have the same prefix as the keys of `projection` in
    /// `keyspace`.
    pub(crate) async fn attributes(
        &self,
        projection: &Projection,
        keyspace: &Keyspace,
    ) -> Result<Vec<String>> {
        if !projection.identity.can_hold_attributes() {
            return Ok(Vec::new());
        }
        Ok(self.read_json(&[Kind::Attributes.key(keyspace)]).await?.remove(0).unwrap_or_default())
    }

    pub(crate) async fn is_adopted(&self, projection: &Projection, version: u32) -> Result<bool> {
        Ok(self.read_value(adopted_key(projection, version)?).await?.is_some())
    }

    pub(crate) async fn set_adopted(&self, view: &View) -> Result<()> {
        for version in view.key_versions.written() {
            self.set(&adopted_key(&view.projection, version)?, "true", None).await?;
        }
        Ok(())
    }
}
