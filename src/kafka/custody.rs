//! Keeps a consumer's partitions and Redis's checkpoints in step: opens the partitions, certifies
//! their progress, and opens them again when Redis may have forgotten.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::Kafka;
use super::assignment::{Assignment, Held};
use super::evictions::Mender;
use super::opening::{Opening, open};
use super::task::Task;
use crate::job::Job;
use crate::pipeline::{Partition, certify};

/// Each new reading, after the partition that stood for it.
type Opened = Vec<(Arc<Partition>, Held)>;

pub(super) struct Custody<'c> {
    job: &'c Job,
    kafka: &'c Kafka,
    opening: Vec<Task<Opened>>,
    certifying: Option<Task<u64>>,
    last_certified: Instant,
    mender: Mender,
}

impl<'c> Custody<'c> {
    pub(super) fn new(job: &'c Job, kafka: &'c Kafka) -> Self {
        let (opening, certifying, mender) = Default::default();
        Self { job, kafka, opening, certifying, last_certified: Instant::now(), mender }
    }

    /// The partitions open, if Redis answers within `patience`. Otherwise they wait, and a later
    /// [`Self::tend`] puts their readings in their places.
    pub(super) fn open(&mut self, openings: Vec<Opening>, patience: Duration) -> Result<Vec<Held>> {
        if openings.is_empty() {
            return Ok(Vec::new());
        }
        let waiting = openings.iter().map(|it| Held::waiting(it.waiting.clone(), &it.span));
        let (waiting, group) = (waiting.collect(), self.kafka.group_of(&self.job.projection.name));
        let task = Task::spawn(self.job, |job| async move {
            let held = open(&job, &group, &openings).await?;
            Ok(openings.into_iter().map(|opening| opening.waiting).zip(held).collect::<Opened>())
        });
        Ok(match task.wait(patience)? {
            Some(opened) => opened.into_iter().map(|(_, held)| held).collect(),
            None => {
                self.opening.push(task);
                waiting
            }
        })
    }

    /// Takes in the work that has ended, and says whether there is more to commit.
    pub(super) fn tend(
        &mut self,
        assignment: &mut Assignment<'_>,
        interval: Duration,
    ) -> Result<bool> {
        for task in std::mem::take(&mut self.opening) {
            let Some(opened) = task.wait(Duration::ZERO)? else {
                self.opening.push(task);
                continue;
            };
            for (_, held) in opened.into_iter().filter(|(waiting, _)| !waiting.is_revoked()) {
                assignment.replace(held)?;
            }
        }
        match &self.certifying {
            None if self.last_certified.elapsed() >= interval => self.begin_certifying(assignment),
            None => {}
            Some(task) => {
                let Some(evictions) = task.wait(Duration::ZERO)? else { return Ok(false) };
                self.certifying = None;
                self.mender.tend(self.job, self.kafka, assignment.all(), evictions);
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Certifies all that is confirmed, unless Redis takes longer than `patience`.
    pub(super) fn certify_now(&mut self, assignment: &Assignment<'_>, patience: Duration) {
        let deadline = Instant::now() + patience;
        // One that is under way could otherwise set its older offsets afterwards.
        if self.certifying.as_ref().is_none_or(|task| !matches!(task.wait(patience), Ok(None))) {
            self.begin_certifying(assignment);
            let left = deadline.saturating_duration_since(Instant::now());
            // A refusal comes again with the next attempt.
            self.certifying.take_if(|task| !matches!(task.wait(left), Ok(None)));
        }
    }

    fn begin_certifying(&mut self, assignment: &Assignment<'_>) {
        let partitions: Vec<_> =
            assignment.all().iter().map(|held| held.partition.clone()).collect();
        self.last_certified = Instant::now();
        self.certifying =
            Some(Task::spawn(self.job, |job| async move { certify(&job, &partitions).await }));
    }
}
