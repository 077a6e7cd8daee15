//! Notices the end of a second full snapshot. A snapshot carries no deletes, so a row that was
//! deleted while the connector had lost its offset stays in Redis until it is pruned.

use anyhow::Result;
use ifnewer_connectors::SnapshotEdge;
use ifnewer_store::metadata::Kind;
use ifnewer_store::{ChangeVersion, Keyspace, Outcome, Version, Write};
use jiff::Timestamp;

use super::Metadata;

/// Records the first or the last record of a snapshot in Redis.
///
/// The two can be in different partitions, and different consumers can see them in either order.
/// The consumer that records the second of them logs the advice to prune.
pub(crate) async fn note(
    metadata: &Metadata,
    keyspace: &Keyspace,
    edge: SnapshotEdge,
    place: &ChangeVersion,
    target: &str,
) -> Result<()> {
    let keys = [Kind::SnapshotFirst, Kind::SnapshotLast].map(|kind| kind.key(keyspace));
    let read = async || {
        let mut marks = metadata.read(&keys).await?.into_iter().map(|entry| {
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
    if metadata.write(&write).await?[0] == Outcome::Written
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
