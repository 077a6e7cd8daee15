//! Notices the end of a second full snapshot. A snapshot carries no deletes, so a row that was
//! deleted while the connector had lost its place stays in Redis until it is pruned.

use anyhow::Result;
use ifnewer_connectors::SnapshotEdge;
use ifnewer_store::{ChangeVersion, Keyspace, Outcome, Store, Version, Write};
use jiff::Timestamp;

use crate::outage::persist;

/// The two ends can be in different partitions, and be seen in either order by different
/// consumers. Each is noted in Redis, and whoever notes the second one speaks.
pub(super) async fn note(
    store: &Store,
    keyspace: &Keyspace,
    edge: SnapshotEdge,
    place: &ChangeVersion,
    target: &str,
) -> Result<()> {
    let keys = ["snapshot-first", "snapshot-last"].map(|what| keyspace.bookkeeping_key(what));
    let keys = [keys[0].as_str(), keys[1].as_str()];
    let read = async || {
        let entries = persist(None, || store.get_versioned(&keys)).await?;
        let mut marks = entries.into_iter().map(|entry| match entry {
            Ok(Some(mark)) => match mark.version {
                Version::Number(time) => Some((time.parts()[0], mark.value == "true")),
                Version::Change(_) => None,
            },
            _ => None,
        });
        anyhow::Ok((marks.next().flatten(), marks.next().flatten()))
    };

    let is_second = place.offset() > 0 || read().await?.0.is_some();
    let key = keys[usize::from(edge == SnapshotEdge::Last)];
    let write =
        [Write::put(key, if is_second { "true" } else { "false" }, place.timestamp_ms().into())];
    if persist(None, || store.write(&write)).await?[0] == Ok(Outcome::Written)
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
