//! Takes over the keys that another sink wrote.

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use ifnewer_store::{ChangeVersion, Condition, Keyspace, Log, Version, Write};

use super::{Audit, AuditCounts};
use crate::group::mapping_check::register_mapping;
use crate::group::topic_snapshot::TopicSnapshot;
use crate::pipeline::write::masks::StoredRowMask;
use crate::pipeline::write::row_writer::RowWriter;
use crate::runtime::retry::retry_while_unavailable;
use crate::view::key_versions;
use crate::view::rows::RowScan;

/// Writes each key's last change from the topic, and moves the group to the end offsets. It also
/// returns how many other keys were taken over with their current values.
pub(crate) async fn adopt(audit: &mut Audit<'_>, accept_bad: bool) -> Result<(AuditCounts, u64)> {
    let writer = &audit.pipeline.writer;
    let metadata = writer.view.metadata();
    let projection = &writer.view.projection;
    ensure!(
        !metadata.is_adopted(projection, writer.view.own_keyspace()?.version()).await?,
        "{} has been adopted already; ifnewer verify --repair mends what has changed since",
        projection.name
    );
    register_mapping(audit.kafka, writer, None).await?;
    let topic_snapshot = TopicSnapshot::take(audit.kafka, &writer.view, None).await?;
    let spill = audit.read(&topic_snapshot).await?;
    ensure!(
        accept_bad || spill.bad_records == 0,
        "{} records are bad, so their keys could get an older row than they have; nothing was \
         changed. Mend the cause, which ifnewer preview shows, or give --accept-bad",
        spill.bad_records
    );
    let claim = topic_snapshot.claim(audit.kafka, &writer.view).await?;
    let is_by_number = spill.is_by_number;
    let findings = audit.compare(writer, &topic_snapshot, spill).await?;

    let mut keyspaces: Vec<_> =
        topic_snapshot.topics().flat_map(|it| it.keyspaces.iter().zip(&it.outputs)).collect();
    keyspaces.sort_unstable_by_key(|(keyspace, _)| keyspace.prefix());
    keyspaces.dedup_by_key(|(keyspace, _)| *keyspace);
    let mut others = 0;
    // Other programs' keys can have the same prefix as a template. If they were adopted, a prune
    // would remove them.
    if projection.identity.template.is_none() {
        for (keyspace, output) in keyspaces {
            let mask = StoredRowMask::new(projection, &writer.view.shape(output), None)?;
            others += keep_others(writer, keyspace, mask, is_by_number).await?;
        }
    }
    key_versions::register_writer(&writer.view, audit.kafka.group(), &writer.view.own_keyspace()?)
        .await?;
    topic_snapshot.commit_ends(&writer.view, &claim).await?;
    metadata.set_adopted(&writer.view).await?;
    Ok((findings, others))
}

/// Adopts the keys that the topic no longer mentions. They keep their values, under a version that
/// is older than any change. Only the masks and drops are applied to them.
async fn keep_others(
    writer: &RowWriter,
    keyspace: &Keyspace,
    mut mask: StoredRowMask,
    is_by_number: bool,
) -> Result<u64> {
    let store = &writer.view.store;
    let origin = ChangeVersion::new(Log::new(b"adopted", 0), 0, 0);
    let version = if is_by_number { Version::from(i64::MIN) } else { origin.into() };
    let mut pages = RowScan::of(&writer.view, keyspace);
    let mut count = 0;
    while let Some(page) = pages.next_entries().await? {
        let keys: Vec<_> = page.iter().map(|(key, _)| key.as_str()).collect();
        let values = retry_while_unavailable(None, || store.foreign_values(&keys)).await?;
        let foreign = keys.into_iter().zip(values).filter_map(|(key, value)| Some((key, value?)));
        let foreign: Vec<_> =
            foreign.map(|(key, value)| (key, mask.apply(&value).unwrap_or(value))).collect();
        let ttls = try_join_all(
            foreign
                .iter()
                .map(|(key, _)| retry_while_unavailable(None, || store.time_to_live(key))),
        )
        .await?;
        let writes = foreign.iter().zip(ttls).map(|((key, value), ttl)| Write {
            ttl,
            origin: Some(&origin),
            condition: Condition::Takeover,
            ..Write::put(key, value, version)
        });
        let writes: Vec<_> = writes.collect();
        count += writer.write(&writes).await?.len() as u64;
    }
    Ok(count)
}
