//! Finds out which rows have come back since a cut, before `resync` or `prune` removes the others.
//!
//! A row has come back if any record of its id follows the cut, even one that was not written.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use ifnewer_connectors::{Connector, DecodeError, Record};
use ifnewer_store::{ChangeVersion, Keyspace, Log};

use crate::group::topic_snapshot::TopicSnapshot;
use crate::kafka::api::Kafka;
use crate::kafka::ranges::RangeReader;
use crate::pipeline::write::row_writer::RowWriter;
use crate::pipeline::write::sweep::Sweeper;
use crate::projection::Projection;
use crate::runtime::retry::retry_while_unavailable;
use crate::view::View;
use crate::view::metadata::cut::{Cut, CutFloor};
use crate::view::partition::{Partition, Pass};
use crate::view::partition_range::PartitionRange;

const PAGE_IDS: usize = 1000;

/// Gives `each` every record of `partition_ranges` from `cut` on.
pub(crate) async fn read_since<'a>(
    kafka: &dyn Kafka,
    partition_ranges: impl IntoIterator<Item = &'a PartitionRange>,
    cut: &Cut,
    each: impl AsyncFnMut(&Partition, Record<'_>) -> Result<()>,
) -> Result<()> {
    let ranges = partition_ranges.into_iter().map(|range| {
        let start = cut.offset(range.topic.log(range.number)).unwrap_or(0);
        (range, start.max(range.earliest)..range.end, Pass::Whole)
    });
    RangeReader::new(kafka, ranges)?.for_each(each).await
}

/// Returns the ids that `record` is about. If its value cannot be decoded, the record is decoded
/// again with a null value, so that its key alone gives the id. It is `None` for a bad record whose
/// key gives none either.
pub(crate) fn ids_of(
    projection: &Projection,
    connector: &mut dyn Connector,
    record: Record<'_>,
) -> Result<Option<Vec<String>>> {
    let mut ids = Vec::new();
    let mut is_bad = false;
    for record in [record, Record { value: None, ..record }] {
        let decoded = connector.decode(&record, &mut |change| {
            let is_own = projection.identity.takes_entity(change.entity, record.topic);
            if !change.id.is_empty() && is_own.unwrap_or(false) {
                ids.push(change.id.to_owned());
            }
        });
        match decoded {
            Err(unavailable @ DecodeError::Unavailable(_)) => bail!(unavailable),
            _ if !ids.is_empty() => return Ok(Some(ids)),
            Err(DecodeError::Bad(_)) => is_bad = true,
            Ok(()) if is_bad => {}
            Ok(()) => return Ok(Some(ids)),
        }
    }
    Ok(connector.signals().and_then(|mut signals| signals.id_in_key(&record)).map(|id| vec![id]))
}

/// Returns the key of `id`, unless no key can be made of it.
pub(crate) fn key_of(projection: &Projection, keyspace: &Keyspace, id: &str) -> Option<String> {
    let mut key = String::new();
    projection.identity.push_key(keyspace, id, &mut key).ok().map(|()| key)
}

/// Returns those of `keys` that hold a row whose last record is before `cut`.
pub(crate) async fn rows_before<'k>(
    view: &View,
    keys: &[&'k str],
    cut: &Cut,
) -> Result<Vec<&'k str>> {
    if keys.is_empty() {
        return Ok(Vec::new());
    }
    let heads = retry_while_unavailable(None, || view.store.versions(keys)).await?;
    let mut before = Vec::new();
    for (&key, head) in keys.iter().zip(heads) {
        let origin = head.ok().flatten().filter(|head| head.has_value).and_then(|head| head.origin);
        if origin.is_some_and(|origin| cut.covers(&origin)) {
            before.push(key);
        }
    }
    Ok(before)
}

