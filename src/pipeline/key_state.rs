//! What one change does to one key. It does no I/O.

use std::borrow::Cow;
use std::sync::Mutex;

use ifnewer_connectors::{Connector, DecodeError, Merge};
use ifnewer_store::{ChangeVersion, Conflict, Entry, Version};

use super::{Fate, Item, Kind, Partition};
use crate::lock;

/// What a key holds. The default is a key that is absent, or whose content does not matter.
#[derive(Default)]
pub(crate) struct KeyState<'a> {
    pub version: Option<Version>,
    pub origin: Option<ChangeVersion>,
    pub value: Option<Cow<'a, str>>,
    /// Bad records of this key that were passed over.
    pub missed: Vec<ChangeVersion>,
    /// It is a cache's, so that a key without a value says nothing about the row.
    pub is_cache: bool,
    /// There is a row, whose value could not be built.
    pub is_evicted: bool,
}

pub(crate) struct Input<'a, 'i> {
    pub item: &'i Item,
    pub value: Cow<'a, str>,
    pub partition: &'i Partition,
    /// A TRUNCATE or a prune has removed the row, so that it is written as a delete.
    pub is_below_floor: bool,
    /// A delete that writes its tombstone again if that is there already.
    pub renews: bool,
    /// It replaces what has its own version.
    pub rewrites: bool,
}

/// Why a change cannot be applied.
#[derive(Debug, Clone)]
pub(crate) enum Refusal {
    Bad(String),
    /// It is a merge, and what it needs is not stored, or may be outdated.
    Baseless(String),
    /// It is a merge, and its key missed an earlier record.
    Missed(u64),
    Conflict(Conflict),
    /// Something that a fold needs is away.
    Unavailable(String),
}

impl<'a> KeyState<'a> {
    pub(super) fn stored(entry: Option<&'a Entry>) -> Self {
        let (origin, value) = entry
            .map(|entry| (entry.origin, entry.value.as_deref().map(Cow::Borrowed)))
            .unwrap_or_default();
        Self { version: entry.map(|entry| entry.version), origin, value, ..Self::default() }
    }

    pub(crate) fn apply(
        &mut self,
        input: Input<'a, '_>,
        connector: &Mutex<Box<dyn Connector>>,
    ) -> Result<Fate, Refusal> {
        let item = input.item;
        if let Some(current) = self.version
            && !item.version.is_newer_than(&current).map_err(Refusal::Conflict)?
        {
            // A row that was written before its floor was known is taken back.
            let is_taken_back = input.is_below_floor && self.value.is_some() || input.rewrites;
            let is_renewed = input.renews && self.value.is_none();
            if item.version != current || !(is_taken_back || is_renewed) {
                let is_later = self.origin.is_some_and(|origin| item.origin.is_newer_than(&origin));
                if item.follows_origin && is_later && self.value.is_some() {
                    return Err(Refusal::Bad(
                        "the delete carries a lower version than the row that it deletes, so it \
                         lacks the old row; run ALTER TABLE … REPLICA IDENTITY FULL"
                            .into(),
                    ));
                }
                return Ok(Fate::Stale(current));
            }
            if is_renewed {
                return Ok(Fate::Renewed);
            }
        }
        if let (Some(current), Some(_)) = (self.version, &self.value)
            && input.partition.pass.is_ahead(item.origin.offset())
        {
            return Ok(Fate::Stale(current));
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
        (self.version, self.origin) = (Some(item.version), Some(item.origin));
        Ok(if self.value.is_some() { Fate::Written } else { Fate::Deleted })
    }

    /// A merge is right only if every earlier record of the key was applied.
    fn merged(
        &self,
        merge: Merge,
        input: &Input<'_, '_>,
        connector: &mut dyn Connector,
    ) -> Result<Option<String>, Refusal> {
        let (item, offset) = (input.item, input.item.origin.offset());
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
        } else if let Some(doubt) = input.partition.doubt()
            && (doubt.from..doubt.until).contains(&offset)
            && self.origin.map_or(merge != Merge::Columns, |origin| {
                origin.log() != item.origin.log() || origin.offset() < doubt.before
            })
        {
            return Err(Refusal::Baseless(format!(
                "it changes part of a value, and its key may have missed a record before offset {} \
                 that was compacted away or not read (for PostgreSQL, REPLICA IDENTITY FULL avoids this)",
                doubt.from
            )));
        } else if self.version.is_none() && input.partition.topic.is_incomplete() {
            return Err(Refusal::Baseless(
                "it changes part of a value that Redis may have lost".into(),
            ));
        }
        merge.apply(self.value.as_deref(), &input.value, connector).map_err(|error| match error {
            DecodeError::Bad(cause) if merge == Merge::Columns => Refusal::Baseless(cause),
            DecodeError::Bad(cause) => Refusal::Bad(cause),
            DecodeError::Unavailable(what) => Refusal::Unavailable(what),
        })
    }
}
