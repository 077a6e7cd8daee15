//! Decoded records on their way to the writer.

use std::num::NonZero;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use ifnewer_connectors::{Merge, SnapshotEdge};
use ifnewer_store::consumer::Partitioning;
use ifnewer_store::{ChangeVersion, Condition, Number, Position, Version, Write};

use super::owned_record::OwnedRecord;
use crate::view::metadata::floor::Floor;
use crate::view::metadata::known_schema::SchemaNews;
use crate::view::metadata::truncate::{Truncate, TruncateState};
use crate::view::partition::Partition;

/// Some decoded records. All their text is in one buffer, so that a record costs no allocation.
#[derive(Default)]
pub(crate) struct Chunk {
    pub(crate) text: String,
    pub(crate) items: Vec<Placed>,
    pub(crate) records: Vec<Decoded>,
    pub(crate) runs: Vec<Run>,
    /// The size of the records' `original`s, faults and news, and an allowance for each merge.
    pub(crate) other_bytes: usize,
}

/// Consecutive records of one partition.
pub(crate) struct Run {
    pub partition: Arc<Partition>,
    pub records: Range<usize>,
    /// Past the last record, and past any transaction markers known to follow it.
    pub next_offset: u64,
}

pub(crate) struct Decoded {
    pub offset: u64,
    pub timestamp_ms: i64,
    pub(crate) items: Range<usize>,
    pub(crate) role: Role,
    /// The hash of the record's key, if it has one.
    pub key_hash: Option<u64>,
    /// Why the record is bad.
    pub(crate) fault: Option<Box<BadRecord>>,
    /// Kept for the dead-letter topic, if the record is bad or may turn out to be.
    pub(crate) original: Option<Box<OwnedRecord>>,
    /// What the record shows that its decoder did not know. The writer must check this before it
    /// writes the record.
    pub(crate) schema_news: Box<[SchemaNews]>,
}

/// A record that could not be decoded or mapped.
pub(crate) struct BadRecord {
    pub cause: String,
    /// The id of its row, if the record shows that.
    pub id: Option<String>,
}

/// A null that directly follows the delete event of its key is skipped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Delete,
    Null,
    Truncate,
    Other,
}

/// An item, and where its key and its value are in the chunk's text.
pub(crate) struct Placed {
    pub item: Item,
    pub key: Range<usize>,
    pub value: Range<usize>,
}

/// One change of one keyspace.
#[derive(Clone, Copy)]
pub(crate) struct Item {
    pub kind: Kind,
    /// The index of the keyspace among those of the topic.
    pub keyspace: usize,
    pub version: Version,
    pub origin: ChangeVersion,
    pub expires_at_ms: Option<i64>,
    /// The partitioning under which its record lies in its key's home, if it does.
    pub home: Option<Partitioning>,
    /// A hash of the name of its table, if the record has one.
    pub table: Option<NonZero<u32>>,
    /// A delete whose version is a number that should rise in the order of `origin`.
    pub follows_origin: bool,
    pub needs_predecessor: bool,
    pub needs_free_id: bool,
    /// A delete whose row is kept for the change that gives it a new primary key.
    pub keeps_row: bool,
    /// A delete of an old key that must wait until the new key has the row.
    pub follows_row: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Put,
    Delete,
    Merge(Merge),
    Truncate { sent_us: i64 },
    Snapshot(SnapshotEdge),
}

impl Item {
    /// Whether the stored version alone decides the item's outcome.
    pub(crate) fn is_simple(&self) -> bool {
        match self.kind {
            Kind::Put => !self.needs_free_id,
            Kind::Delete => {
                !self.follows_origin && !self.is_unversioned_delete() && !self.keeps_row
            }
            _ => false,
        }
    }

    /// Whether it is a partial change of a row that had another primary key until now.
    pub(crate) fn needs_former_row(&self) -> bool {
        self.needs_free_id && self.kind == Kind::Merge(Merge::Columns)
    }

