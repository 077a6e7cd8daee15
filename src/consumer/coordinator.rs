//! Keeps a consumer's partitions and Redis's checkpoints in step. It opens the partitions and saves
//! their progress in tasks, so that the poll loop goes on while Redis is away.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::assignment::{AssignedPartition, Assignment};
use super::checkpoints::save_checkpoints;
use super::mending::eviction_repair::EvictionRepair;
use super::monitoring::sampler::{Sampler, seed_samples};
use super::opening::{Opening, open_partitions};
use crate::group::mapping_writers::observe_mapping;
use crate::kafka::api::Kafka;
use crate::pipeline::Pipeline;
use crate::pipeline::summary::Summary;
use crate::pipeline::write::masks::apply_masks;
use crate::runtime::task::Task;
use crate::view::metadata::known_schema::KnownSchema;
use crate::view::partition::Partition;

/// Each new reading, paired with the placeholder that was used while its partition was opening.
type Opened = Vec<(Arc<Partition>, AssignedPartition)>;

pub(crate) struct CheckpointCoordinator<'c> {
    pipeline: &'c Pipeline,
    kafka: &'c Arc<dyn Kafka>,
    opening: Vec<Task<Opened>>,
    /// The task that saves checkpoints. Its result is how many keys Redis has evicted.
    saving: Option<Task<u64>>,
    last_saved: Instant,
    /// Only the task that saves checkpoints uses it.
    sampler: Arc<Mutex<Sampler>>,
    eviction_repair: EvictionRepair,
    masking: Option<Task<()>>,
}

impl<'c> CheckpointCoordinator<'c> {
    pub(crate) fn new(pipeline: &'c Pipeline, kafka: &'c Arc<dyn Kafka>) -> Self {
        Self {
            pipeline,
            kafka,
            opening: Vec::new(),
            saving: None,
            last_saved: Instant::now(),
            sampler: Arc::default(),
            eviction_repair: EvictionRepair::default(),
            masking: None,
        }
    }

    /// Returns open partitions if Redis answers within `patience`. Otherwise they are returned as
    /// opening, and a later [`Self::tend`] replaces them.
    pub(crate) async fn open(
        &mut self,
        openings: Vec<Opening>,
        patience: Duration,
    ) -> Result<Vec<AssignedPartition>> {
        if openings.is_empty() {
            return Ok(Vec::new());
        }
        let placeholder = |it: &Opening| {
            AssignedPartition::new(it.waiting.clone(), it.offsets.earliest, it.offsets.end)
        };
        let placeholders = openings.iter().map(placeholder).collect();
        let pipeline = self.pipeline.clone();
        let group = self.kafka.group().to_owned();
        let mut task = Task::spawn(async move {
            let assigned = open_partitions(&pipeline, &group, &openings).await?;
            Ok(openings
                .into_iter()
                .map(|opening| opening.waiting)
                .zip(assigned)
                .collect::<Opened>())
        });
        match task.wait(patience).await {
            Some(opened) => Ok(opened?.into_iter().map(|(_, assigned)| assigned).collect()),
            None => {
                self.opening.push(task);
                Ok(placeholders)
            }
        }
    }

    /// Collects the results of finished tasks, and saves checkpoints once in each `interval`. It
    /// returns whether there are new checkpoints to commit.
    pub(crate) async fn tend(
        &mut self,
        assignment: &mut Assignment<'_>,
        interval: Duration,
    ) -> Result<bool> {
        for mut task in std::mem::take(&mut self.opening) {
            let Some(opened) = task.wait(Duration::ZERO).await else {
                self.opening.push(task);
                continue;
            };
            for (placeholder, assigned) in opened? {
                if !placeholder.is_revoked() {
                    assignment.replace(assigned)?;
                }
            }
        }
        let Some(task) = &mut self.saving else {
            if self.last_saved.elapsed() >= interval {
                self.begin_saving(assignment);
            }
            return Ok(false);
        };
        let Some(evictions) = task.wait(Duration::ZERO).await else { return Ok(false) };
        self.saving = None;
        self.eviction_repair.tend(self.pipeline, self.kafka, assignment.all(), evictions?);
        self.tend_masks(assignment).await?;
        Ok(true)
    }

    /// Masks stored rows in a task, while live changes are written. For each topic, the consumer
    /// that holds partition 0 does this.
    async fn tend_masks(&mut self, assignment: &Assignment<'_>) -> Result<()> {
        if let Some(task) = &mut self.masking {
            let Some(result) = task.wait(Duration::ZERO).await else { return Ok(()) };
            self.masking = None;
            result?;
        }
        let partitions = assignment.all().iter().map(|assigned| &assigned.partition);
        let due = partitions.filter(|it| it.number == 0 && it.topic.needs_masks());
        let topics: Vec<_> = due.map(|partition| partition.topic.clone()).collect();
        if !topics.is_empty() {
            let writer = self.pipeline.writer.clone();
            self.masking = Some(Task::spawn(async move {
                for topic in &topics {
                    apply_masks(&writer, topic).await?;
                }
                Ok(())
            }));
        }
        Ok(())
    }

    /// Saves checkpoints for all that is confirmed, unless Redis takes longer than `patience`.
    pub(crate) async fn save_now(&mut self, assignment: &Assignment<'_>, patience: Duration) {
        let deadline = Instant::now() + patience;
        // A task that is under way could otherwise save its older offsets afterwards.
        if self.finish_saving(deadline).await {
            self.sampler.lock().await.hurry();
            self.begin_saving(assignment);
            self.finish_saving(deadline).await;
        }
    }

    /// Returns whether no task is saving any more. A refusal by Redis is ignored here, because the
    /// next attempt meets it again.
    async fn finish_saving(&mut self, deadline: Instant) -> bool {
        if let Some(task) = &mut self.saving
            && task.wait(deadline.saturating_duration_since(Instant::now())).await.is_some()
        {
            self.saving = None;
        }
        self.saving.is_none()
    }

    fn begin_saving(&mut self, assignment: &Assignment<'_>) {
        let partitions: Vec<_> =
            assignment.all().iter().map(|assigned| assigned.partition.clone()).collect();
        let view = self.pipeline.view().clone();
        let tally = self.pipeline.tally.clone();
        let (sampler, group) = (self.sampler.clone(), self.kafka.group().to_owned());
        self.last_saved = Instant::now();
        self.saving = Some(Task::spawn(async move {
            seed_samples(&view, &partitions).await?;
            let evictions = save_checkpoints(&view, &partitions).await?;
            if sampler.lock().await.tend(&view, &group, &partitions).await {
                tally.add(Summary { rewinds: 1, ..Summary::default() });
                view.observe_floors(&partitions).await?;
            }
            KnownSchema::add_to_commits(&partitions);
            observe_mapping(&view, &partitions).await?;
            Ok(evictions)
        }));
    }
}
