//! Makes a keyspace's watermarks known, by reading the version of each of its keys.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use ifnewer_store::consumer::{Coverage, DirectObstacle, DirectTarget, DirectWriter};
use ifnewer_store::{Keyspace, Layout, Version};
use tokio::time::Instant;

use crate::pipeline::write::row_writer::RowWriter;
use crate::runtime::retry::ServerError as _;
use crate::view::rows::is_row;

/// The other consumers leave the scan to this one for this long after it has last said so.
const MARK_TTL: Duration = Duration::from_secs(2);

const FOREIGN: &str = "some of its keys hold data that this projection did not write, and only the guard protects that";

/// An error says why the keyspace cannot have watermarks. Without one they may still be unknown, as
/// when another consumer is scanning or Redis was away.
pub(super) async fn scan_for_watermarks(
    writer: &RowWriter,
    direct: &DirectWriter,
    target: DirectTarget,
) -> Result<()> {
    let is_passing = |error: &anyhow::Error| {
        error.downcast_ref::<ifnewer_store::Error>().is_some_and(|it| it.may_pass())
    };
    match scan(writer, direct, target).await {
        Err(error) if is_passing(&error) => Ok(()),
        result => result,
    }
}

/// No request of the scan itself is retried, because Redis may have failed over in between.
async fn scan(writer: &RowWriter, direct: &DirectWriter, target: DirectTarget) -> Result<()> {
    let view = &writer.view;
    let keyspace = &target.keyspace.clone();
    if view.metadata().is_being_scanned(keyspace).await? {
        return Ok(());
    }
    // An application's copies raise no watermark.
    for (number, known) in view.store.key_versions(keyspace).await?.range(..keyspace.version()) {
        ensure!(
            known.retired_ms.is_some(),
            "applications may copy rows from key version {number}, until it is retired"
        );
    }
    let attributes = view.metadata().attributes(&view.projection, keyspace).await?;
    let pending = match direct.begin_scan(&view.store, target).await? {
        Ok(pending) => pending,
        Err(refused @ DirectObstacle::Refused(_)) => bail!(refused),
        Err(_) => return Ok(()),
    };
    // In the other layouts a tombstone has only its sibling.
    let mut pages = match view.projection.layout() {
        Layout::Entry => view.store.scan(keyspace.prefix()),
        _ => view.store.scan_containing(keyspace.prefix()),
    };
    let mut found = Coverage::default();
    let mut next_mark = Instant::now() + MARK_TTL / 20;
    while let Some(page) = pages.next_page().await? {
        let keys = page.iter().map(|key| Keyspace::sibling_of(key).unwrap_or(key));
        let keys: Vec<_> = keys.filter(|key| is_row(view, keyspace, &attributes, key)).collect();
        cover(writer, &keys, &mut found).await?;
        if Instant::now() >= next_mark {
            next_mark = Instant::now() + MARK_TTL / 2;
            view.metadata().mark_scan(keyspace, MARK_TTL).await?;
        }
    }
    pending.finish(&view.store, &found).await?;
    Ok(())
}

async fn cover(writer: &RowWriter, keys: &[&str], found: &mut Coverage) -> Result<()> {
    let mut without_version = Vec::new();
    for (key, head) in keys.iter().zip(writer.view.store.versions(keys).await?) {
        match head.map(|head| head.map(|head| head.version)) {
            Ok(Some(Version::Change(change))) => found.add(&change, None),
            Ok(None) => without_version.push(*key),
            Ok(Some(Version::Number(_))) | Err(_) => bail!(FOREIGN),
        }
    }
    let count = without_version.len();
    ensure!(writer.without_foreign_data(without_version).await?.len() == count, FOREIGN);
    Ok(())
}
