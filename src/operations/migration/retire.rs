//! Removes the keys of a key version, with their sibling keys and their bookkeeping.

use std::time::Duration;

use anyhow::Result;
use ifnewer_store::Keyspace;
use ifnewer_store::metadata::{KeyVersions as StoredKeyVersions, Kind};

use crate::operations::walk::Walk;
use crate::pipeline::write::row_writer::RowWriter;
use crate::runtime::clock::millis;
use crate::runtime::clock::now_ms;
use crate::runtime::retry::retry_while_unavailable;
use crate::view::rows::is_row;

/// Sibling keys live this much longer, because a value without its sibling would count as foreign
/// content.
const SIBLING_MARGIN: Duration = Duration::from_secs(60);
/// How long to wait for the consumers, which look for a retirement every second.
const NOTICE: Duration = Duration::from_secs(3);

pub(crate) struct Retirement<'a> {
    pub writer: &'a RowWriter,
    /// The keyspace of the retired version for each of the projection's entities.
    pub keyspaces: Vec<Keyspace>,
    /// How long the keys may stay.
    pub expire: Option<Duration>,
    pub is_written: bool,
}

impl Retirement<'_> {
    /// Retires the key version. Returns how many of the rows' own keys it has removed, or made to
    /// expire sooner.
    pub(crate) async fn run(&self, walk: &Walk<'_>) -> Result<u64> {
        let projection = &self.writer.view.projection;
        let store = &self.writer.view.store;
        let own = self.writer.view.own_keyspace()?.with_version(self.keyspaces[0].version());
        let all: Vec<_> = self.keyspaces.iter().chain([&own]).collect();
        let gone_ms = now_ms().saturating_add(self.expire.map_or(0, millis));
        let retire = |stored_versions: &mut StoredKeyVersions| {
            let known = stored_versions.entry(own.version()).or_default();
            known.retired_ms =
                Some(known.retired_ms.map_or(gone_ms, |earlier| earlier.min(gone_ms)));
            known.is_retiring = true;
        };
        for keyspace in &all {
            retry_while_unavailable(None, || store.update_key_versions(keyspace, retire)).await?;
        }
        if self.is_written {
            tokio::time::sleep(NOTICE).await;
        }

        let text = match &self.keyspaces[..] {
            [only] if only.path() == own.path() => format!("{}:v{}", only.path(), only.version()),
            _ => format!("{}:", projection.settings.namespace),
        };
        let mut attributes = Vec::new();
        for keyspace in &self.keyspaces {
            attributes.push(self.writer.view.metadata().attributes(projection, keyspace).await?);
        }
        let holds_row = |key: &str| {
            let mut keyspaces = self.keyspaces.iter().zip(&attributes);
            keyspaces
                .any(|(keyspace, attributes)| is_row(&self.writer.view, keyspace, attributes, key))
        };
        let mut count = 0;
        let remove = async |page: Vec<String>| {
            let keys = page.iter().map(String::as_str);
            let rows: Vec<_> = keys.clone().filter(|key| holds_row(key)).collect();
            let is_about_rows = |key: &&str| match Keyspace::sibling_of(key) {
                Some(row) => holds_row(row),
                None => {
                    Keyspace::is_bookkeeping(key) && all.iter().any(|it| Kind::belongs_to(key, it))
                }
            };
            let others: Vec<_> = keys.filter(is_about_rows).collect();
            let later = self.expire.map(|expire| expire.saturating_add(SIBLING_MARGIN));
            count += self.writer.discard(&rows, self.expire).await?;
            self.writer.discard(&others, later).await.map(drop)
        };
        walk.over(&text, remove).await?;
        let finish = |stored_versions: &mut StoredKeyVersions| {
            stored_versions.entry(own.version()).and_modify(|known| known.is_retiring = false);
        };
        for keyspace in &all {
            retry_while_unavailable(None, || store.update_key_versions(keyspace, finish)).await?;
        }
        Ok(count)
    }
}
