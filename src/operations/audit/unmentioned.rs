//! Finds the stored rows that the topic does not mention.
//!
//! Most are rows whose records have expired, and cannot be checked. But after a change of
//! `key_columns`, for example, a record gives another key than it gave when it was consumed. No
//! later record reaches the former key, so its row is removed.

use std::collections::HashSet;

use anyhow::Result;
use ifnewer_store::{ChangeVersion, Condition, Outcome, Version, Write};

use super::spill::{Share, ShareWriter, hash};
use crate::group::topic_snapshot::TopicSnapshot;
use crate::pipeline::write::row_writer::RowWriter;
use crate::view::metadata::mapping_history::MappingHistory;
use crate::view::rows::RowScan;

const PAGE_KEYS: usize = 1000;

/// Returns how many unmentioned rows were removed, and how many are left. `changes` are those of
/// the topic.
pub(crate) async fn check(
    writer: &RowWriter,
    topic_snapshot: &TopicSnapshot,
    changes: &[Option<Share>],
    may_remove: bool,
) -> Result<(u64, u64)> {
    let ranges = &topic_snapshot.partition_ranges;
    let range_of =
        |origin: &ChangeVersion| ranges.iter().find(|it| it.topic.log(it.number) == origin.log());
    let is_newer = |origin: &ChangeVersion| match range_of(origin) {
        Some(range) => origin.offset() >= range.end,
        None => ranges.iter().any(|it| it.topic.log(it.number).is_sibling_of(&origin.log())),
    };
    let is_cache = writer.view.projection.settings.is_cache();
    let mut removed = 0;
    let mut left = 0;
    let mut done = Vec::new();
    let outputs =
        topic_snapshot.topics().flat_map(|it| it.written().map(move |output| (it, output)));
    for (topic, (keyspace, _)) in outputs {
        let history =
            MappingHistory::read_all(writer.view.metadata(), &[keyspace]).await?.remove(0);
        let has_former_ids = may_remove && history.is_some_and(|history| !history.is_uniform());
        // The other rows of a cache expire.
        if done.contains(&keyspace) || is_cache && !has_former_ids {
            continue;
        }
        done.push(keyspace);
        let mut pages = RowScan::of(&writer.view, keyspace);
        let mut stored = ShareWriter::default();
        while let Some(page) = pages.next_heads().await? {
            let rows = page.into_iter().filter_map(|(key, head)| Some((key, head?)));
            let rows = rows.filter(|(_, head)| head.has_value).collect();
            for (key, head) in pages.keep_own(rows, |head| head.origin).await? {
                // A row without an origin is an application's own.
                let Some(origin) = head.origin.filter(|origin| !is_newer(origin)) else { continue };
                let was_read = range_of(&origin).is_some_and(|it| origin.offset() >= it.earliest);
                let version = (has_former_ids && was_read).then(|| head.version.to_string());
                stored.add(&key, &(&key, version))?;
            }
        }
        for (stored, changes) in stored.finish()?.iter().zip(changes) {
            let Some(stored) = stored else { continue };
            let (former, unchecked) = unmentioned(stored, changes.as_ref())?;
            left += if is_cache { 0 } else { unchecked };
            for page in former.chunks(PAGE_KEYS) {
                let writes = page.iter().map(|(key, version)| Write {
                    condition: Condition::Unchanged(Some(version)),
                    ..Write::delete(key, *version, topic.tombstone_ttl())
                });
                let writes: Vec<_> = writes.collect();
                let outcomes = writer.write(&writes).await?;
                removed += outcomes.iter().filter(|it| **it == Ok(Outcome::Written)).count() as u64;
            }
        }
    }
    Ok((removed, left))
}

/// Finds the rows of one share that its changes do not name. It returns those that were stored with
/// a version, to be removed, and counts the others.
fn unmentioned(stored: &Share, changes: Option<&Share>) -> Result<(Vec<(String, Version)>, u64)> {
    let mut mentioned = HashSet::new();
    if let Some(changes) = changes {
        changes.read(|change| {
            mentioned.insert(hash(change.key));
            Ok(true)
        })?;
    }
    let mut former = Vec::new();
    let mut others = 0;
    stored.read_bytes(|bytes| {
        let (key, version): (&str, Option<&str>) = postcard::from_bytes(bytes)?;
        // A scan can return a key twice.
        if mentioned.insert(hash(key)) {
            match version.and_then(Version::parse) {
                Some(version) => former.push((key.to_owned(), version)),
                None => others += 1,
            }
        }
        Ok(true)
    })?;
    Ok((former, others))
}
