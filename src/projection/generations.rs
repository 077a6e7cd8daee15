//! The key versions of a projection: those that it writes, and those that it wrote and that are not
//! yet retired. Removals go to all of them, so that no reader falls back on a deleted row.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use ifnewer_store::{KeyVersion, Keyspace, Roster};
use tracing::{info, warn};

use crate::job::Job;
use crate::lifetime::now_ms;
use crate::lock;
use crate::outage::persist;
use crate::projection::Projection;

/// One key version. It only ever comes to take less.
pub(crate) struct Generation {
    pub number: u32,
    takes_rows: AtomicBool,
    takes_removals: AtomicBool,
}

/// Oldest first.
pub(crate) struct Generations(Mutex<Vec<Arc<Generation>>>);

impl Generation {
    fn new(number: u32, takes_rows: bool) -> Arc<Self> {
        Arc::new(Self { number, takes_rows: takes_rows.into(), takes_removals: true.into() })
    }

    pub(crate) fn takes_rows(&self) -> bool {
        self.takes_rows.load(Relaxed)
    }

    pub(crate) fn takes_removals(&self) -> bool {
        self.takes_removals.load(Relaxed)
    }

    fn follow(&self, roster: &Roster) {
        let Some(gone_ms) = roster.get(&self.number).and_then(|it| it.retired_ms) else { return };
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

impl Generations {
    pub(crate) fn new(written: &BTreeSet<u32>) -> Self {
        Self(Mutex::new(written.iter().map(|&number| Generation::new(number, true)).collect()))
    }

    pub(crate) fn all(&self) -> Vec<Arc<Generation>> {
        lock(&self.0).clone()
    }

    pub(crate) fn written(&self) -> BTreeSet<u32> {
        lock(&self.0).iter().filter(|it| it.takes_rows()).map(|it| it.number).collect()
    }
}

impl Projection {
    /// Stands for all its entities in what is noted about the whole projection.
    pub(crate) fn own_keyspace(&self) -> Result<Keyspace> {
        self.newest_keyspace(&self.entity)
    }
}

/// Adds the earlier key versions that `group` has written. It comes before any topic is read.
pub(crate) async fn learn(job: &Job, group: &str) -> Result<()> {
    let (projection, keyspace) = (&job.projection, job.projection.own_keyspace()?);
    if projection.template.is_some() {
        return Ok(());
    }
    let roster = persist(None, || job.store.roster(&keyspace)).await?;
    let mut all = lock(&projection.generations.0);
    for (&number, known) in roster.iter().filter(|(_, it)| it.writer.as_deref() == Some(group)) {
        if all.iter().any(|it| it.number == number)
            || known.retired_ms.is_some_and(|gone_ms| gone_ms <= now_ms())
            || projection.is_anothers(&keyspace.with_version(number))
        {
            continue;
        }
        if known.form == Some(projection.form) {
            all.push(Generation::new(number, false));
        } else if known.retired_ms.is_none() {
            warn!(
                "key version {number} has another layout or kind of version, so deletes cannot \
                 reach it, and no reader may fall back on it; run: ifnewer migrate {} --retire {number}",
                projection.name
            );
        }
    }
    all.sort_unstable_by_key(|generation| generation.number);
    let is_usable = |it: &Arc<Generation>| {
        it.takes_rows() && roster.get(&it.number).is_none_or(|known| known.retired_ms.is_none())
    };
    ensure!(all.iter().any(is_usable), "key_version is retired; use a number that is new");
    all.iter().for_each(|generation| generation.follow(&roster));
    Ok(())
}

/// Notes under `keyspace` that `group` writes the projection's key versions.
pub(crate) async fn enrol(job: &Job, group: &str, keyspace: &Keyspace) -> Result<()> {
    let (all, form) = (job.projection.generations.all(), Some(job.projection.form));
    let change = |roster: &mut Roster| {
        for generation in all.iter().filter(|generation| generation.takes_removals()) {
            let known = roster.entry(generation.number).or_default();
            *known = KeyVersion { writer: Some(group.to_owned()), form, ..*known };
        }
    };
    if job.projection.template.is_none() {
        persist(None, || job.store.update_roster(keyspace, change)).await?;
    }
    Ok(())
}

/// Stops writing to a key version that has been retired.
pub(crate) async fn follow(job: &Job) -> Result<()> {
    let (all, keyspace) = (job.projection.generations.all(), job.projection.own_keyspace()?);
    if all.len() > 1 {
        let roster = persist(None, || job.store.roster(&keyspace)).await?;
        all.iter().for_each(|generation| generation.follow(&roster));
    }
    Ok(())
}
