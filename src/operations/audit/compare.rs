//! Compares the expected keys with Redis, and repairs those that differ.

use anyhow::Result;
use ifnewer_store::{Condition, Entry, EntryHead, Outcome, Write};
use serde_json::Value;

use super::expected::{Expected, Keys};
use super::{AuditCounts, Difference};
use crate::pipeline::write::holding::NewHolds;
use crate::pipeline::write::row_writer::RowWriter;
use crate::runtime::clock::now_ms;
use crate::runtime::retry::retry_while_unavailable;
use crate::view::metadata::floor::Floor;
use crate::view::metadata::hold::{HoldReason, Unapplied, UnappliedRole};
use crate::view::rows::Stored;

const PAGE_KEYS: usize = 2000;

pub(crate) struct Comparison<'a> {
    pub writer: &'a RowWriter,
    pub findings: AuditCounts,
    pub report: &'a mut dyn FnMut(Difference, &str) -> Result<()>,
}

impl Comparison<'_> {
    pub(crate) async fn check(&mut self, keys: &Keys<'_>) -> Result<()> {
        let known: Vec<_> = keys
            .iter()
            .filter(|(_, expected)| !expected.is_unknown)
            .map(|(key, expected)| (&**key, expected))
            .collect();
        self.findings.keys += keys.len() as u64;
        self.findings.unknown += (keys.len() - known.len()) as u64;
        let is_doubtful = |it: &Expected<'_>| it.is_unknown && it.has_returned;
        self.findings.doubtful += keys.iter().filter(|(_, it)| is_doubtful(it)).count() as u64;
        let mut left = &known[..];
        while !left.is_empty() {
            let keys: Vec<_> = left.iter().take(PAGE_KEYS).map(|(key, _)| *key).collect();
            let stored = self.writer.view.first_entries(&keys).await?;
            let page;
            (page, left) = left.split_at(stored.len());
            self.check_page(page, &stored).await?;
        }
        if !self.writer.is_dry_run() && !self.writer.view.projection.settings.is_cache() {
            self.hold_lost(keys).await?;
        }
        Ok(())
    }

    /// Holds the keys whose last change Redis lacks, and whose value the topic no longer gives.
    async fn hold_lost(&self, keys: &Keys<'_>) -> Result<()> {
        let view = &self.writer.view;
        let is_lost = |it: &Expected<'_>| it.is_unknown && !it.item.has_expired(now_ms());
        let unknown: Vec<_> = keys.iter().filter(|(_, expected)| is_lost(expected)).collect();
        for page in unknown.chunks(PAGE_KEYS) {
            let keys: Vec<_> = page.iter().map(|(key, _)| &***key).collect();
            let heads = retry_while_unavailable(None, || view.store.versions(&keys)).await?;
            let mut new = NewHolds::default();
            for ((key, expected), head) in page.iter().zip(heads) {
                let is_behind = |head: Option<EntryHead>| {
                    head.is_none_or(|it| {
                        expected.item.version.is_newer_than(&it.version) == Ok(true)
                    })
                };
                if head.is_ok_and(is_behind) {
                    let keyspace = &expected.partition.topic.keyspaces[expected.item.keyspace];
                    let reason = HoldReason::MissingBase;
                    let place = expected.item.origin;
                    new.add(keyspace, key, Unapplied { place, reason, role: UnappliedRole::Cause });
                }
            }
            new.store(view).await?;
        }
        Ok(())
    }

    async fn check_page(
        &mut self,
        page: &[(&str, &Expected<'_>)],
        stored: &[Stored],
    ) -> Result<()> {
        let now_ms = now_ms();
        let settings = &self.writer.view.projection.settings;
        for ((_, expected), stored) in page.iter().zip(stored) {
            let has_moved_on = matches!(stored, Ok(Some(entry)) if entry.version.is_newer_than(&expected.item.version) == Ok(true));
            self.findings.outrun += u64::from(expected.has_returned && has_moved_on);
        }
        let suspects = page.iter().zip(stored).filter(|((_, expected), stored)| {
            // A cache need not hold anything.
            let is_uncached = matches!(stored, Ok(None | Some(Entry { is_evicted: true, .. })));
            !(settings.is_cache() && is_uncached)
                && difference(expected, stored, false, now_ms).is_some()
        });
        let suspects: Vec<_> = suspects.collect();
        // The floors are read after the keys, so that any sweep which has changed the keys is
        // known.
        let keyspaces: Vec<_> = suspects
            .iter()
            .map(|((_, expected), _)| &expected.partition.topic.keyspaces[expected.item.keyspace])
            .collect();
        let floors = Floor::read_all(self.writer.view.metadata(), &keyspaces).await?;

        let mut writes = Vec::new();
        for (((key, expected), stored), floor) in suspects.into_iter().zip(floors) {
            let is_removed = expected.item.is_below(&floor);
            let Some(difference) = difference(expected, stored, is_removed, now_ms) else {
                continue;
            };
            let count = match difference {
                Difference::Missing => &mut self.findings.missing,
                Difference::Outdated => &mut self.findings.outdated,
                Difference::Altered => &mut self.findings.altered,
                Difference::Undeleted => &mut self.findings.undeleted,
            };
            *count += 1;
            (self.report)(difference, key)?;
            let condition = match stored {
                // A stored version of the other scheme is not replaced, and remains a difference.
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
        if !self.writer.is_dry_run() {
            self.findings.repaired += self.repair(writes).await?;
        }
        Ok(())
    }

    /// Sends the repairs, and returns how many keys now hold their write or something newer.
    async fn repair(&self, writes: Vec<Write<'_>>) -> Result<u64> {
        let count = writes.len();
        let outcomes = self.writer.write(&writes).await?;
        // A refused write is sent again as a takeover. A write that came in between may be older,
        // and a key of another type reads as absent.
        let again = writes.into_iter().zip(outcomes).filter_map(|(write, outcome)| match outcome {
            Ok(Outcome::Written) => None,
            _ => Some(Write { condition: Condition::Takeover, ..write }),
        });
        let again: Vec<_> = again.collect();
        let outcomes = self.writer.write(&again).await?;
        Ok((count - outcomes.iter().filter(|outcome| outcome.is_err()).count()) as u64)
    }
}

/// Returns how the stored entry differs from the expected one. An entry that is newer than what the
/// topic had is no difference, because the consumers have moved on.
fn difference(
    expected: &Expected<'_>,
    stored: &Stored,
    is_removed: bool,
    now_ms: i64,
) -> Option<Difference> {
    // A row that is about to expire may or may not have expired by Redis's clock.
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

/// Compares two JSON values regardless of member order, because a Redis hash does not keep the
/// order of its columns.
fn is_same_json(a: &str, b: &str) -> bool {
    let parse = |text| serde_json::from_str::<Value>(text).ok();
    a == b || parse(a).is_some_and(|a| Some(a) == parse(b))
}
