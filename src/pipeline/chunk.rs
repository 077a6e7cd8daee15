//! Decoded records on their way to the writer.

use std::ops::Range;
use std::sync::Arc;

use ifnewer_connectors::{Merge, SnapshotEdge};
use ifnewer_store::{ChangeVersion, Version};

use super::Partition;

/// All its text is in one buffer, so that a record costs no allocation.
#[derive(Default)]
pub(crate) struct Chunk {
    pub(super) text: String,
    pub(super) items: Vec<Item>,
    pub(super) records: Vec<Decoded>,
    pub(super) runs: Vec<Run>,
}

/// Consecutive records of one partition.
pub(super) struct Run {
    pub partition: Arc<Partition>,
    pub records: Range<usize>,
    /// Past the last record, and past any transaction markers known to follow it.
    pub next_offset: u64,
}

pub(super) struct Decoded {
    pub offset: u64,
    pub items: Range<usize>,
    pub role: Role,
    /// Why the record is bad.
    pub fault: Option<Box<str>>,
}

/// A null that directly follows the delete event of its key is skipped. Both hold the key's hash.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Delete(u64),
    Null(u64),
    Other,
}

/// One change of one keyspace.
pub(super) struct Item {
    pub kind: Kind,
    /// Which of the topic's keyspaces.
    pub keyspace: usize,
    pub key: Range<usize>,
    pub value: Range<usize>,
    pub version: Version,
    pub origin: ChangeVersion,
    /// The version is a number that should rise in the order of `origin`.
    pub follows_origin: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Put,
    Delete,
    Merge(Merge),
    Truncate { sent_us: i64 },
    Snapshot(SnapshotEdge),
}

impl Chunk {
    /// Says that `partition` has nothing more before `next_offset`.
    pub(super) fn reaching(partition: Arc<Partition>, next_offset: u64) -> Self {
        Self { runs: vec![Run { partition, records: 0..0, next_offset }], ..Self::default() }
    }

    pub(super) fn push_text(&mut self, parts: [&str; 2]) -> Range<usize> {
        let start = self.text.len();
        self.text.extend(parts);
        start..self.text.len()
    }

    /// Whether it can be written before earlier records have been confirmed.
    pub(super) fn stands_alone(&self) -> bool {
        self.records.iter().all(|record| record.fault.is_none())
            && self.items.iter().all(|item| {
                item.kind == Kind::Put || item.kind == Kind::Delete && !item.follows_origin
            })
    }

    /// Roughly the memory that it holds.
    pub(super) fn weight(&self) -> usize {
        self.text.len()
            + self.items.len() * size_of::<Item>()
            + self.records.len() * size_of::<Decoded>()
            + 256
    }
}
