//! Runs the sweeps, the repairs and the reviews of held keys, while live changes are written.
//!
//! The member that has read a TRUNCATE sweeps for it. All else is done by the member that holds the
//! topic's partition 0.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;

use crate::consumer::assignment::AssignedPartition;
use crate::kafka::api::Kafka;
use crate::operations::audit::repair_on_request;
use crate::operations::held::review;
use crate::pipeline::Pipeline;
use crate::pipeline::write::sweep::Sweeper;
use crate::runtime::background::Background;
use crate::view::metadata::floor::Floor;
use crate::view::partition::Partition;
use crate::view::topic::Topic;

/// A sweep that a command or another member has begun is left to it for this long.
const SWEEP_GRACE: Duration = Duration::from_secs(3);
const SHORTEST_REST: Duration = Duration::from_secs(2);
const REST_AFTER_FAILURE: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Chore {
    Sweep,
    Repair,
    Review,
}

/// One chore for all topics. It takes one topic at a time, so that many tables need no more
/// threads or memory than one.
#[derive(Default)]
struct Worker {
    running: Option<(Background, String, Instant)>,
    /// When each topic may have its next turn.
    resting: BTreeMap<String, Instant>,
}

#[derive(Default)]
pub(crate) struct Mender {
    workers: BTreeMap<Chore, Worker>,
    /// Since when each topic has needed a sweep that is not this member's own.
    unswept_since: BTreeMap<String, Instant>,
}

impl Mender {
    /// A chore that has failed is tried again, unless the run `must_end`.
    pub(crate) fn tend(
        &mut self,
        pipeline: &Pipeline,
        kafka: &Arc<dyn Kafka>,
        all: &[AssignedPartition],
        must_end: bool,
    ) -> Result<()> {
        for chore in [Chore::Sweep, Chore::Repair, Chore::Review] {
            if !self.workers.entry(chore).or_default().is_free(chore, must_end)? {
                continue;
            }
            let open = all.iter().map(|it| &it.partition).filter(|it| it.checkpoint().is_some());
            let due: Vec<_> = open.filter(|partition| self.is_due(chore, partition)).collect();
            let worker = self.workers.entry(chore).or_default();
            let rests_until = |it: &&Arc<Partition>| worker.resting.get(&it.topic.name).copied();
            let next = due.into_iter().min_by_key(rests_until);
            let Some(partition) =
                next.filter(|it| rests_until(it) <= Some(Instant::now())).cloned()
            else {
                continue;
            };
            let name = partition.topic.name.clone();
            let pipeline = pipeline.for_second_reading();
            let kafka = kafka.clone();
            let work = async move || chore.run(&pipeline, &*kafka, &partition).await;
            worker.running = Some((Background::spawn(work), name, Instant::now()));
        }
        Ok(())
    }

    fn is_due(&mut self, chore: Chore, partition: &Partition) -> bool {
        let topic = &partition.topic;
        match chore {
            Chore::Sweep if partition.unswept().is_some() => true,
            _ if partition.number != 0 => false,
            Chore::Sweep if topic.has_floor(Floor::needs_sweep) => {
                let since =
                    self.unswept_since.entry(topic.name.clone()).or_insert_with(Instant::now);
                since.elapsed() >= SWEEP_GRACE
            }
            Chore::Sweep => {
                self.unswept_since.remove(&topic.name);
                false
            }
            // A rebuild asks for the repair again and again until it ends.
            Chore::Repair => topic.has_floor(|it| it.repair.is_due()) && !partition.is_rebuilding(),
            Chore::Review => topic.has_floor(|floor| !floor.holds.is_empty()),
        }
    }
}

impl Worker {
    /// Collects the result of the last turn, and says whether the next one may begin.
    fn is_free(&mut self, chore: Chore, must_end: bool) -> Result<bool> {
        let Some((work, topic, began)) = &mut self.running else { return Ok(true) };
        let rest = match work.result() {
            None => return Ok(false),
            Some(Ok(())) => chore.rest_after(began.elapsed()),
            Some(Err(error)) if must_end => return Err(error.context(chore.name())),
            Some(Err(error)) => {
                tracing::error!("{} has failed, and will be tried again: {error:#}", chore.name());
                REST_AFTER_FAILURE
            }
        };
        self.resting.insert(std::mem::take(topic), Instant::now() + rest);
        self.running = None;
        Ok(true)
    }
}

impl Chore {
    fn name(self) -> &'static str {
        match self {
            Self::Sweep => "a sweep",
            Self::Repair => "a repair",
            Self::Review => "the review of the held keys",
        }
    }

    fn rest_after(self, took: Duration) -> Duration {
        match self {
            Self::Sweep => Duration::ZERO,
            Self::Repair => SHORTEST_REST.max(took),
            Self::Review => SHORTEST_REST.max(20 * took),
        }
    }

    async fn run(
        self,
        pipeline: &Pipeline,
        kafka: &dyn Kafka,
        partition: &Partition,
    ) -> Result<()> {
        let topic = &*partition.topic;
        match self {
            Self::Sweep => sweep(pipeline, partition).await?,
            Self::Repair => repair_on_request(kafka, pipeline, topic).await?,
            Self::Review => return review(&pipeline.writer, topic).await,
        }
        refresh_floors(pipeline, topic).await
    }
}

async fn sweep(pipeline: &Pipeline, partition: &Partition) -> Result<()> {
    let own = partition.unswept();
    for keyspace in &partition.topic.keyspaces {
        if own.is_some() || Floor::read(pipeline.view().metadata(), keyspace).await?.needs_sweep() {
            Sweeper::new(&pipeline.writer, keyspace, partition.tombstone_ttl()).finish().await?;
        }
    }
    if let Some((_, last)) = own {
        partition.finish_sweep(last);
    }
    Ok(())
}

/// Keeps a chore that is done from seeming due until the next checkpoint.
async fn refresh_floors(pipeline: &Pipeline, topic: &Topic) -> Result<()> {
    pipeline.view().tell_floors(topic, &pipeline.view().floors_of(topic).await?);
    Ok(())
}
