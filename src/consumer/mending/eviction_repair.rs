//! Writes tombstones again after Redis has evicted keys, as it may under a `volatile-*` policy.
//! That also removes any row that came back because its tombstone was missing.
//!
//! A partition's first repair reads its deletes from the topic. From then on its tombstones are
//! remembered, so later repairs only look for them in Redis.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;
use tracing::{info, warn};

use crate::consumer::assignment::AssignedPartition;
use crate::kafka::api::Kafka;
use crate::operations::replay::{Replay, ReplayStart};
use crate::pipeline::Pipeline;
use crate::pipeline::write::expiring_keys::Shortfall;
use crate::runtime::background::Background;
use crate::runtime::clock::now_ms;
use crate::view::partition::Partition;

/// A Redis that stays full evicts all the time. So a repair is followed by a rest, which is at
/// least this long, and twice as long as a check took.
const SHORTEST_REST: Duration = Duration::from_secs(1);
const REST_AFTER_FAILURE: Duration = Duration::from_secs(5);
/// Where the topic must be read again and again, each reading waits twice as long as the last.
const FIRST_REST_FOR_ROWS: Duration = Duration::from_secs(5);
const FIRST_REST_FOR_TOO_MANY_KEYS: Duration = Duration::from_secs(600);
const LONGEST_REST: Duration = Duration::from_secs(6 * 3600);
/// After this long without a need for the topic, the rests begin at their shortest again.
const CALM: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(crate) struct EvictionRepair {
    running: Option<Repair>,
    rests_until: Option<Instant>,
    /// The readings whose expiring keys are all remembered, unless there is a shortfall.
    covered: Vec<Arc<Partition>>,
    /// When the topic was last read.
    last_reading: Option<Instant>,
    /// How many readings in a row a shortfall has caused.
    repeats: u32,
}

struct Repair {
    work: Background,
    reads_topic: bool,
    partitions: Vec<Arc<Partition>>,
    /// How many keys Redis had evicted when it began.
    evictions: u64,
    began: Instant,
    began_ms: i64,
}

impl EvictionRepair {
    pub(crate) fn tend(
        &mut self,
        pipeline: &Pipeline,
        kafka: &Arc<dyn Kafka>,
        assigned: &[AssignedPartition],
        evictions: u64,
    ) {
        let open = assigned.iter().filter(|assigned| assigned.is_reading());
        let open: Vec<_> = open.map(|assigned| assigned.partition.clone()).collect();
        for partition in &open {
            partition.recovery().notice_evictions(evictions, now_ms());
        }
        if let Some(result) = self.running.as_mut().and_then(|repair| repair.work.result())
            && let Some(repair) = self.running.take()
        {
            self.conclude(pipeline, repair, result, &open, evictions);
        }
        if self.running.is_some() || self.rests_until.is_some_and(|until| Instant::now() < until) {
            return;
        }
        self.covered.retain(|earlier| open.iter().any(|it| it.continues(earlier)));
        let mut due = open;
        due.retain(|partition| partition.recovery().evicted_since_ms.is_some());
        if !due.is_empty() {
            self.begin(pipeline, kafka, due, evictions);
        }
    }

    fn begin(
        &mut self,
        pipeline: &Pipeline,
        kafka: &Arc<dyn Kafka>,
        due: Vec<Arc<Partition>>,
        evictions: u64,
    ) {
        if let Some(shortfall) = pipeline.expiring_keys.shortfall() {
            self.read_again_if_rested(shortfall);
        }
        if self.covered.is_empty() {
            pipeline.expiring_keys.start_over();
        }
        let mut unread = due.clone();
        unread.retain(|it| !self.covered.iter().any(|earlier| it.continues(earlier)));
        let reads_topic = !unread.is_empty();
        let partitions = if reads_topic { unread } else { due };
        let pipeline = pipeline.for_second_reading();
        let work = if reads_topic {
            warn!(
                "Redis has evicted keys, perhaps tombstones; reading the topic again to restore \
                 them. Give Redis more memory"
            );
            let (kafka, partitions) = (kafka.clone(), partitions.clone());
            Background::spawn(async move || read_topic(&pipeline, &*kafka, &partitions).await)
        } else {
            Background::spawn(async move || check_redis(&pipeline).await)
        };
        let (began, began_ms) = (Instant::now(), now_ms());
        self.running = Some(Repair { work, reads_topic, partitions, evictions, began, began_ms });
    }

    /// Gives up the remembered keys, unless the last reading of the topic is too recent.
    fn read_again_if_rested(&mut self, shortfall: Shortfall) {
        let first = match shortfall {
            Shortfall::EvictedRow => FIRST_REST_FOR_ROWS,
            Shortfall::TooManyKeys => FIRST_REST_FOR_TOO_MANY_KEYS,
        };
        let rest = first.saturating_mul(2_u32.saturating_pow(self.repeats)).min(LONGEST_REST);
        let rested = self.last_reading.map_or(Duration::MAX, |ended| ended.elapsed());
        if rested >= rest {
            self.repeats = if rested > rest + CALM { 0 } else { self.repeats + 1 };
            self.covered.clear();
        }
    }

    fn conclude(
        &mut self,
        pipeline: &Pipeline,
        repair: Repair,
        result: Result<()>,
        open: &[Arc<Partition>],
        evictions: u64,
    ) {
        let now = Instant::now();
        if let Err(error) = result {
            warn!("cannot write again what Redis has evicted: {error:#}");
            self.rests_until = Some(now + REST_AFTER_FAILURE);
            return;
        }
        if repair.reads_topic {
            info!("what Redis may have evicted has been written again");
            self.covered.extend(repair.partitions.iter().cloned());
            self.last_reading = Some(now);
        } else {
            // A result is collected up to a second late, which is no work of Redis.
            let worked = (now - repair.began).saturating_sub(SHORTEST_REST);
            self.rests_until = Some(now + SHORTEST_REST.max(2 * worked));
            if pipeline.expiring_keys.shortfall().is_some() {
                return;
            }
        }
        for partition in open {
            if repair.partitions.iter().any(|repaired| partition.continues(repaired)) {
                let mut recovery = partition.recovery();
                recovery.evictions = repair.evictions;
                recovery.evicted_since_ms = None;
                recovery.notice_evictions(evictions, repair.began_ms);
            }
        }
    }
}

async fn read_topic(
    pipeline: &Pipeline,
    kafka: &dyn Kafka,
    partitions: &[Arc<Partition>],
) -> Result<()> {
    let starts = partitions.iter().map(|it| ((Some(it.topic.name.clone()), it.number), 0));
    let replay = Replay {
        from: ReplayStart::Offsets(starts.collect()),
        rate: None,
        writes_rows: pipeline.view().projection.rows_expire(),
        progress: &|_, _, _| {},
    };
    replay.run(kafka, pipeline, None).await
}

async fn check_redis(pipeline: &Pipeline) -> Result<()> {
    let restored = pipeline.expiring_keys.restore(&pipeline.writer).await?;
    if restored > 0 {
        warn!(
            "Redis had evicted {restored} tombstones, which are restored. Give Redis more memory"
        );
    }
    Ok(())
}
