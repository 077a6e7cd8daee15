//! A few rows that a reading of a partition has just written, from which samples are filled.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ifnewer_store::ChangeVersion;
use tokio::time::Instant;

use crate::runtime::lock;

/// An older row may have been deleted since, and its tombstone may have expired.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(crate) struct RecentRow {
    pub key: String,
    pub key_version: u32,
    pub origin: ChangeVersion,
    pub written: Instant,
}

/// It takes rows until it is full, and again only when a sample is short of rows.
#[derive(Default)]
pub(crate) struct RecentRows {
    rows: Mutex<Vec<RecentRow>>,
    is_full: AtomicBool,
    has_shown_first: AtomicBool,
}

impl RecentRows {
    /// A partition can be the only one of its topic, so it offers enough for a whole sample.
    pub(crate) const CAPACITY: usize = super::metadata::sample::SAMPLE_SIZE;

    pub(crate) fn has_room(&self) -> bool {
        !self.is_full.load(Relaxed)
    }

    pub(crate) fn add(&self, row: RecentRow) {
        let mut rows = lock(&self.rows);
        if rows.len() < Self::CAPACITY {
            rows.push(row);
        }
        self.is_full.store(rows.len() == Self::CAPACITY, Relaxed);
    }

    /// Removes the rows of a key version.
    pub(crate) fn take(&self, key_version: u32) -> Vec<RecentRow> {
        let mut rows = lock(&self.rows);
        rows.retain(|row| row.written.elapsed() < LONGEST_WAIT);
        rows.extract_if(.., |row| row.key_version == key_version).collect()
    }

    /// Returns copies of the reading's first rows, once.
    pub(crate) fn first(&self) -> Vec<RecentRow> {
        let rows = lock(&self.rows);
        if rows.is_empty() || self.has_shown_first.swap(true, Relaxed) {
            return Vec::new();
        }
        rows.iter().filter(|row| row.written.elapsed() < LONGEST_WAIT).cloned().collect()
    }

    pub(crate) fn ask_for_more(&self) {
        self.is_full.store(false, Relaxed);
    }
}
