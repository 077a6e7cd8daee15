//! Removes the rows that a changed mapping has left under their former ids.
//!
//! After a change of `key_columns`, for example, a record gives another key than it gave when it
//! was consumed. No later record reaches the former key, so it would stay for ever.

use std::collections::HashSet;

use anyhow::Result;
use ifnewer_store::{ChangeVersion, Condition, Outcome, Version, Write};

use super::spill::{Share, ShareWriter, hash};
use crate::group::topic_snapshot::TopicSnapshot;
use crate::pipeline::write::row_writer::RowWriter;
use crate::view::metadata::mapping_history::MappingHistory;
use crate::view::rows::RowScan;

const PAGE_KEYS: usize = 1000;

/// Deletes each row that came from a record which the topic still has, and whose key none of the
/// `changes` of the topic names. It returns how many those are.
pub(crate) async fn remove(
    writer: &RowWriter,
    topic_snapshot: &TopicSnapshot,
    changes: &[Option<Share>],
) -> Result<u64> {
    let was_read = |origin: ChangeVersion| {
        topic_snapshot.partition_ranges.iter().any(|it| {
            it.topic.log(it.number) == origin.log()
                && (it.earliest..it.end).contains(&origin.offset())
        })
    };
    let mut removed = 0;
    let outputs =
        topic_snapshot.topics().flat_map(|it| it.written().map(move |output| (it, output)));
    for (topic, (keyspace, _)) in outputs {
        let history =
            MappingHistory::read_all(writer.view.metadata(), &[keyspace]).await?.remove(0);
        if history.is_none_or(|history| history.is_uniform()) {
            continue;
        }
        let mut pages = RowScan::of(&writer.view, keyspace);
        let mut stored = ShareWriter::default();
        while let Some(page) = pages.next_heads().await? {
            for (key, head) in page {
                let head = head.filter(|head| head.has_value && head.origin.is_some_and(was_read));
                if let Some(head) = head {
                    stored.add(&key, &(&key, head.version.to_string()))?;
                }
            }
        }
        for (stored, changes) in stored.finish()?.iter().zip(changes) {
            let Some(stored) = stored else { continue };
            for page in unmentioned(stored, changes.as_ref())?.chunks(PAGE_KEYS) {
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
    Ok(removed)
}

/// The keys of one share of stored rows, with their versions, that its changes do not name.
fn unmentioned(stored: &Share, changes: Option<&Share>) -> Result<Vec<(String, Version)>> {
    let mut mentioned = HashSet::new();
    if let Some(changes) = changes {
        changes.read(|change| {
            mentioned.insert(hash(change.key));
            Ok(true)
        })?;
    }
    let mut rows = Vec::new();
    stored.read_bytes(|bytes| {
        let (key, version): (&str, &str) = postcard::from_bytes(bytes)?;
        if !mentioned.contains(&hash(key)) {
            rows.extend(Version::parse(version).map(|version| (key.to_owned(), version)));
        }
        Ok(true)
    })?;
    Ok(rows)
}