/// Gives `each` the rows that have come back since `cut` while Redis does not show it, each with
/// one of its later records. The consumers must have reached the ends of `topic_snapshot`.
///
/// It returns how many bad records do not even say which row they are about.
pub(crate) async fn find_unwritten(
    kafka: &dyn Kafka,
    view: &View,
    topic_snapshot: &TopicSnapshot,
    cut: &Cut,
    mut each: impl AsyncFnMut(&Keyspace, Vec<(&str, ChangeVersion)>) -> Result<()>,
) -> Result<u64> {
    let projection = &view.projection;
    let keyspaces = written_keyspaces(topic_snapshot);
    let mut check = async |page: BTreeMap<String, ChangeVersion>| {
        for keyspace in &keyspaces {
            let places: BTreeMap<_, _> = page
                .iter()
                .filter_map(|(id, place)| Some((key_of(projection, keyspace, id)?, *place)))
                .collect();
            let keys: Vec<_> = places.keys().map(String::as_str).collect();
            let unwritten = rows_before(view, &keys, cut).await?;
            each(keyspace, unwritten.into_iter().map(|key| (key, places[key])).collect()).await?;
        }
        anyhow::Ok(())
    };
    let mut connector = (projection.connector)()?;
    let mut page = BTreeMap::new();
    let mut nameless = 0;
    read_since(kafka, &topic_snapshot.partition_ranges, cut, async |_, record| {
        match ids_of(projection, &mut *connector, record)? {
            Some(ids) => page.extend(ids.into_iter().map(|id| (id, record.place()))),
            None => nameless += 1,
        }
        if page.len() >= PAGE_IDS {
            check(std::mem::take(&mut page)).await?;
        }
        Ok(())
    })
    .await?;
    check(page).await?;
    Ok(nameless)
}

/// The key versions that are written, for a snapshot of one entity's topics.
pub(crate) fn written_keyspaces(topic_snapshot: &TopicSnapshot) -> Vec<Keyspace> {
    let written = topic_snapshot.topics().take(1).flat_map(|topic| topic.written());
    written.map(|(keyspace, _)| keyspace.clone()).collect()
}

/// Adds to `cut` the logs that stored rows of `entity` came from, and that no longer exist.
pub(crate) async fn with_former_logs(
    kafka: &dyn Kafka,
    writer: &RowWriter,
    entity: &str,
    cut: &Cut,
) -> Result<Cut> {
    let view = &writer.view;
    let mut logs = BTreeSet::<Log>::new();
    for keyspace in &view.keyspaces(entity)? {
        let tombstone_ttl = view.projection.settings.tombstone_ttl(None);
        logs.extend(Sweeper::new(writer, keyspace, tombstone_ttl).stored_logs().await?);
    }
    let current = TopicSnapshot::take(kafka, view, Some(entity)).await?.ends();
    if !current.reaches(cut) {
        bail!("a topic has lost records or was created again meanwhile, so nothing was removed");
    }
    logs.retain(|&log| current.offset(log).is_none());
    Ok(cut.joined(&logs.into_iter().map(|log| (log, Cut::FORMER)).collect()))
}

/// Removes the rows of the snapshot's entity that have not come back since `cut`, which was noted
/// at `noted_ms`, and counts them. A dry run only counts them.
pub(crate) async fn remove_others(
    writer: &RowWriter,
    topic_snapshot: &TopicSnapshot,
    cut: &Cut,
    noted_ms: i64,
) -> Result<u64> {
    let tombstone_ttl = topic_snapshot.topics().map(|topic| topic.tombstone_ttl()).max();
    let keyspaces = || topic_snapshot.topics().take(1).flat_map(|topic| &topic.keyspaces);
    // The consumers can finish an interrupted sweep only in a key version that has the cut.
    for keyspace in keyspaces() {
        writer.view.metadata().raise_cut(keyspace, &CutFloor::at(cut.clone(), noted_ms)).await?;
    }
    let mut removed = 0;
    for keyspace in keyspaces() {
        let sweeper = Sweeper::new(writer, keyspace, tombstone_ttl.unwrap_or_default());
        removed += sweeper.cut(cut, noted_ms).await?;
    }
    Ok(removed)
}
