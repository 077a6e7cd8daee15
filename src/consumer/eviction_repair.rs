//! Writes tombstones again after Redis has evicted keys, as it may under a `volatile-*` policy.
//! That also removes any row that came back because its tombstone was missing.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;
use tracing::{info, warn};

use super::assignment::AssignedPartition;
use crate::kafka::api::Kafka;
use crate::operations::replay::{Replay, ReplayStart};
use crate::pipeline::Pipeline;
use crate::runtime::background::Background;
use crate::view::partition::Partition;

/// A Redis that stays full evicts all the time, so each reading waits longer than the last.
const FIRST_REST: Duration = Duration::from_secs(5);
const LONGEST_REST: Duration = Duration::from_secs(6 * 3600);

#[derive(Default)]
pub(crate) struct EvictionRepair {
    running: Option<Background>,
    /// When the last repair ended, and how long the next one waits.
    rest: Option<(Instant, Duration)>,
}

impl EvictionRepair {
    pub(crate) fn tend(
        &mut self,
        pipeline: &Pipeline,
        kafka: &Arc<dyn Kafka>,
        assigned: &[AssignedPartition],
        evictions: u64,
    ) {
        if let Some(running) = &mut self.running {
            let Some(result) = running.result() else { return };
            match result {
                Ok(()) => info!("what Redis may have evicted has been written again"),
                Err(error) => warn!("cannot write again what Redis has evicted: {error:#}"),
            }
            let last = self.rest.map(|(_, rest)| rest);
            let rest = last.map_or(FIRST_REST, |last| (2 * last).min(LONGEST_REST));
            self.running = None;
            self.rest = Some((Instant::now(), rest));
        }
        if self.rest.is_some_and(|(since, rest)| since.elapsed() < rest) {
            return;
        }
        let open = assigned
            .iter()
            .filter(|assigned| assigned.is_reading())
            .map(|assigned| &assigned.partition);
        let mut due: Vec<_> =
            open.filter(|it| it.recovery().evictions != evictions).cloned().collect();
        if evictions == 0 {
            for partition in due.drain(..) {
                partition.recovery().evictions = 0;
            }
        }
        if due.is_empty() {
            self.rest = None;
            return;
        }
        warn!(
            "Redis has evicted keys, perhaps tombstones; reading the topic again to restore them. \
             Give Redis more memory"
        );
        let pipeline = pipeline.for_second_reading();
        let kafka = kafka.clone();
        let work = async move || repair(&pipeline, &*kafka, &due, evictions).await;
        self.running = Some(Background::spawn(work));
    }
}

async fn repair(
    pipeline: &Pipeline,
    kafka: &dyn Kafka,
    partitions: &[Arc<Partition>],
    evictions: u64,
) -> Result<()> {
    let starts = partitions.iter().map(|it| ((Some(it.topic.name.clone()), it.number), 0));
    let replay = Replay {
        from: ReplayStart::Offsets(starts.collect()),
        rate: None,
        writes_rows: pipeline.view().projection.rows_expire(),
        progress: &|_, _, _| {},
    };
    replay.run(kafka, pipeline, None).await?;
    for partition in partitions {
        partition.recovery().evictions = evictions;
    }
    Ok(())
}
