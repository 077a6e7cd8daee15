//! Holds expected keys against Redis, and mends those that differ.

use anyhow::Result;
use ifnewer_store::{Condition, Conflict, Entry, Outcome, Write};
use serde_json::Value;

use super::expected::{Expected, Keys};
use super::{Difference, Findings};
use crate::job::Job;
use crate::lifetime::now_ms;
use crate::outage::persist;
use crate::pipeline::Floor;

const PAGE_KEYS: usize = 2000;

type Stored = Result<Option<Entry>, Conflict>;

pub(super) struct Comparison<'a> {
    pub job: &'a Job,
    pub findings: Findings,
    pub report: &'a mut dyn FnMut(Difference, &str) -> Result<()>,
}

impl Comparison<'_> {
    pub(super) async fn check(&mut self, keys: &Keys<'_>) -> Result<()> {
        let known: Vec<_> = keys
            .iter()
            .filter(|(_, expected)| !expected.is_unknown)
            .map(|(key, expected)| (&**key, expected))
            .collect();
        self.findings.keys += keys.len() as u64;
        self.findings.unknown += (keys.len() - known.len()) as u64;
        for page in known.chunks(PAGE_KEYS) {
            self.check_page(page).await?;
        }
        Ok(())
    }

    async fn check_page(&mut self, page: &[(&str, &Expected<'_>)]) -> Result<()> {
        let keys: Vec<_> = page.iter().map(|(key, _)| *key).collect();
        let stored = self.job.entries(&keys).await?;
        let now_ms = now_ms();
        let settings = &self.job.projection.settings;
        let suspects = page.iter().zip(&stored).filter(|((_, expected), stored)| {
            // A cache need not hold anything.
            let is_uncached = matches!(stored, Ok(None | Some(Entry { is_evicted: true, .. })));
            !(settings.is_cache() && is_uncached)
                && difference(expected, stored, false, now_ms).is_some()
        });
        let suspects: Vec<_> = suspects.collect();
        // Read after the keys, so that a sweep which has touched them is known.
        let keyspaces: Vec<_> = suspects
            .iter()
            .map(|((_, expected), _)| &expected.partition.topic.keyspaces[expected.item.keyspace])
            .collect();
        let floors = Floor::read_all(&self.job.notes(), &keyspaces).await?;

        let mut writes = Vec::new();
        for (((key, expected), stored), floor) in suspects.into_iter().zip(floors) {
            let is_removed = floor.covers(&expected.item.origin);
            let Some(difference) = difference(expected, stored, is_removed, now_ms) else {
                continue;
            };
            *match difference {
                Difference::Missing => &mut self.findings.missing,
                Difference::Outdated => &mut self.findings.outdated,
                Difference::Altered => &mut self.findings.altered,
                Difference::Undeleted => &mut self.findings.undeleted,
            } += 1;
            (self.report)(difference, key)?;
            let condition = match stored {
                // A version of the other scheme is left, and stays a difference.
                Ok(Some(entry)) if expected.item.version.is_newer_than(&entry.version).is_err() => {
                    Condition::Newer
                }
                Ok(entry) => Condition::Unchanged(entry.as_ref().map(|entry| &entry.version)),
                Err(_) => Condition::Takeover,
            };
            let value = expected.value.as_deref().filter(|_| !is_removed);
            writes.push(settings.with_cache_ttl(expected.item.write(
                key,
                value,
                condition,
                expected.partition.tombstone_ttl(),
                now_ms,
            )));
        }
        if !self.job.is_dry_run {
            self.findings.repaired += self.mend(writes).await?;
        }
        Ok(())
    }

    /// Says how many keys now hold their write, or something newer.
    async fn mend(&self, writes: Vec<Write<'_>>) -> Result<u64> {
        let (store, count) = (&self.job.store, writes.len());
        let outcomes = persist(None, || store.write(&writes)).await?;
        // What came between may also be older, and a key of another type reads as absent.
        let again = writes.into_iter().zip(outcomes).filter_map(|(write, outcome)| match outcome {
            Ok(Outcome::Written) => None,
            _ => Some(Write { condition: Condition::Takeover, ..write }),
        });
        let again: Vec<_> = again.collect();
        let outcomes = persist(None, || store.write(&again)).await?;
        Ok((count - outcomes.iter().filter(|outcome| outcome.is_err()).count()) as u64)
    }
}

/// Anything newer than what the topic had is no difference: the consumers have moved on.
fn difference(
    expected: &Expected<'_>,
    stored: &Stored,
    is_removed: bool,
    now_ms: i64,
) -> Option<Difference> {
    // A row at the edge of its life may be on either side of it by Redis's clock.
    const SLACK_MS: u64 = 1000;
    let is_expiring =
        expected.item.expires_at_ms.is_some_and(|expiry| expiry.abs_diff(now_ms) < SLACK_MS);
    let value =
        expected.value.as_deref().filter(|_| !is_removed && !expected.item.has_expired(now_ms));
    let entry = match stored {
        _ if is_expiring && stored.is_ok() => return None,
        Err(_) => return Some(Difference::Altered),
        Ok(None) => return value.map(|_| Difference::Missing),
        Ok(Some(entry)) => entry,
    };
    let is_same_version = entry.version == expected.item.version;
    match (expected.item.version.is_newer_than(&entry.version), value, entry.value.as_deref()) {
        (Err(_), ..) => Some(Difference::Altered),
        // An application that shares the keys may have written this version first, in its own way.
        (Ok(false), ..) if !is_same_version || entry.origin.is_none() => None,
        (_, None, None) => None,
        (_, None, Some(_)) => Some(Difference::Undeleted),
        (_, Some(_), None) => Some(Difference::Missing),
        (_, Some(_), Some(_)) if !is_same_version => Some(Difference::Outdated),
        (_, Some(expected), Some(stored)) => {
            (!is_same_json(expected, stored)).then_some(Difference::Altered)
        }
    }
}

/// A hash does not keep the order of its columns.
fn is_same_json(a: &str, b: &str) -> bool {
    let parse = |text| serde_json::from_str::<Value>(text).ok();
    a == b || parse(a).is_some_and(|a| Some(a) == parse(b))
}
