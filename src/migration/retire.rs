//! Removes a key version, with its siblings and its bookkeeping.

use std::time::Duration;

use anyhow::Result;
use ifnewer_store::{Keyspace, Roster};

use crate::job::Job;
use crate::lifetime::{millis, now_ms};
use crate::outage::persist;
use crate::walk::Walk;

/// A value without its sibling would be foreign content.
const SIBLING_MARGIN: Duration = Duration::from_secs(60);
/// Consumers look for a retirement every second.
const NOTICE: Duration = Duration::from_secs(3);

pub(crate) struct Retirement<'a> {
    pub job: &'a Job,
    /// That version of each of the projection's entities.
    pub keyspaces: Vec<Keyspace>,
    /// How long the keys may stay.
    pub expire: Option<Duration>,
    pub is_written: bool,
}

impl Retirement<'_> {
    /// Says how many of the rows' own keys it has removed, or made to expire sooner.
    pub(crate) async fn run(&self, walk: &Walk<'_>) -> Result<u64> {
        let (projection, store) = (&self.job.projection, &self.job.store);
        let own = projection.own_keyspace()?.with_version(self.keyspaces[0].version());
        let all: Vec<_> = self.keyspaces.iter().chain([&own]).collect();
        let gone_ms = now_ms().saturating_add(self.expire.map_or(0, millis));
        let retire = |roster: &mut Roster| {
            let retired_ms = &mut roster.entry(own.version()).or_default().retired_ms;
            *retired_ms = Some(retired_ms.map_or(gone_ms, |earlier| earlier.min(gone_ms)));
        };
        for keyspace in &all {
            persist(None, || store.update_roster(keyspace, retire)).await?;
        }
        if self.is_written {
            tokio::time::sleep(NOTICE).await;
        }

        let text = match &self.keyspaces[..] {
            [only] if only.path() == own.path() => format!("{}:v{}", only.path(), only.version()),
            _ => format!("{}:", projection.settings.namespace),
        };
        let mut count = 0;
        let remove = async |page: Vec<String>| {
            let keys = page.iter().map(String::as_str);
            let rows: Vec<_> = keys.clone().filter(|key| self.holds_row(key)).collect();
            let is_about_rows = |key: &&str| match Keyspace::sibling_of(key) {
                Some(row) => self.holds_row(row),
                None => {
                    Keyspace::is_bookkeeping(key)
                        && all.iter().any(|it| it.has_bookkeeping_key(key))
                }
            };
            let others: Vec<_> = keys.filter(is_about_rows).collect();
            let later = self.expire.map(|expire| expire.saturating_add(SIBLING_MARGIN));
            count += persist(None, || store.discard(&rows, self.expire)).await?;
            Ok(persist(None, || store.discard(&others, later)).await.map(drop)?)
        };
        walk.over(&text, remove).await?;
        Ok(count)
    }

    fn holds_row(&self, key: &str) -> bool {
        self.keyspaces.iter().any(|keyspace| self.job.projection.owns(keyspace, key))
    }
}
