//! The counts that a run reports.

use std::fmt;
use std::ops::AddAssign;

use serde::Serialize;

/// What a run did. A record can make several changes, so the parts need not add up to `records`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// Records read.
    pub records: u64,
    /// Values written, or overtaken by a newer change in the same batch.
    pub written: u64,
    /// Deletes written, or overtaken by a newer change in the same batch.
    pub deleted: u64,
    /// Changes refused, because their key already had the same or a newer version.
    pub stale: u64,
    /// Records that mean no change: heartbeats and their like, and the null after a delete.
    pub passed_over: u64,
    /// Bad records.
    pub bad: u64,
    /// Changes that were not applied, because their key is held.
    pub held: u64,
    /// The keys that are held when a run reaches its end. A key that only had a bad record passed
    /// over does not count here.
    pub held_keys: u64,
    /// The entities that are incomplete when a run reaches its end.
    pub incomplete: u64,
    /// Partitions that are stopped.
    pub stopped: u64,
    /// How often a partition was read again, because Redis had lost some of its writes.
    pub rewinds: u64,
}

impl AddAssign for Summary {
    fn add_assign(&mut self, more: Self) {
        self.records += more.records;
        self.written += more.written;
        self.deleted += more.deleted;
        self.stale += more.stale;
        self.passed_over += more.passed_over;
        self.bad += more.bad;
        self.held += more.held;
        self.held_keys += more.held_keys;
        self.incomplete += more.incomplete;
        self.stopped += more.stopped;
        self.rewinds += more.rewinds;
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { records, written, deleted, stale, passed_over, bad, .. } = self;
        write!(
            formatter,
            "{records} records: {written} written, {deleted} deleted, {stale} stale, \
             {passed_over} passed over, {bad} bad"
        )?;
        if self.held > 0 {
            write!(formatter, ", {} held", self.held)?;
        }
        Ok(())
    }
}
