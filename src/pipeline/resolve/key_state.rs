//! Computes what one change does to one key. This module does no I/O.

use std::borrow::Cow;
use std::fmt;
use std::sync::Mutex;

use anyhow::Result;
use ifnewer_connectors::{Connector, Database, DecodeError, Merge};
use ifnewer_store::{ChangeVersion, Conflict, Entry, Version};

use crate::pipeline::decode::attribute;
use crate::pipeline::decode::chunk::{Item, Kind};
use crate::runtime::lock;
use crate::view::metadata::floor::Floor;
use crate::view::partition::Partition;

/// What a key holds. The default is a key that is absent, or whose content does not matter.
#[derive(Default)]
pub(crate) struct KeyState<'a> {
    pub version: Option<Version>,
    pub origin: Option<ChangeVersion>,
    pub value: Option<Cow<'a, str>>,
    /// The bad records of this key that were skipped.
    pub missed: Vec<ChangeVersion>,
    /// The key belongs to a cache, so a missing value says nothing about the row.
    pub is_cache: bool,
    /// The row exists, but its value could not be built.
    pub is_evicted: bool,
    /// A cache has loaded what the key holds, or a migration has copied it.
    pub is_provisional: bool,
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
}

/// Why a change cannot be applied.
#[derive(Debug, Clone)]
pub(crate) enum Refusal {
    Bad(String),
    /// The change is a merge, and the value that it needs is not stored or may be outdated.
    Baseless(String),
    /// The change is a merge, and its key missed the record at this offset.
    Missed(u64),
    Conflict(Conflict),
    /// A `Conflict`, together with the key.
    KeyConflict(String, Conflict),
    /// A service that a fold needs is unavailable.
    Unavailable(String),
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
        let is_row = item.kind != Kind::Delete && !input.is_below_floor;
        if item.needs_free_id && is_row && self.holds_another_row(item) {
            let remedy = lock(connector).advice().after_shared_id;
            return Err(Refusal::Bad(format!("{SHARED_ID} {remedy}")));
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
            let is_taken_back = input.is_below_floor && self.value.is_some() || input.rewrites;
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
            Err(Refusal::Baseless(_) | Refusal::Missed(_)) if self.is_cache => (None, true),
            value => (value?, false),
        };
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

    /// Whether the key holds a row that the database had before `item`, and has not deleted.
    fn holds_another_row(&self, item: &Item) -> bool {
        let Some(stored) = self.origin.filter(|_| self.value.is_some()) else { return false };
        // A repeat has the same position. A snapshot that includes the change has a later time.
        stored.log() == item.origin.log()
            && item.origin.is_newer_than(&stored)
            && stored.position() != item.origin.position()
            && stored.source_time_us() <= item.origin.source_time_us()
    }

    /// Merges the change onto the key's value. The result is right only if every earlier record of
    /// the key was applied.
    fn merged(
        &self,
        merge: Merge,
        input: &Input<'_, '_>,
        connector: &mut dyn Connector,
    ) -> Result<Option<String>, Refusal> {
        let item = input.item;
        let offset = item.origin.offset();
        let database = Database::of(item.origin.position());
        if self.is_cache && self.value.is_none() {
            return Err(Refusal::Baseless("it changes part of a value that is not cached".into()));
        }
        let is_between = |missed: &&ChangeVersion| {
            item.origin.is_newer_than(missed)
                && self.origin.is_none_or(|origin| missed.is_newer_than(&origin))
        };
        let sequence = match item.version {
            Version::Number(number) if item.needs_predecessor => Some(number),
            _ => None,
        };
        if sequence.is_some_and(|number| self.version == number.predecessor().map(Version::Number))
        {
            // The numbers prove that nothing was missed.
        } else if let Some(missed) = self.missed.iter().find(is_between) {
            return Err(Refusal::Missed(missed.offset()));
        } else if let Some(number) = sequence {
            let stored = match self.version {
                Some(Version::Number(stored)) => format!("{:?}", stored.parts()),
                _ => "nothing".into(),
            };
            return Err(Refusal::Baseless(format!(
                "a gap in its key's sequence: it is {:?}, and follows {stored}",
                number.parts()
            )));
        } else if let Some(unread_gap) = input.partition.unread_gap()
            && (unread_gap.from..unread_gap.until).contains(&offset)
            && self.origin.map_or(merge != Merge::Columns, |origin| {
                origin.log() != item.origin.log() || origin.offset() < unread_gap.before
            })
        {
            let remedy = match merge {
                Merge::Columns => format!("; to avoid this, {}", database.large_value_remedy()),
                _ => String::new(),
            };
            return Err(Refusal::Baseless(format!(
                "it changes part of a value, and its key may have missed a record before offset {} \
                 that was compacted away or not read{remedy}",
                unread_gap.from
            )));
        }
        if input.value == attribute::UNCHANGED {
            return Ok(self.value.as_deref().map(String::from));
        }
        let merged = ifnewer_connectors::apply_merge(
            merge,
            database,
            self.value.as_deref(),
            &input.value,
            connector,
        );
        merged.map_err(|error| match error {
            DecodeError::Bad(cause) if merge == Merge::Columns => Refusal::Baseless(cause),
            DecodeError::Bad(cause) => Refusal::Bad(cause),
            DecodeError::Unavailable(what) => Refusal::Unavailable(what),
        })
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bad(cause) | Self::Baseless(cause) | Self::Unavailable(cause) => {
                formatter.write_str(cause)
            }
            Self::Missed(offset) => write!(
                formatter,
                "it changes part of a value, and its key missed the bad record at offset {offset}"
            ),
            Self::Conflict(conflict) => write!(formatter, "its key cannot be written: {conflict}"),
            Self::KeyConflict(key, conflict) => {
                write!(formatter, "the key {key:?} cannot be written: {conflict}")
            }
        }
    }
}
