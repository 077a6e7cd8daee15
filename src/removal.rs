//! Evicts and purges ids, under every key version. Neither is retried.

use std::fmt;

use anyhow::{Context as _, Result, ensure};
use ifnewer_store::Layout;
use serde::Serialize;

use crate::app::Target;
use crate::job::Job;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Action {
    /// Drops a cache's value, and keeps its version.
    Evict,
    /// Drops the version too.
    Purge,
}

/// A removal that has been checked.
pub(crate) struct Removal {
    job: Job,
    action: Action,
    pub keys: Vec<String>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Report {
    pub action: Action,
    pub keys: Vec<String>,
    /// How many of them held something.
    pub found: usize,
}

impl Removal {
    /// Each id is whole, as in its key. An error here is the request's fault.
    pub(crate) fn new(target: &Target, action: Action, ids: &[String]) -> Result<Self> {
        let (job, projection) = (target.job.clone(), &target.job.projection);
        if action == Action::Evict {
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
        for keyspace in target.keyspaces()? {
            for id in ids {
                let mut key = String::new();
                projection.push_key(&keyspace, id, &mut key)?;
                keys.push(key);
            }
        }
        Ok(Self { job, action, keys })
    }

    pub(crate) async fn run(self) -> Result<Report> {
        let Self { job: Job { store, projection, .. }, action, keys } = self;
        let named: Vec<_> = keys.iter().map(String::as_str).collect();
        let found = match action {
            Action::Evict => store.evict(&named, projection.settings.tombstone_ttl(None)).await,
            Action::Purge => store.purge(&named).await.map(|all| all.into_iter().map(Ok).collect()),
        };
        let found = found.map_err(|error| {
            let doubt =
                if error.may_have_landed() { "it may have been done" } else { "nothing was done" };
            anyhow::Error::new(error).context(doubt)
        })?;
        let found = keys.iter().zip(found).map(|(key, found)| {
            found.map(usize::from).with_context(|| format!("the key {key} was left as it is"))
        });
        Ok(Report { action, found: found.sum::<Result<_>>()?, keys })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let done = if self.action == Action::Evict { "evicted" } else { "purged" };
        write!(formatter, "{done} {} of {} keys", self.found, self.keys.len())
    }
}
