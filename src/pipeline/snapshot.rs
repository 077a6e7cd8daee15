//! Notices the end of a second full snapshot. A snapshot carries no deletes, so a row that was
//! deleted while the connector had lost its place stays in Redis until it is pruned.

use anyhow::Result;
use ifnewer_connectors::SnapshotEdge;
use ifnewer_store::{ChangeVersion, Keyspace, Outcome, Version, Write};
use jiff::Timestamp;

use super::Notes;

/// The two ends can be in different partitions, and be seen in either order by different
/// consumers. Each is noted in Redis, and whoever notes the second one speaks.
pub(super) async fn note(
    notes: &Notes,
    keyspace: &Keyspace,
    edge: SnapshotEdge,
    place: &ChangeVersion,
    target: &str,
) -> Result<()> {
    let keys = ["snapshot-first", "snapshot-last"].map(|what| keyspace.bookkeeping_key(what));
    let read = async || {
        let mut marks = notes.read(&keys).await?.into_iter().map(|entry| {
            match entry.map(|entry| (entry.version, entry.value))? {
                (Version::Number(time), Some(is_second)) => {
                    Some((time.parts()[0], is_second == "true"))
                }
                _ => None,
            }
        });
        anyhow::Ok((marks.next().flatten(), marks.next().flatten()))
    };

    let is_second = place.offset() > 0 || read().await?.0.is_some();
    let key = &keys[usize::from(edge == SnapshotEdge::Last)];
    let write =
        [Write::put(key, if is_second { "true" } else { "false" }, place.timestamp_ms().into())];
    if notes.write(&write).await?[0] == Outcome::Written
        && let (Some((began, true)), Some((ended, _))) = read().await?
        && began <= ended
    {
        let began = Timestamp::from_millisecond(began)?;
        tracing::warn!(
            "a new snapshot has ended; to remove the rows that it did not bring back, run: ifnewer \
             prune {target} --before {began:.3}"
        );
    }
    Ok(())
}
