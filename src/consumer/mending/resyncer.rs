//! Resyncs the entities that are incomplete or have held keys, beside the poll loop.
//!
//! The member that has partition 0 of an entity's topic does this. A resync that is under way goes
//! on after a rebalance, and its lock keeps the next owner from repeating it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;
use tracing::{error, warn};

use crate::consumer::assignment::AssignedPartition;
use crate::kafka::api::Kafka;
use crate::operations::resync::Resync;
use crate::operations::resync::mending::Attempts;
use crate::pipeline::Pipeline;
use crate::runtime::background::Background;
use crate::runtime::lock;

/// The least time between two rounds.
const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Resyncer {
    round: Option<Background>,
    last_round: Option<Instant>,
    /// The attempts for each entity that needs a resync.
    attempts: Arc<Mutex<BTreeMap<String, Attempts>>>,
}

fn entities_in_need(pipeline: &Pipeline, assigned: &[AssignedPartition]) -> BTreeSet<String> {
    let projection = &pipeline.view().projection;
    if projection.settings.resync.is_none() {
        return BTreeSet::new();
    }
    let partitions = assigned.iter().map(|assigned| &assigned.partition);
    let in_need = partitions.filter(|it| it.number == 0 && it.topic.needs_resync());
    in_need.map(|partition| projection.identity.entity_of(&partition.topic.name)).collect()
}

impl Resyncer {
    /// Begins the next round, if the last one has ended and some entity needs one.
    pub(crate) fn tend(
        &mut self,
        pipeline: &Pipeline,
        kafka: &Arc<dyn Kafka>,
        assigned: &[AssignedPartition],
    ) {
        if let Some(round) = &mut self.round {
            let Some(result) = round.result() else { return };
            if let Err(error) = result {
                error!("the resync has failed: {error:#}");
            }
            self.round = None;
            self.last_round = Some(Instant::now());
        }
        let Some(settings) = &pipeline.view().projection.settings.resync else { return };
        if self.last_round.is_some_and(|last| last.elapsed() < INTERVAL) {
            return;
        }
        let entities = entities_in_need(pipeline, assigned);
        lock(&self.attempts).retain(|entity, _| entities.contains(entity));
        if entities.is_empty() {
            return;
        }
        let (kafka, writer) = (kafka.clone(), pipeline.writer.clone());
        let (settings, all_attempts) = (settings.clone(), self.attempts.clone());
        self.round = Some(Background::spawn(async move || {
            for entity in &entities {
                let resync = Resync {
                    kafka: &*kafka,
                    writer: &writer,
                    settings: &settings,
                    entity,
                    progress: &|_, _, _| {},
                };
                let mut attempts = lock(&all_attempts).get(entity).cloned().unwrap_or_default();
                if let Err(error) = resync.mend(&mut attempts).await {
                    warn!("the resync of {entity} has failed, and will be tried again: {error:#}");
                }
                lock(&all_attempts).insert(entity.clone(), attempts);
            }
            Ok(())
        }));
    }

    /// Whether a run that must end has nothing more to wait for.
    pub(crate) fn is_done(&self, pipeline: &Pipeline, assigned: &[AssignedPartition]) -> bool {
        let attempts = lock(&self.attempts);
        let has_given_up = |entity| attempts.get(entity).is_some_and(Attempts::are_exhausted);
        self.round.is_none() && entities_in_need(pipeline, assigned).iter().all(has_given_up)
    }
}
