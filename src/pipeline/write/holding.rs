//! Holds the keys whose records could not be applied, and releases them when a newer record was.

use std::collections::BTreeMap;

use anyhow::Result;
use ifnewer_store::{ChangeVersion, Keyspace, Position, Version};
use xxhash_rust::xxh3::xxh3_64;

use crate::pipeline::decode::chunk::Decoded;
use crate::pipeline::decode::chunk::Role;
use crate::pipeline::resolve::batch::{Batch, Fault, Step};
use crate::pipeline::resolve::key_state::ChangeOutcome;
use crate::pipeline::resolve::refusal::Refusal;
use crate::runtime::retry::retry_while_unavailable;
use crate::view::View;
use crate::view::metadata::cut::Cut;
use crate::view::metadata::floor::Floor;
use crate::view::metadata::hold::{Hold, HoldReason, Lack, Unapplied, UnappliedRole};
use crate::view::metadata::holds::{is_row_key, record_key_name};
use crate::view::metadata::loss::LossCause;
use crate::view::partition::Partition;

/// How many newly held keys of one batch are logged one by one.
const LOGGED: usize = 5;

/// Records that some keys lack, by keyspace and by name, each key's in order.
#[derive(Default)]
pub(crate) struct NewHolds<'a>(Vec<(&'a Keyspace, BTreeMap<String, Vec<Unapplied>>)>);

impl<'a> NewHolds<'a> {
    pub(crate) fn add(&mut self, keyspace: &'a Keyspace, name: &str, unapplied: Unapplied) {
        let at = self.0.iter().position(|(own, _)| *own == keyspace).unwrap_or_else(|| {
            self.0.push((keyspace, BTreeMap::new()));
            self.0.len() - 1
        });
        self.0[at].1.entry(name.to_owned()).or_default().push(unapplied);
    }

    /// Holds the keys, except those that have had a newer record since.
    pub(crate) async fn store(self, view: &View) -> Result<()> {
        for (keyspace, records) in self.0 {
            let holds = view.metadata().holds(keyspace);
            let (names, records): (Vec<_>, Vec<_>) =
                records.iter().map(|(name, records)| (name.as_str(), records)).unzip();
            let before = KeyProgress::read(view, keyspace, &names).await?;
            let add = |index: usize, hold: &mut Hold| {
                for unapplied in records[index] {
                    hold.add(*unapplied);
                }
                before.release(index, hold);
            };
            holds.update(&names, add).await?;
            release_outdated(view, keyspace, &names).await?;
        }
        Ok(())
    }
}

/// How far some keys have come.
struct KeyProgress {
    origins: Vec<Option<ChangeVersion>>,
    floor: Floor,
}

impl KeyProgress {
    async fn read(view: &View, keyspace: &Keyspace, names: &[&str]) -> Result<Self> {
        let keys: Vec<_> = names.iter().copied().filter(|name| is_row_key(name)).collect();
        let mut heads =
            retry_while_unavailable(None, || view.store.versions(&keys)).await?.into_iter();
        let mut origins = Vec::new();
        for name in names {
            let head = if is_row_key(name) { heads.next() } else { None };
            origins.push(head.and_then(|head| head.ok()??.origin));
        }
        Ok(Self { origins, floor: Floor::read(view.metadata(), keyspace).await? })
    }

    fn release(&self, index: usize, hold: &mut Hold) {
        if let Some(origin) = &self.origins[index] {
            hold.release_through(origin);
        }
        hold.release_if(|lack| is_below_floor(lack, &self.floor));
    }
}

/// Whether the floor has removed the row that `lack` is about.
pub(crate) fn is_below_floor(lack: &Lack, floor: &Floor) -> bool {
    lack.reason != HoldReason::Foreign && floor.covers(&lack.last)
}

/// Releases those of the held `names` that Redis shows to have had a newer record.
pub(crate) async fn release_outdated(
    view: &View,
    keyspace: &Keyspace,
    names: &[&str],
) -> Result<()> {
    let progress = KeyProgress::read(view, keyspace, names).await?;
    view.metadata().holds(keyspace).update(names, |index, hold| progress.release(index, hold)).await
}

