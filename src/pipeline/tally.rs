//! Counts what became of the records.

use std::fmt;
use std::ops::AddAssign;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use ifnewer_store::{ChangeVersion, Version};
use serde::Serialize;

use super::{Batch, Kind, Partition, Pass};
use crate::lifetime::{age, own_time_ms};
use crate::metrics::Meter;

/// What a run did. A record can make several changes, so the parts need not add up to `records`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// Records read.
    pub records: u64,
    /// Values written, or overtaken by a newer change in the same batch.
    pub written: u64,
    /// The same for deletes.
    pub deleted: u64,
    /// Changes refused, because their key held one as new.
    pub stale: u64,
    /// Records that mean no change: heartbeats and their like, and the null after a delete.
    pub passed_over: u64,
    /// Bad records.
    pub bad: u64,
    /// Partitions that are stopped.
    pub stopped: u64,
    /// How often a partition was read again, because Redis had forgotten some of it.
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
        self.stopped += more.stopped;
        self.rewinds += more.rewinds;
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { records, written, deleted, stale, passed_over, bad, .. } = self;
        write!(
            formatter,
            "{records} records: {written} written, {deleted} deleted, {stale} stale, {passed_over} passed over, {bad} bad"
        )
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fate {
    Written,
    Deleted,
    /// A tombstone got a new lease of life.
    Renewed,
    Stale(Version),
}

/// What became of one change.
#[derive(Debug, Clone)]
pub(crate) struct Verdict {
    pub topic: String,
    /// For a TRUNCATE, the prefix and `*`.
    pub key: String,
    pub value: String,
    pub origin: ChangeVersion,
    pub fate: Fate,
}

#[derive(Default)]
pub(crate) struct Tally {
    summary: Mutex<Summary>,
    meter: Option<Arc<Meter>>,
    /// Gets the verdict on every change.
    witness: Option<mpsc::Sender<Verdict>>,
}

impl Tally {
    pub(crate) fn new(meter: Arc<Meter>, witness: Option<mpsc::Sender<Verdict>>) -> Self {
        Self { summary: Mutex::default(), meter: Some(meter), witness }
    }

    pub(super) fn is_witnessed(&self) -> bool {
        self.witness.is_some()
    }

    pub(super) fn add_batch(&self, batch: &Batch<'_>, took: Duration) {
        let (mut summary, mut ties) = (batch.summary, Vec::new());
        for step in &batch.steps {
            match step.fate {
                Some(Fate::Written) => summary.written += 1,
                Some(Fate::Deleted) if !step.partition.pass.is_ahead(step.record.offset) => {
                    summary.deleted += 1
                }
                Some(Fate::Renewed) if step.partition.pass == Pass::Whole => summary.stale += 1,
                Some(Fate::Stale(stored)) if step.partition.pass == Pass::Whole => {
                    summary.stale += 1;
                    ties.extend(matches!(stored, Version::Change(stored) if step.item.origin.ties_with(&stored)).then_some(step));
                }
                _ => {}
            }
            if let Some(witness) = &self.witness {
                let (key, fate) = match (step.item.kind, step.fate) {
                    (Kind::Truncate { .. }, _) => {
                        (format!("{}*", step.keyspace().prefix()), Fate::Deleted)
                    }
                    (_, Some(fate)) if step.partition.pass == Pass::Whole => {
                        (step.key.to_owned(), fate)
                    }
                    _ => continue,
                };
                let (topic, value) = (
                    step.partition.topic.name.clone(),
                    step.merged.as_deref().unwrap_or(step.value).to_owned(),
                );
                let _ = witness.send(Verdict { topic, key, value, origin: step.item.origin, fate });
            }
        }
        if let Some(first) = ties.first() {
            tracing::warn!(
                "{} changes tie with a stored one from another partition or topic, and were \
                 refused; the first is at {} offset {}. Unless they are copies, snapshot their rows again",
                ties.len(),
                first.partition,
                first.record.offset
            );
        }
        if let Some(meter) = &self.meter {
            let is_live = batch.partitions().all(Partition::is_live);
            meter.add_batch(&summary, is_live, took, delay(batch));
        }
        self.add(summary);
    }

    pub(crate) fn add(&self, more: Summary) {
        self.meter.iter().for_each(|meter| meter.rewinds.increment(more.rewinds));
        *crate::lock(&self.summary) += more;
    }

    pub(crate) fn summary(&self) -> Summary {
        *crate::lock(&self.summary)
    }
}

/// How long ago the first change that the batch wrote was made.
fn delay(batch: &Batch<'_>) -> Option<Duration> {
    let is_written = |fate| matches!(fate, Some(Fate::Written | Fate::Deleted));
    let origin = &batch.steps.iter().find(|step| is_written(step.fate))?.item.origin;
    own_time_ms(origin).map(age)
}
