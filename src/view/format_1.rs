//! Reads and upgrades the bookkeeping of the first release, which used other key names and digests.

use std::collections::BTreeSet;

use anyhow::Result;
use ifnewer_store::metadata::KeyVersions as StoredKeyVersions;
use ifnewer_store::metadata::Kind;
use ifnewer_store::{Keyspace, Write};
use serde_json::json;

use super::View;
use super::metadata::Metadata;
use super::rows::next_page;
use crate::projection::Projection;
use crate::runtime::retry::retry_while_unavailable;

/// The kinds of bookkeeping key that are copied unchanged for a key template.
const COPIED: [Kind; 7] = [
    Kind::Pruned,
    Kind::Incomplete,
    Kind::Missed,
    Kind::Skip,
    Kind::SnapshotFirst,
    Kind::SnapshotLast,
    Kind::Adopted,
];

/// The keyspace in which the first release kept the metadata of a whole projection.
fn projection_keyspace(projection: &Projection, version: u32) -> Result<Keyspace> {
    projection.identity.plain_keyspace(projection.identity.entity(), version)
}

/// The digest of the mapping. The first release always stored one, and no later release does.
async fn stored_digest(view: &View, version: u32) -> Result<Option<u64>> {
    let key = Kind::Shape.key(&projection_keyspace(&view.projection, version)?);
    Ok(view.metadata().read_json(&[key]).await?.remove(0))
}

/// Whether the first release wrote this key version with today's mapping, if it wrote it at all.
pub(crate) async fn is_mapping_unchanged(view: &View, version: u32) -> Result<Option<bool>> {
    let projection = &view.projection;
    let settings = json!([projection.decoding, projection.mappings.of_all_entities(version)]);
    let digest = xxhash_rust::xxh3::xxh3_64(settings.to_string().as_bytes());
    Ok(stored_digest(view, version).await?.map(|stored| stored == digest))
}

/// Copies the bookkeeping keys to their current names. It does so once, and removes nothing.
pub(crate) async fn upgrade(view: &View, group: &str) -> Result<()> {
    let identity = &view.projection.identity;
    if identity.template.is_some() {
        upgrade_template(view).await
    } else if identity.only_entity().is_none() {
        upgrade_pattern(view, group).await
    } else {
        Ok(())
    }
}

/// Gives the projection its own list of key versions. In the first release, all projections of a
/// namespace whose entity is `{table}` shared one list.
async fn upgrade_pattern(view: &View, group: &str) -> Result<()> {
    let projection = &view.projection;
    let store = &view.store;
    let own = view.own_keyspace()?;
    let shared = projection_keyspace(projection, own.version())?;
    let stored_versions = retry_while_unavailable(None, || store.key_versions(&shared)).await?;
    let is_own = stored_versions.values().any(|version| version.writer.as_deref() == Some(group));
    if !is_own || !retry_while_unavailable(None, || store.key_versions(&own)).await?.is_empty() {
        return Ok(());
    }
    for &version in stored_versions.keys() {
        let [from, to] = [&shared, &own].map(|it| Kind::Adopted.key(&it.with_version(version)));
        copy(view.metadata(), &[(from, to)]).await?;
    }
    let take_over = |own: &mut StoredKeyVersions| {
        if own.is_empty() {
            own.clone_from(&stored_versions);
        }
    };
    retry_while_unavailable(None, || store.update_key_versions(&own, take_over)).await?;
    Ok(())
}

/// Gives the key template its own bookkeeping keys. In the first release, all key templates of one
/// namespace and entity shared them.
async fn upgrade_template(view: &View) -> Result<()> {
    let projection = &view.projection;
    let metadata = view.metadata();
    let own = view.own_keyspace()?;
    let version = own.version();
    let marker = Kind::Upgraded.key(&own);
    if stored_digest(view, version).await?.is_none()
        || metadata.read_json::<bool>(std::slice::from_ref(&marker)).await?[0].is_some()
    {
        return Ok(());
    }
    let keyspaces = |entity: &str| {
        let identity = &projection.identity;
        anyhow::Ok((identity.plain_keyspace(entity, version)?, identity.keyspace(entity, version)?))
    };
    let mut renamed = vec![(projection_keyspace(projection, version)?, own)];

    // The logs of this projection's topics show which entities it has. They also show whether a
    // stored TRUNCATE belongs to this projection or to another.
    let mut own_logs = BTreeSet::new();
    for (topic, key) in metadata.written_topics(projection).await? {
        let (shared, own) = keyspaces(&projection.identity.entity_of(&topic))?;
        let Some(log) = key.strip_prefix(&Kind::Log.key_with(&shared, "")) else { continue };
        copy(metadata, &[(key.clone(), Kind::Log.key_with(&own, log))]).await?;
        own_logs.insert(log.to_owned());
        if !renamed.iter().any(|(known, _)| *known == shared) {
            renamed.push((shared, own));
        }
    }
    for (shared, own) in &renamed {
        let [from, to] = [shared, own].map(|keyspace| Kind::Truncated.key(keyspace));
        let truncate = metadata.read(std::slice::from_ref(&from)).await?.remove(0);
        let log = truncate.and_then(|entry| entry.origin).map(|origin| origin.log().to_string());
        if log.is_some_and(|log| own_logs.contains(&log)) {
            copy(metadata, &[(from, to)]).await?;
        }
    }

    let mut scan = view.store.scan(Kind::PREFIX);
    while let Some(page) = next_page(&mut scan).await? {
        let renames = page.into_iter().filter_map(|key| {
            let kind = Kind::of(&key).filter(|kind| COPIED.contains(kind))?;
            let (shared, own) =
                renamed.iter().find(|(shared, _)| Kind::belongs_to(&key, shared))?;
            let new = key.replacen(&kind.key(shared), &kind.key(own), 1);
            Some((key, new))
        });
        copy(metadata, &renames.collect::<Vec<_>>()).await?;
    }
    metadata.update(&marker, |is_done: &mut bool| *is_done = true).await.map(drop)
}

/// Copies the first key of each pair to the second, unless the second holds something newer.
async fn copy(metadata: &Metadata, renames: &[(String, String)]) -> Result<()> {
    let sources: Vec<_> = renames.iter().map(|(from, _)| from.clone()).collect();
    let entries = metadata.read(&sources).await?;
    let writes = renames.iter().zip(&entries).filter_map(|((from, to), entry)| {
        let ttl = Kind::of(from).and_then(Kind::ttl);
        Some(Write { ttl, ..entry.as_ref()?.write_to(to) })
    });
    metadata.write(&writes.collect::<Vec<_>>()).await.map(drop)
}
