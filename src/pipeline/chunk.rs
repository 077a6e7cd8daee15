//! Decoded records on their way to the writer.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use ifnewer_connectors::{Merge, SnapshotEdge};
use ifnewer_store::{ChangeVersion, Condition, Version, Write};

use super::{Owned, Partition};

/// All its text is in one buffer, so that a record costs no allocation.
#[derive(Default)]
pub(crate) struct Chunk {
    pub(super) text: String,
    pub(super) items: Vec<Placed>,
    pub(super) records: Vec<Decoded>,
    pub(super) runs: Vec<Run>,
    /// The size of the records' `original`s and faults, and an allowance for what merges will read.
    pub(super) other_bytes: usize,
}

/// Consecutive records of one partition.
pub(super) struct Run {
    pub partition: Arc<Partition>,
    pub records: Range<usize>,
    /// Past the last record, and past any transaction markers known to follow it.
    pub next_offset: u64,
}

pub(crate) struct Decoded {
    pub offset: u64,
    pub timestamp_ms: i64,
    pub(super) items: Range<usize>,
    pub(super) role: Role,
    /// Of the record's key, if it has one. Only a delete, a merge and a bad record need it.
    pub key_hash: Option<u64>,
    /// Why the record is bad.
    pub(super) fault: Option<Box<str>>,
    /// Kept for the dead-letter topic, if the record is bad or may turn out to be.
    pub(super) original: Option<Box<Owned>>,
}

/// A null that directly follows the delete event of its key is skipped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Delete,
    Null,
    Other,
}

/// An item, and where its key and its value are in the chunk's text.
pub(super) struct Placed {
    pub item: Item,
    pub key: Range<usize>,
    pub value: Range<usize>,
}

/// One change of one keyspace.
#[derive(Clone, Copy)]
pub(crate) struct Item {
    pub kind: Kind,
    /// Which of the topic's keyspaces.
    pub keyspace: usize,
    pub version: Version,
    pub origin: ChangeVersion,
    pub expires_at_ms: Option<i64>,
    /// A delete whose version is a number that should rise in the order of `origin`.
    pub follows_origin: bool,
    pub needs_predecessor: bool,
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
    /// Whether the stored version is all that decides what becomes of it.
    pub(super) fn is_simple(&self) -> bool {
        self.kind == Kind::Put || self.kind == Kind::Delete && !self.follows_origin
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
        }
    }
}

impl Chunk {
    /// Says that `partition` has nothing more before `next_offset`.
    pub(super) fn reaching(partition: Arc<Partition>, next_offset: u64) -> Self {
        Self { runs: vec![Run { partition, records: 0..0, next_offset }], ..Self::default() }
    }

    /// Adds a record whose items are there already.
    pub(super) fn push(&mut self, partition: &Arc<Partition>, record: Decoded) {
        let (at, next_offset) = (self.records.len(), record.offset.saturating_add(1));
        self.records.push(record);
        match self.runs.last_mut().filter(|run| Arc::ptr_eq(&run.partition, partition)) {
            Some(run) => (run.records.end, run.next_offset) = (at + 1, next_offset),
            None => self.runs.push(Run {
                partition: partition.clone(),
                records: at..at + 1,
                next_offset,
            }),
        }
    }

    /// Makes room for `count` records like its first.
    pub(super) fn expect_alike(&mut self, count: usize) {
        self.records.reserve(count);
        self.items.reserve(self.items.len() * count);
        self.text.reserve(self.text.len() * count * 9 / 8);
    }

    /// Whether it can be written before earlier records have been confirmed.
    pub(super) fn stands_alone(&self) -> bool {
        self.records.iter().all(|record| record.fault.is_none())
            && self.items.iter().all(|placed| placed.item.is_simple())
    }

    /// Roughly the memory that it holds.
    pub(super) fn weight(&self) -> usize {
        let lists =
            self.items.len() * size_of::<Placed>() + self.records.len() * size_of::<Decoded>();
        self.text.len() + self.other_bytes + lists + size_of::<Self>()
    }
}
