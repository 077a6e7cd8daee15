//! Raises an entity's floor, and turns the rows below it into tombstones.

use std::time::Duration;

use anyhow::{Context as _, Result};
use ifnewer_store::{ChangeVersion, Condition, Entry, Keyspace, Outcome, Store, Version, Write};

use super::floor::{Floor, State, Truncate};
use crate::outage::{Outage, persist};

/// The record's offset is committed only after this returns, so a sweep that is cut short is
/// resumed when the record comes again.
pub(super) async fn truncate(
    store: &Store,
    keyspace: &Keyspace,
    place: ChangeVersion,
    sent_us: i64,
    tombstone_ttl: Duration,
) -> Result<()> {
    let [key, _] = Floor::keys(keyspace);
    loop {
        let floor = Floor::read_all(store, &[keyspace]).await?[0];
        let next = match floor.truncate {
            Some(known) if known.includes(&place) && known.state.swept => return Ok(()),
            Some(known) if known.includes(&place) => {
                let removed = sweep(store, keyspace, &floor, Some(tombstone_ttl)).await?;
                tracing::info!("TRUNCATE removed {removed} rows of {}*", keyspace.prefix());
                Truncate { state: State { swept: true, ..known.state }, ..known }
            }
            _ => Truncate { place, state: State { sent_us, swept: false } },
        };
        let (value, read) =
            (serde_json::to_string(&next.state)?, floor.truncate.map(|known| known.place.into()));
        let write = [Write {
            condition: Condition::Unchanged(read.as_ref()),
            ..Write::put(&key, &value, next.place.into())
        }];
        persist(None, || store.write(&write)).await?[0]
            .with_context(|| format!("the key {key}"))?;
    }
}

/// Removes the rows whose last record is older than `before_ms`, and keeps a replay from bringing
/// them back. Without `tombstone_ttl` it only counts them.
pub(crate) async fn prune(
    store: &Store,
    keyspace: &Keyspace,
    before_ms: i64,
    tombstone_ttl: Option<Duration>,
) -> Result<u64> {
    let floor = Floor { pruned_before_ms: Some(before_ms), truncate: None };
    if tombstone_ttl.is_some() {
        let [_, key] = Floor::keys(keyspace);
        let write = [Write::put(&key, "null", Version::from(before_ms))];
        persist(None, || store.write(&write)).await?[0]
            .with_context(|| format!("the key {key}"))?;
    }
    sweep(store, keyspace, &floor, tombstone_ttl).await
}

/// A tombstone keeps its row's version, so that later records are judged as before.
async fn sweep(
    store: &Store,
    keyspace: &Keyspace,
    floor: &Floor,
    tombstone_ttl: Option<Duration>,
) -> Result<u64> {
    let is_doomed = |entry: &Entry| {
        entry.value.is_some() && entry.origin.is_some_and(|origin| floor.covers(&origin))
    };
    let (mut scan, mut outage, mut removed) = (store.scan(keyspace.prefix()), Outage::default(), 0);
    loop {
        let page = match scan.next_page().await {
            Ok(Some(page)) => page,
            Ok(None) => return Ok(removed),
            Err(error) => {
                outage.wait_out(error, None).await?;
                continue;
            }
        };
        outage.over();
        let mut keys: Vec<&str> = page.iter().map(String::as_str).collect();
        while !keys.is_empty() {
            let entries = persist(None, || store.entries(&keys)).await?;
            let doomed: Vec<_> = (keys.iter().copied().zip(&entries))
                .filter_map(|(key, entry)| {
                    Some((key, entry.as_ref().ok()?.as_ref().filter(|entry| is_doomed(entry))?))
                })
                .collect();
            let writes: Vec<_> = (doomed.iter())
                .map(|(key, entry)| Write {
                    origin: entry.origin.as_ref(),
                    condition: Condition::Unchanged(Some(&entry.version)),
                    ..Write::delete(key, entry.version, tombstone_ttl.unwrap_or_default())
                })
                .collect();
            let outcomes = match tombstone_ttl {
                Some(_) => persist(None, || store.write(&writes)).await?,
                None => vec![Ok(Outcome::Written); writes.len()],
            };
            removed +=
                outcomes.iter().filter(|outcome| **outcome == Ok(Outcome::Written)).count() as u64;
            let changed = doomed
                .iter()
                .zip(outcomes)
                .filter(|(_, outcome)| matches!(outcome, Ok(Outcome::Stale(_))));
            keys = changed.map(|((key, _), _)| *key).collect();
        }
    }
}