/// Holds the keys of the bad records that were passed over. `steps` are their changes.
pub(super) async fn hold_skipped(
    view: &View,
    faults: &[Fault<'_>],
    steps: &[Step<'_>],
) -> Result<()> {
    let skipped =
        |place| Unapplied { place, reason: HoldReason::Skipped, role: UnappliedRole::Cause };
    let mut new = NewHolds::default();
    for step in steps.iter().filter(|step| !step.key.is_empty() && !step.is_left_behind()) {
        new.add(step.keyspace(), step.key, skipped(step.item.origin));
    }
    for fault in faults {
        let Fault { partition, record, refusal } = fault;
        // These two leave rows wrong that no key of the record names.
        let cause = match refusal {
            Refusal::SharedId(..) => Some(LossCause::SkippedKeyChange),
            _ => (record.role == Role::Truncate).then_some(LossCause::SkippedTruncate),
        };
        if let Some(cause) = cause {
            let lost = Cut::from_iter([(partition.log, record.offset + 1)]);
            view.add_loss(&partition.topic, &lost, cause).await?;
        }
        let Some(bad) = &record.fault else { continue };
        for (keyspace, _) in partition.topic.written() {
            let mut key = String::new();
            let identity = &view.projection.identity;
            let has_key =
                bad.id.as_ref().is_some_and(|id| identity.push_key(keyspace, id, &mut key).is_ok());
            let name = if has_key { key } else { record_name(partition, record) };
            new.add(keyspace, &name, skipped(fault.place()));
        }
    }
    new.store(view).await
}

/// The name that is held for a bad record which does not show its row. A record without a key has a
/// name of its own, because no other record can replace it.
fn record_name(partition: &Partition, record: &Decoded) -> String {
    let place = || xxh3_64(format!("{}:{}", partition.log, record.offset).as_bytes());
    record_key_name(record.key_hash.unwrap_or_else(place))
}

/// Stores the holds of the steps that could not be applied.
pub(super) async fn hold_refused(view: &View, batch: &mut Batch<'_>) -> Result<()> {
    let mut new = NewHolds::default();
    let mut count = 0;
    for step in &mut batch.steps {
        let Some(held) = step.held.take() else { continue };
        let (unapplied, refusal) = *held;
        new.add(step.keyspace(), step.key, unapplied);
        if matches!(refusal, Refusal::Held(_)) {
            continue;
        }
        count += 1;
        if count <= LOGGED {
            let Step { key, partition, record, .. } = step;
            tracing::warn!(
                "the key {key:?} is held at {partition} offset {}: {refusal}",
                record.offset
            );
        }
    }
    if count > LOGGED {
        tracing::warn!("{} more keys are held", count - LOGGED);
    }
    new.store(view).await
}

/// Holds the keys whose changes tie with a stored one from another partition of their topic.
pub(super) async fn hold_ties(view: &View, batch: &Batch<'_>) -> Result<()> {
    let mut new = NewHolds::default();
    for step in &batch.steps {
        let place = step.item.origin;
        if let Some(ChangeOutcome::Stale(Version::Change(stored))) = step.outcome
            && stored.log().is_sibling_of(&place.log())
            && place.ties_with(&stored)
            && !is_copy(&place)
            && !step.is_left_behind()
        {
            let role = UnappliedRole::Cause;
            new.add(step.keyspace(), step.key, Unapplied { place, reason: HoldReason::Tied, role });
        }
    }
    new.store(view).await
}

/// Whether a change that ties with another one is the same change. Only a position shows that.
fn is_copy(change: &ChangeVersion) -> bool {
    matches!(
        change.position(),
        Position::Wal { .. } | Position::Binlog { .. } | Position::Snapshot { .. }
    )
}

/// Releases the keys that the batch has given a newer record. `floors` are those of `keyspaces`, and
/// were read after the batch was written.
pub(super) async fn release_settled(
    view: &View,
    batch: &Batch<'_>,
    keyspaces: &[&Keyspace],
    floors: &[Floor],
) -> Result<()> {
    for (&keyspace, Floor { holds: counts, .. }) in keyspaces.iter().zip(floors) {
        if counts.is_empty() {
            continue;
        }
        let has_record_keys = counts.of(HoldReason::Skipped) > 0;
        let mut applied = BTreeMap::<String, Vec<&ChangeVersion>>::new();
        for step in
            batch.steps.iter().filter(|it| it.is_settled() && std::ptr::eq(it.keyspace(), keyspace))
        {
            // A stale repeat has a late offset, and yet brings the key no further.
            let reached = match &step.outcome {
                Some(ChangeOutcome::Stale(Version::Change(stored))) => stored,
                _ => &step.item.origin,
            };
            let record_key = has_record_keys.then(|| record_name(step.partition, step.record));
            for name in std::iter::once(step.key).chain(record_key.as_deref()) {
                if counts.may_include(name) {
                    applied.entry(name.to_owned()).or_default().push(reached);
                }
            }
        }
        let (names, origins): (Vec<_>, Vec<_>) =
            applied.iter().map(|(name, origins)| (name.as_str(), origins)).unzip();
        let release = |index: usize, hold: &mut Hold| {
            for origin in origins[index] {
                hold.release_through(origin);
            }
        };
        view.metadata().holds(keyspace).update(&names, release).await?;
    }
    Ok(())
}
