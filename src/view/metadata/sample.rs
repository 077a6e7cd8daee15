//! A few dozen live rows of each keyspace, which show whether something else removes rows.
//!
//! Whenever ifnewer removes a row, it leaves a tombstone. So a sampled row that is simply gone has
//! been removed by another hand. The sample is kept in Redis, so that this is also noticed if it
//! happened while no consumer ran.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use ifnewer_store::metadata::Kind;
use ifnewer_store::{ChangeVersion, Keyspace, Version};
use serde::{Deserialize, Serialize};

use super::floor::Floor;
use crate::runtime::retry::retry_while_unavailable;
use crate::view::View;

/// If half of the rows vanish, the chance that none of this many does is 1 in 4 billion.
pub(crate) const SAMPLE_SIZE: usize = 32;
/// Longer keys are not sampled, so that the sample stays small.
pub(crate) const LONGEST_KEY: usize = 1024;
/// A row that this many repairs have not brought back cannot be restored from the topic.
const MOST_ALARMS: u8 = 2;
/// A tombstone must be seen before it expires, or its row would seem to have vanished.
const SHORTEST_TOMBSTONE_TTL: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Sample {
    pub rows: BTreeMap<String, SampledRow>,
    /// It rises before and after each `purge`, which removes rows without a trace.
    pub purges: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SampledRow {
    /// The text of the place of the record that wrote the row.
    origin: String,
    /// How many repairs have been requested since the row was last seen.
    #[serde(default)]
    pub alarms: u8,
}

/// What has become of a sampled row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fate {
    Unchanged,
    /// It has been written again or removed by ifnewer, or it can tell nothing more.
    Changed,
    /// It is missing, but Redis's checkpoint does not say that it should be there.
    Unconfirmed,
    Vanished,
}

impl SampledRow {
    pub(crate) fn new(origin: ChangeVersion) -> Self {
        Self { origin: Version::from(origin).to_string(), alarms: 0 }
    }

    fn is_newer_than(&self, stored: &Version) -> bool {
        self.origin().is_some_and(|origin| Version::from(origin).is_newer_than(stored) == Ok(true))
    }

    fn origin(&self) -> Option<ChangeVersion> {
        match Version::parse(&self.origin)? {
            Version::Change(origin) => Some(origin),
            Version::Number(_) => None,
        }
    }
}

impl View {
    /// Whether rows are sampled. They are not if they can disappear by themselves.
    pub(crate) fn is_sampled(&self) -> bool {
        !self.projection.rows_expire()
            && self.projection.settings.tombstone_ttl(None) >= SHORTEST_TOMBSTONE_TTL
    }

    pub(crate) async fn samples(&self, keyspaces: &[&Keyspace]) -> Result<Vec<Sample>> {
        let keys: Vec<_> = keyspaces.iter().map(|keyspace| Kind::Sample.key(keyspace)).collect();
        let samples = self.metadata().read_json(&keys).await?;
        Ok(samples.into_iter().map(Option::unwrap_or_default).collect())
    }

    /// Stores `sample`, unless there has been a purge since it was read.
    pub(crate) async fn store_sample(&self, keyspace: &Keyspace, sample: &Sample) -> Result<()> {
        let replace = |stored: &mut Sample| {
            if stored.purges == sample.purges {
                stored.clone_from(sample);
            }
        };
        self.metadata().update(&Kind::Sample.key(keyspace), replace).await.map(drop)
    }

    /// Takes `keys` out of the samples. Call it before and after they are purged. Like the purge, it
    /// is not retried.
    pub(crate) async fn note_purge(
        &self,
        keyspaces: &[Keyspace],
        keys: &[&str],
    ) -> Result<(), ifnewer_store::Error> {
        for keyspace in keyspaces.iter().filter(|_| self.is_sampled()) {
            let forget = |sample: &mut Sample| {
                sample.rows.retain(|key, _| !keys.contains(&key.as_str()));
                sample.purges += 1;
            };
            self.store.update_metadata(&Kind::Sample.key(keyspace), forget).await?;
        }
        Ok(())
    }

    /// Returns the fate of each row of each sample, in the order of the rows. `group` is the consumer
    /// group that writes them.
    pub(crate) async fn fates(
        &self,
        group: &str,
        keyspaces: &[&Keyspace],
        samples: &[Sample],
    ) -> Result<Vec<Vec<Fate>>> {
        let rows: Vec<_> = samples.iter().flat_map(|sample| &sample.rows).collect();
        let mut fates = self.look_at(&rows).await?.into_iter();
        let mut all = Vec::new();
        for (keyspace, sample) in keyspaces.iter().zip(samples) {
            let mut own: Vec<_> = fates.by_ref().take(sample.rows.len()).collect();
            if own.contains(&Fate::Unconfirmed) {
                own = self.look_closely(group, keyspace, sample).await?;
            }
            all.push(own);
        }
        Ok(all)
    }