    pub(crate) fn is_unversioned_delete(&self) -> bool {
        self.kind == Kind::Delete && self.version == Number::LOWEST.into()
    }

    pub(crate) fn is_snapshot_row(&self) -> bool {
        matches!(self.origin.position(), Position::Snapshot { .. })
    }

    /// Whether the item shows that its row exists, although its number is not above the `stored`
    /// one. An unchanged row that is sent again does that.
    pub(crate) fn restates(&self, stored: &Version) -> bool {
        self.kind == Kind::Put
            && matches!(self.version, Version::Number(_))
            && (self.version == *stored
                || self.is_snapshot_row() && stored.is_newer_than(&self.version) == Ok(true))
    }

    /// Returns the item as a TRUNCATE, or `None` for any other change.
    pub(crate) fn truncate(&self) -> Option<Truncate> {
        let Kind::Truncate { sent_us } = self.kind else { return None };
        let state = TruncateState { sent_us, swept: false, table: self.table };
        Some(Truncate { place: self.origin, state })
    }

    /// Whether a TRUNCATE or a prune has removed its row.
    pub(crate) fn is_below(&self, floor: &Floor) -> bool {
        floor.removes(&self.origin, self.table)
    }

    pub(crate) fn is_merge(&self) -> bool {
        matches!(self.kind, Kind::Merge(_))
    }

    pub(crate) fn has_expired(&self, now_ms: i64) -> bool {
        self.expires_at_ms.is_some_and(|expiry| expiry <= now_ms)
    }

    /// The write that leaves `key` at this item with `value`, or deleted if that has expired.
    pub(crate) fn write<'a>(
        &'a self,
        key: &'a str,
        value: Option<&'a str>,
        condition: Condition<'a>,
        tombstone_ttl: Duration,
        now_ms: i64,
    ) -> Write<'a> {
        let value = value.filter(|_| !self.has_expired(now_ms));
        let left = self.expires_at_ms.map(|expiry| Duration::from_millis(expiry.abs_diff(now_ms)));
        let ttl = if value.is_some() { left } else { Some(tombstone_ttl) };
        Write {
            key,
            value,
            version: self.version,
            origin: Some(&self.origin),
            writer: None,
            evicts: false,
            ttl,
            fence: tombstone_ttl,
            condition,
            home: self.home,
        }
    }
}

impl Chunk {
    /// Creates an empty chunk which says that `partition` has no more records before `next_offset`.
    pub(crate) fn reaching(partition: Arc<Partition>, next_offset: u64) -> Self {
        Self { runs: vec![Run { partition, records: 0..0, next_offset }], ..Self::default() }
    }

    /// Adds a record whose items are there already.
    pub(crate) fn push(&mut self, partition: &Arc<Partition>, record: Decoded) {
        let at = self.records.len();
        let next_offset = record.offset.saturating_add(1);
        self.records.push(record);
        match self.runs.last_mut().filter(|run| Arc::ptr_eq(&run.partition, partition)) {
            Some(run) => {
                run.records.end = at + 1;
                run.next_offset = next_offset;
            }
            None => self.runs.push(Run {
                partition: partition.clone(),
                records: at..at + 1,
                next_offset,
            }),
        }
    }

    /// Reserves room for `count` more records of the size of the first one.
    pub(crate) fn expect_alike(&mut self, count: usize) {
        self.records.reserve(count);
        self.items.reserve(self.items.len() * count);
        self.text.reserve(self.text.len() * count * 9 / 8);
    }

    /// Whether the chunk can be written before earlier records have been confirmed.
    pub(crate) fn stands_alone(&self) -> bool {
        self.records.iter().all(|record| record.fault.is_none() && record.schema_news.is_empty())
            && self.items.iter().all(|placed| placed.item.is_simple())
    }

    /// Returns roughly how many bytes of memory the chunk holds.
    pub(crate) fn weight(&self) -> usize {
        let lists =
            self.items.len() * size_of::<Placed>() + self.records.len() * size_of::<Decoded>();
        self.text.len() + self.other_bytes + lists + size_of::<Self>()
    }
}
