//! The key versions of a projection: those that it writes, and those that it wrote and that are not
//! yet retired. Removals go to all of them, so that no reader falls back on a deleted row.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use ifnewer_store::Keyspace;
use ifnewer_store::metadata::{KeyVersion, KeyVersions as StoredKeyVersions};
use tracing::{info, warn};

use super::{View, format_1};
use crate::runtime::clock::now_ms;
use crate::runtime::lock;
use crate::runtime::retry::retry_while_unavailable;

/// Says whether one key version receives rows and removals. Each flag can only change from true to
/// false.
pub(crate) struct KeyVersionRole {
    pub number: u32,
    takes_rows: AtomicBool,
    takes_removals: AtomicBool,
}

/// The key versions of a projection, oldest first.
pub(crate) struct KeyVersions(Mutex<Vec<Arc<KeyVersionRole>>>);

impl KeyVersionRole {
    fn new(number: u32, takes_rows: bool) -> Arc<Self> {
        Arc::new(Self { number, takes_rows: takes_rows.into(), takes_removals: true.into() })
    }

    pub(crate) fn takes_rows(&self) -> bool {
        self.takes_rows.load(Relaxed)
    }

    pub(crate) fn takes_removals(&self) -> bool {
        self.takes_removals.load(Relaxed)
    }

    fn follow(&self, stored_versions: &StoredKeyVersions) {
        let Some(gone_ms) = stored_versions.get(&self.number).and_then(|it| it.retired_ms) else {
            return;
        };
        if self.takes_rows.swap(false, Relaxed) {
            warn!(
                "key version {} is retired, and is not written; remove it from key_version",
                self.number
            );
        }
        if gone_ms <= now_ms() && self.takes_removals.swap(false, Relaxed) {
            info!("key version {} is retired", self.number);
        }
    }
}

impl KeyVersions {
    pub(crate) fn new(written: &BTreeSet<u32>) -> Self {
        Self(Mutex::new(written.iter().map(|&number| KeyVersionRole::new(number, true)).collect()))
    }

    pub(crate) fn all(&self) -> Vec<Arc<KeyVersionRole>> {
        lock(&self.0).clone()
    }

    pub(crate) fn written(&self) -> BTreeSet<u32> {
        lock(&self.0).iter().filter(|it| it.takes_rows()).map(|it| it.number).collect()
    }

    /// Returns the newest key version that is written.
    pub(crate) fn newest(&self) -> u32 {
        self.written().last().copied().unwrap_or(0)
    }
}

/// Adds the earlier key versions that `group` has written. Call it before any topic is read.
pub(crate) async fn learn(view: &View, group: &str) -> Result<()> {
    let projection = &view.projection;
    let keyspace = view.own_keyspace()?;
    format_1::upgrade(view, group).await?;
    if projection.identity.template.is_some() {
        return Ok(());
    }
    let stored_versions =
        retry_while_unavailable(None, || view.store.key_versions(&keyspace)).await?;
    let mut all = lock(&view.key_versions.0);
    for (&number, known) in
        stored_versions.iter().filter(|(_, it)| it.writer.as_deref() == Some(group))
    {
        if all.iter().any(|it| it.number == number)
            || known.retired_ms.is_some_and(|gone_ms| gone_ms <= now_ms())
            || view.is_anothers(&keyspace.with_version(number))
        {
            continue;
        }
        if known.form == Some(projection.form) {
            all.push(KeyVersionRole::new(number, false));
        } else if known.retired_ms.is_none() {
            warn!(
                "key version {number} has another layout or kind of version, so deletes cannot \
                 reach it, and no reader may fall back on it; run: ifnewer migrate {} --retire \
                 {number}",
                projection.name
            );
        }
    }
    all.sort_unstable_by_key(|key_version| key_version.number);
    let is_usable = |it: &Arc<KeyVersionRole>| {
        it.takes_rows()
            && stored_versions.get(&it.number).is_none_or(|known| known.retired_ms.is_none())
    };
    ensure!(all.iter().any(is_usable), "key_version is retired; use a number that is new");
    for key_version in all.iter() {
        key_version.follow(&stored_versions);
    }
    Ok(())
}

/// Records under `keyspace` that `group` writes the projection's key versions.
pub(crate) async fn register_writer(view: &View, group: &str, keyspace: &Keyspace) -> Result<()> {
    let projection = &view.projection;
    let form = Some(projection.form);
    let mut all = view.key_versions.all();
    all.retain(|it| it.takes_removals() && !view.is_anothers(&keyspace.with_version(it.number)));
    let change = |stored_versions: &mut StoredKeyVersions| {
        for key_version in &all {
            let known = stored_versions.entry(key_version.number).or_default();
            *known = KeyVersion { writer: Some(group.to_owned()), form, ..*known };
        }
    };
    if view.projection.identity.template.is_none() {
        retry_while_unavailable(None, || view.store.update_key_versions(keyspace, change)).await?;
    }
    if let Some(attribute) = &projection.settings.attribute {
        view.metadata().add_attribute(keyspace, attribute).await?;
    }
    Ok(())
}

/// Stops writing to a key version that has been retired.
pub(crate) async fn follow(view: &View) -> Result<()> {
    let all = view.key_versions.all();
    let keyspace = view.own_keyspace()?;
    if all.len() > 1 {
        let stored_versions =
            retry_while_unavailable(None, || view.store.key_versions(&keyspace)).await?;
        for key_version in &all {
            key_version.follow(&stored_versions);
        }
    }
    Ok(())
}