    /// Reads the rows without their values. A missing one is [`Fate::Unconfirmed`].
    async fn look_at(&self, rows: &[(&String, &SampledRow)]) -> Result<Vec<Fate>> {
        let keys: Vec<_> = rows.iter().map(|(key, _)| key.as_str()).collect();
        let heads = retry_while_unavailable(None, || self.store.versions(&keys)).await?;
        let mut fates = Vec::new();
        for ((key, row), head) in rows.iter().zip(heads) {
            let fate = match head {
                Ok(None) => Fate::Unconfirmed,
                // A replay has put an older state in the place of a row that was gone.
                Ok(Some(head)) if row.is_newer_than(&head.version) => Fate::Unconfirmed,
                Ok(Some(head)) if head.origin != row.origin() => Fate::Changed,
                Ok(Some(head)) if head.has_value => Fate::Unchanged,
                // A sweep or a repair keeps the version in its tombstone.
                Ok(Some(_)) => {
                    let asking = || self.store.has_live_sibling(key);
                    let should_exist = retry_while_unavailable(None, asking).await?;
                    if should_exist { Fate::Unconfirmed } else { Fate::Changed }
                }
                Err(_) => Fate::Changed,
            };
            fates.push(fate);
        }
        Ok(fates)
    }

    /// Rules out every other reason for which rows of `sample` can be missing.
    async fn look_closely(
        &self,
        group: &str,
        keyspace: &Keyspace,
        sample: &Sample,
    ) -> Result<Vec<Fate>> {
        let rows: Vec<_> = sample.rows.iter().collect();
        let origins: Vec<_> = rows.iter().map(|(_, row)| row.origin()).collect();
        let mut logs = Vec::new();
        for log in origins.iter().flatten().map(ChangeVersion::log) {
            if !logs.contains(&log) {
                logs.push(log);
            }
        }
        // After a flush or a failover the checkpoints go back, and the consumers read the records
        // again by themselves. That can happen at any time, so they are read on both sides.
        let name = self.projection.identity.checkpoint_name(group);
        let read_checkpoints =
            || retry_while_unavailable(None, || self.store.checkpoints(&name, &logs));
        let (before, _) = read_checkpoints().await?;
        let mut fates = self.look_at(&rows).await?;
        let (after, claim) = read_checkpoints().await?;

        // A row that has just been deleted leaves no trace if Redis evicts its tombstone.
        let missing = fates.iter().filter(|fate| **fate == Fate::Unconfirmed).count();
        let may_be_evicted = 2 * missing <= rows.len()
            && retry_while_unavailable(None, || claim.evictions()).await? > 0;

        let floor = Floor::read(self.metadata(), keyspace).await?;
        let has_been_purged = self.samples(&[keyspace]).await?[0].purges != sample.purges;
        let versions = retry_while_unavailable(None, || self.store.key_versions(keyspace)).await?;
        let is_retired =
            versions.get(&keyspace.version()).is_some_and(|it| it.retired_ms.is_some());
        let most_alarms = if floor.loss.is_some() { 1 } else { MOST_ALARMS };

        for (((_, row), origin), fate) in rows.iter().zip(origins).zip(&mut fates) {
            if *fate != Fate::Unconfirmed || has_been_purged || floor.repair.is_due() {
                continue;
            }
            let is_wanted =
                |origin: &ChangeVersion| !floor.covers(origin) && !is_retired && !may_be_evicted;
            let Some(origin) = origin.filter(is_wanted).filter(|_| row.alarms < most_alarms) else {
                *fate = Fate::Changed;
                continue;
            };
            let index = logs.iter().position(|log| *log == origin.log()).unwrap_or_default();
            let checkpoints = [before[index], after[index]];
            if checkpoints.iter().all(|it| it.is_some_and(|it| it.offset > origin.offset())) {
                *fate = Fate::Vanished;
            }
        }
        Ok(fates)
    }

    /// Returns the positions of those `keyspaces` whose samples show that rows have vanished.
    pub(crate) async fn with_vanished_rows(
        &self,
        group: &str,
        keyspaces: &[&Keyspace],
    ) -> Result<BTreeSet<usize>> {
        if !self.is_sampled() {
            return Ok(BTreeSet::new());
        }
        let fates = self.fates(group, keyspaces, &self.samples(keyspaces).await?).await?;
        let mut positions = BTreeSet::new();
        for (index, (fates, keyspace)) in fates.iter().zip(keyspaces).enumerate() {
            // A consumer may just have noticed them too.
            let is_being_restored = fates.contains(&Fate::Unconfirmed)
                && Floor::read(self.metadata(), keyspace).await?.repair.is_due();
            if is_being_restored || fates.contains(&Fate::Vanished) {
                positions.insert(index);
            }
        }
        Ok(positions)
    }
}
