//! Computes what one change does to one key. This module does no I/O.

mod merge;

use std::borrow::Cow;
use std::sync::Mutex;

use anyhow::Result;
use ifnewer_connectors::{Connector, Database};
use ifnewer_store::{ChangeVersion, Entry, Version};

use super::refusal::Refusal;
use crate::pipeline::decode::chunk::{Item, Kind};
use crate::runtime::lock;
use crate::view::metadata::floor::Floor;
use crate::view::metadata::hold::{Hold, HoldReason};
use crate::view::partition::Partition;

/// What a key holds. The default is a key that is absent, or whose content does not matter.
#[derive(Default)]
pub(crate) struct KeyState<'a> {
    pub version: Option<Version>,
    pub origin: Option<ChangeVersion>,
    pub value: Option<Cow<'a, str>>,
    /// The records that the key is known to lack.
    pub hold: Hold,
    /// Bad records that had the same record key, and that `hold` does not list.
    pub missed: Vec<ChangeVersion>,
    /// The key belongs to a cache, so a missing value says nothing about the row.
    pub is_cache: bool,
    /// The row exists, but its value could not be built.
    pub is_evicted: bool,
    /// A cache has loaded what the key holds, or a migration has copied it.
    pub is_provisional: bool,
    /// Redis has a row that counts as removed, and that a sweep may already have passed.
    pub has_unswept_row: bool,
}

pub(crate) struct Input<'a, 'i> {
    pub item: &'i Item,
    pub value: Cow<'a, str>,
    pub partition: &'i Partition,
    /// A TRUNCATE or a prune has removed the row, so that it is written as a delete.
    pub is_below_floor: bool,
    /// The floor of its keyspace, if there is one.
    pub floor: Option<&'i Floor>,
    /// The change is a delete that writes its tombstone again if the key already has it.
    pub renews: bool,
    /// The change replaces a stored entry that has the same version.
    pub rewrites: bool,
    /// The row that the change has moved from another primary key, if it is at hand.
    pub former_row: Option<&'i str>,
}

/// What a change has done to its key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ChangeOutcome {
    Written,
    Deleted,
    /// A tombstone was written again, which restarts its time to live.
    Renewed,
    /// A row was sent again with a version number that is not newer. The key now has this record as
    /// its origin.
    Restated,
    Stale(Version),
    /// The change was not applied, and its key is held.
    Held(HoldReason),
}

/// The cause for refusing a row that moves onto another row's id. The other row's delete follows,
/// and would remove the row that has just arrived.
const SHARED_ID: &str = "an update moves a row to an id that another row still has, as a \
    deferrable key allows. The records that follow would lose a row. Pass over such records, and \
    then";

impl<'a> KeyState<'a> {
    pub(crate) fn stored(entry: Option<&'a Entry>) -> Self {
        let (origin, value) = entry
            .map(|entry| (entry.origin, entry.value.as_deref().map(Cow::Borrowed)))
            .unwrap_or_default();
        let is_provisional = entry.is_some_and(|entry| entry.is_provisional);
        Self {
            version: entry.map(|entry| entry.version),
            origin,
            value,
            is_provisional,
            ..Self::default()
        }
    }

