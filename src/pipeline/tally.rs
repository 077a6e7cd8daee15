//! Counts the outcomes of the records.

use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use ifnewer_store::ChangeVersion;

use super::decode::chunk::Kind;
use super::meter::Meter;
use super::resolve::batch::Batch;
use super::resolve::key_state::ChangeOutcome;
use super::resolve::repeats::RepeatSigns;
use super::summary::Summary;
use crate::config::lifetime::own_time_ms;
use crate::runtime::clock::age;
use crate::runtime::lock;
use crate::view::metadata::hold::HoldReason;
use crate::view::partition::{Partition, Pass};

/// The outcome of one change, as an observer gets it.
#[derive(Debug, Clone)]
pub(crate) struct ChangeReport {
    pub topic: String,
    /// The key that was changed. For a TRUNCATE, it is the prefix followed by `*`.
    pub key: String,
    pub value: String,
    pub origin: ChangeVersion,
    pub outcome: ChangeOutcome,
}

#[derive(Default)]
pub(crate) struct Tally {
    summary: Mutex<Summary>,
    meter: Option<Arc<Meter>>,
    repeat_signs: Mutex<RepeatSigns>,
    /// Receives a report on every change.
    observer: Option<mpsc::Sender<ChangeReport>>,
}

impl Tally {
    pub(crate) fn new(meter: Arc<Meter>, observer: Option<mpsc::Sender<ChangeReport>>) -> Self {
        Self { meter: Some(meter), observer, ..Self::default() }
    }

    pub(crate) fn is_observed(&self) -> bool {
        self.observer.is_some()
    }

    /// Whether `batch` may hold changes that are older than what Redis has.
    pub(crate) fn suspects_repeats(&self, batch: &Batch<'_>) -> bool {
        // A run without a meter reports no counts.
        self.meter.is_some() && lock(&self.repeat_signs).show_in(batch)
    }

    pub(crate) fn add_batch(&self, batch: &Batch<'_>, took: Duration) {
        lock(&self.repeat_signs).learn(batch);
        let mut summary = batch.summary;
        for step in &batch.steps {
            match step.outcome {
                Some(ChangeOutcome::Written) => summary.written += 1,
                Some(ChangeOutcome::Deleted)
                    if !step.partition.pass.is_ahead(step.record.offset) =>
                {
                    summary.deleted += 1
                }
                Some(ChangeOutcome::Held(reason)) if reason != HoldReason::Waiting => {
                    summary.held += 1
                }
                Some(
                    ChangeOutcome::Renewed | ChangeOutcome::Restated | ChangeOutcome::Stale(_),
                ) if step.partition.is_responsible_for(step.record.offset) => summary.stale += 1,
                _ => {}
            }
            if let Some(observer) = &self.observer {
                let (key, outcome) = match (step.item.kind, step.outcome) {
                    (Kind::Truncate { .. }, _) => {
                        (format!("{}*", step.keyspace().prefix()), ChangeOutcome::Deleted)
                    }
                    (_, Some(outcome)) if step.partition.pass == Pass::Whole => {
                        (step.key.to_owned(), outcome)
                    }
                    _ => continue,
                };
                let topic = step.partition.topic.name.clone();
                let value = step.merged.as_deref().unwrap_or(step.value).to_owned();
                let _ = observer.send(ChangeReport {
                    topic,
                    key,
                    value,
                    origin: step.item.origin,
                    outcome,
                });
            }
        }
        if let Some(meter) = &self.meter {
            let is_live = batch.partitions().all(Partition::is_live);
            meter.add_batch(&summary, is_live, took, delay(batch));
        }
        self.add(summary);
    }

    pub(crate) fn add(&self, more: Summary) {
        if let Some(meter) = &self.meter {
            meter.rewinds.increment(more.rewinds);
        }
        *lock(&self.summary) += more;
    }

    /// Counts those of `partitions` that are stopped.
    pub(crate) fn add_stopped<'a>(&self, partitions: impl Iterator<Item = &'a Partition>) {
        let stopped = partitions.filter(|partition| partition.is_stopped()).count() as u64;
        self.add(Summary { stopped, ..Summary::default() });
    }

    pub(crate) fn summary(&self) -> Summary {
        *lock(&self.summary)
    }
}

/// How long ago the first change that the batch wrote was made.
fn delay(batch: &Batch<'_>) -> Option<Duration> {
    let is_written =
        |outcome| matches!(outcome, Some(ChangeOutcome::Written | ChangeOutcome::Deleted));
    let origin = &batch.steps.iter().find(|step| is_written(step.outcome))?.item.origin;
    own_time_ms(origin).map(age)
}
