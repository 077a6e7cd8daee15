//! Evicts and purges ids, under every key version. Neither is retried.

use std::fmt;

use anyhow::{Context as _, Result, ensure};
use ifnewer_store::{Keyspace, Layout};
use serde::Serialize;

use crate::pipeline::write::row_writer::RowWriter;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum RemovalKind {
    /// Drops a cache's value, and keeps its version.
    Evict,
    /// Drops the version too.
    Purge,
}

/// A removal whose arguments have been checked.
pub(crate) struct Removal {
    writer: RowWriter,
    action: RemovalKind,
    keyspaces: Vec<Keyspace>,
    pub keys: Vec<String>,
}

#[derive(Debug, Serialize)]
pub(crate) struct RemovalReport {
    pub action: RemovalKind,
    pub keys: Vec<String>,
    /// How many of the keys held something.
    pub found: usize,
}

impl Removal {
    /// Checks a request. Each id is complete, as it appears in its key. An error here means that
    /// the request is wrong.
    pub(crate) fn new(
        writer: &RowWriter,
        entity: &str,
        action: RemovalKind,
        ids: &[String],
    ) -> Result<Self> {
        let projection = &writer.view.projection;
        if action == RemovalKind::Evict {
            let name = &projection.name;
            ensure!(
                projection.settings.is_cache(),
                "{name} is a store, so nothing would load an evicted row again; only a projection \
                 with kind = \"cache\" can be evicted from"
            );
            ensure!(
                projection.layout() == Layout::Entry,
                "{name} does not have the entry layout, so no loader shares its keys; use purge"
            );
        }
        let mut keys = Vec::new();
        let keyspaces = writer.view.keyspaces(entity)?;
        for keyspace in &keyspaces {
            for id in ids {
                let mut key = String::new();
                projection.identity.push_key(keyspace, id, &mut key)?;
                keys.push(key);
            }
        }
        Ok(Self { writer: writer.clone(), action, keyspaces, keys })
    }

    pub(crate) async fn run(self) -> Result<RemovalReport> {
        let Self { writer, action, keyspaces, keys } = self;
        let named: Vec<_> = keys.iter().map(String::as_str).collect();
        let found = match action {
            RemovalKind::Evict => {
                writer.evict(&named, writer.view.projection.settings.tombstone_ttl(None)).await
            }
            RemovalKind::Purge => {
                // The consumers would otherwise take the rows for vanished, and restore them.
                writer.view.note_purge(&keyspaces, &named).await.context("nothing was done")?;
                let existed = writer.purge(&named).await;
                if existed.is_ok() {
                    writer.view.note_purge(&keyspaces, &named).await.context("it was done")?;
                }
                existed.map(|all| all.into_iter().map(Ok).collect())
            }
        };
        let found = found.map_err(|error| {
            let outcome =
                if error.may_have_landed() { "it may have been done" } else { "nothing was done" };
            anyhow::Error::new(error).context(outcome)
        })?;
        let found = keys.iter().zip(found).map(|(key, found)| {
            found.map(usize::from).with_context(|| format!("the key {key} was left as it is"))
        });
        Ok(RemovalReport { action, found: found.sum::<Result<_>>()?, keys })
    }
}

impl fmt::Display for RemovalReport {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let done = if self.action == RemovalKind::Evict { "evicted" } else { "purged" };
        write!(formatter, "{done} {} of {} keys", self.found, self.keys.len())
    }
}