    pub(crate) fn apply(
        &mut self,
        input: Input<'a, '_>,
        connector: &Mutex<Box<dyn Connector>>,
    ) -> Result<ChangeOutcome, Refusal> {
        let item = input.item;
        // A loader that could not know the scheme has stored a number. The key counts as empty.
        if self.is_provisional
            && let (Some(Version::Number(_)), Version::Change(_)) = (self.version, item.version)
        {
            self.version = None;
            self.origin = None;
            self.value = None;
        }
        // A row that a sweep has yet to reach counts as removed.
        if let Some((floor, stored)) = input.floor.zip(self.origin)
            && floor.needs_sweep()
            && floor.covers(&stored)
        {
            self.has_unswept_row |= self.value.take().is_some();
        }
        let is_row = item.kind != Kind::Delete && !input.is_below_floor;
        if item.needs_free_id
            && is_row
            && let Some(other) = self.another_row(item)
            && !self.may_have_missed_unread(&input)
        {
            let remedy = lock(connector).advice().after_shared_id;
            return Err(Refusal::SharedId(format!("{SHARED_ID} {remedy}"), Box::new(other)));
        }
        let (version, mut is_newer) = self.rank(item)?;
        if let (Some(current @ Version::Number(_)), Some(stored)) = (self.version, self.origin) {
            let is_later = item.origin.is_newer_than(&stored);
            let was_removed = input.floor.is_some_and(|floor| floor.covers(&stored));
            if input.is_below_floor && !is_later && !was_removed && self.value.is_some() {
                // The row has come back since this record, whatever their numbers say.
                return Ok(ChangeOutcome::Stale(current));
            }
            if is_later && !input.is_below_floor && item.restates(&current) {
                let is_same_snapshot_row = item.is_snapshot_row() && version == current;
                if self.value.is_some() {
                    // The origin tells `prune` that the row still exists.
                    self.origin = Some(item.origin);
                    if is_same_snapshot_row {
                        self.value = Some(input.value);
                    }
                    return Ok(ChangeOutcome::Restated);
                }
                is_newer = was_removed || is_same_snapshot_row;
            }
        }
        if let Some(current) = self.version.filter(|_| !is_newer) {
            // A row that was written before its floor was known is removed again.
            let has_row = self.value.is_some() || self.has_unswept_row;
            let is_taken_back = input.is_below_floor && has_row || input.rewrites;
            let is_renewed = input.renews && self.value.is_none();
            if version != current || !(is_taken_back || is_renewed) {
                let is_later = self.origin.is_some_and(|origin| item.origin.is_newer_than(&origin));
                if item.follows_origin && is_later && self.value.is_some() {
                    return Err(Refusal::Bad(format!(
                        "the delete carries a lower version than the row that it deletes, so it \
                         lacks the old row; {}",
                        Database::of(item.origin.position()).old_row_remedy()
                    )));
                }
                return Ok(ChangeOutcome::Stale(current));
            }
            if is_renewed {
                return Ok(ChangeOutcome::Renewed);
            }
        }
        if let (Some(current), Some(_)) = (self.version, &self.value)
            && input.partition.pass.is_ahead(item.origin.offset())
        {
            return Ok(ChangeOutcome::Stale(current));
        }
        let value = match item.kind {
            _ if input.is_below_floor => Ok(None),
            Kind::Put => Ok(Some(input.value)),
            Kind::Merge(merge) => self
                .merged(merge, &input, &mut **lock(connector))
                .map(|value| value.map(Cow::Owned)),
            _ => Ok(None),
        };
        (self.value, self.is_evicted) = match value {
            Err(Refusal::Baseless(_) | Refusal::Held(_)) if self.is_cache => (None, true),
            value => (value?, false),
        };
        self.has_unswept_row = false;
        self.version = Some(version);
        self.origin = Some(item.origin);
        Ok(if self.value.is_some() { ChangeOutcome::Written } else { ChangeOutcome::Deleted })
    }

    /// The version that `item` gives the key, and whether it is newer than what the key holds.
    fn rank(&self, item: &Item) -> Result<(Version, bool), Refusal> {
        let Some(current) = self.version else { return Ok((item.version, true)) };
        let is_newer = item.version.is_newer_than(&current).map_err(Refusal::Conflict)?;
        if !item.is_unversioned_delete() {
            return Ok((item.version, is_newer));
        }
        // The log orders such a delete. It keeps the row's version, so that a repeat of the row is
        // stale and the row's next version is not.
        match self.origin {
            Some(origin) if origin == item.origin => Ok((current, false)),
            Some(origin) if item.origin.is_newer_than(&origin) => Ok((current, true)),
            None if self.value.is_some() => Err(Refusal::Bad(
                "a null value has no version, and an application wrote the stored row, so the two \
                 cannot be ordered. Send the delete as an event with a version, and set delete_when"
                    .into(),
            )),
            _ => Ok((item.version, false)),
        }
    }

    /// The origin of the key's row, if the database had that row before `item` and has not deleted it.
    fn another_row(&self, item: &Item) -> Option<ChangeVersion> {
        let stored = self.origin.filter(|_| self.value.is_some())?;
        // A repeat has the same position. A snapshot that includes the change has a later time.
        let is_another = stored.log() == item.origin.log()
            && item.origin.is_newer_than(&stored)
            && stored.position() != item.origin.position()
            && stored.source_time_us() <= item.origin.source_time_us();
        is_another.then_some(stored)
    }
}
