//! Fills new key versions from the beginning of a consumer's partitions, while it goes on writing
//! live changes.
//!
//! The live reading writes whole rows and deletes to a new version at once. It defers merges, whose
//! base values may be missing, so the backfill runs in rounds until no merge is left. If merges
//! never stop coming, the live reading waits for the last round.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use tokio::time::Instant;
use tracing::{error, info};

use crate::consumer::assignment::AssignedPartition;
use crate::group::lease::Lease;
use crate::kafka::api::Kafka;
use crate::kafka::ranges::{Pace, RangeReader, Reading};
use crate::operations::migration::inherit::inherit;
use crate::pipeline::Pipeline;
use crate::runtime::background::Background;
use crate::runtime::lock;
use crate::view::partition::{Partition, Pass};
use crate::view::partition_range::PartitionRange;
use crate::view::recovery::Backfill;

/// The live readings wait for a round that has fewer records than this.
const SHORT_ROUND: u64 = 50_000;
const ROUNDS_BEFORE_WAITING: u32 = 5;
const RETRY: Duration = Duration::from_secs(10);

/// Each live reading, with the reading that backfills its partition.
type Readings = Arc<Mutex<Vec<(Arc<Partition>, Arc<Partition>)>>>;

#[derive(Default)]
pub(crate) struct Backfiller {
    round: Option<(Background, Vec<BackfillRequest>, Readings)>,
    /// The readings whose last round succeeded. `rounds` counts the successful rounds in a row.
    served: Vec<Arc<Partition>>,
    rounds: u32,
    failed: Option<Instant>,
}

#[derive(Clone)]
struct BackfillRequest {
    live: Arc<Partition>,
    backfill: Backfill,
}

impl Backfiller {
    /// Records the progress of the current round, and begins the next one when it has ended. A
    /// failed round is tried again, unless the run `must_end`.
    pub(crate) fn tend(
        &mut self,
        pipeline: &Pipeline,
        kafka: &Arc<dyn Kafka>,
        all: &mut [AssignedPartition],
        must_end: bool,
    ) -> Result<()> {
        if let Some((background, requests, readings)) = &mut self.round {
            let result = background.result();
            let current = |live: &Partition| {
                all.iter().map(|assigned| &assigned.partition).find(|now| now.continues(live))
            };
            let is_abandoned = requests.iter().any(|request| current(&request.live).is_none());
            for (live, reading) in lock(readings).iter() {
                if let Some(now) = current(live) {
                    now.recovery().fill_to(reading.confirmed());
                }
            }
            match result {
                _ if is_abandoned => self.served.clear(),
                None => return Ok(()),
                Some(Ok(())) => {
                    for BackfillRequest { live, backfill } in requests.iter() {
                        if let Some(mut recovery) = current(live).map(|now| now.recovery()) {
                            recovery.fill_to(backfill.until);
                            recovery.finish_backfill();
                        }
                    }
                    self.served = requests.iter().map(|request| request.live.clone()).collect();
                    self.rounds += 1;
                }
                Some(Err(error)) if must_end => return Err(error.context("the backfill")),
                Some(Err(error)) => {
                    error!("the backfill has failed, and will be tried again: {error:#}");
                    self.failed = Some(Instant::now());
                    self.served.clear();
                }
            }
            self.round = None;
        }
        self.begin(pipeline, kafka, all);
        Ok(())
    }

    fn begin(
        &mut self,
        pipeline: &Pipeline,
        kafka: &Arc<dyn Kafka>,
        all: &mut [AssignedPartition],
    ) {
        let mut requests = Vec::new();
        for assigned in all.iter_mut() {
            let live = &assigned.partition;
            let backfill = live.recovery().backfill.clone();
            let is_open = live.checkpoint().is_some() && !live.is_void();
            if let Some(backfill) = backfill
                && !backfill.is_done()
                && is_open
            {
                requests.push(BackfillRequest { live: live.clone(), backfill });
            }
            assigned.awaits_backfill = false;
        }
        if requests.is_empty() {
            if !std::mem::take(&mut self.served).is_empty() {
                info!("the backfill is finished");
            }
            return;
        }
        if self.failed.is_some_and(|failed| failed.elapsed() < RETRY) {
            return;
        }
        let left: u64 =
            requests.iter().map(|it| it.backfill.until.saturating_sub(it.backfill.next)).sum();
        let is_first =
            requests.iter().any(|it| !self.served.iter().any(|old| it.live.continues(old)));
        if is_first {
            self.rounds = 0;
            info!(
                "backfilling key version {:?} from {left} records",
                requests[0].backfill.versions
            );
        } else if left < SHORT_ROUND || self.rounds >= ROUNDS_BEFORE_WAITING {
            for assigned in all {
                assigned.awaits_backfill =
                    requests.iter().any(|it| Arc::ptr_eq(&it.live, &assigned.partition));
            }
        }
        // Some records are bad only under the new mapping. Nobody has handled those, so `on_error`
        // applies.
        let pipeline =
            Pipeline { on_bad: pipeline.on_bad.clone(), ..pipeline.for_second_reading() };
        let readings = Readings::default();
        let round = Round {
            kafka: kafka.clone(),
            requests: requests.clone(),
            readings: readings.clone(),
            is_first,
        };
        let background = Background::spawn(async move || round.run(&pipeline).await);
        self.round = Some((background, requests, readings));
    }
}

struct Round {
    kafka: Arc<dyn Kafka>,
    requests: Vec<BackfillRequest>,
    readings: Readings,
    is_first: bool,
}

impl Round {
    async fn run(&self, pipeline: &Pipeline) -> Result<()> {
        let Lease { topic_snapshot, duration: lease, deadline } =
            Lease::take(&*self.kafka, pipeline.view(), None, None).await?;
        let pipeline = pipeline.with_writer(pipeline.writer.until(deadline));
        let compacted = topic_snapshot.compacted_logs();
        let range_of = |request: &BackfillRequest| {
            let is_it = |it: &&PartitionRange| it.topic.log(it.number) == request.live.log;
            topic_snapshot
                .partition_ranges
                .iter()
                .find(is_it)
                .context("its topic has been created again")
        };
        let partition_ranges = self.requests.iter().map(range_of).collect::<Result<Vec<_>>>()?;
        let work = || self.requests.iter().zip(partition_ranges.iter().copied());
        let unbegun = work().filter(|(request, range)| request.backfill.next <= range.earliest);
        let unbegun: Vec<_> =
            unbegun.map(|(request, _)| (&*request.live, &request.backfill)).collect();
        inherit(&pipeline.writer, &topic_snapshot, &unbegun).await?;

        let deletes = Pass::Deletes { lease, unconsumed: u64::MAX };
        for pass in self.is_first.then_some(deletes).into_iter().chain([Pass::Whole]) {
            let readings = work().map(|(BackfillRequest { live, backfill }, range)| {
                let start = backfill.next.max(range.earliest);
                let partition = live.filling(backfill, start, pass);
                Reading { partition, earliest: range.earliest, end: backfill.until }
            });
            let readings: Vec<_> = readings.collect();
            let partitions: Vec<_> = readings.iter().map(|it| it.partition.clone()).collect();
            if pass == Pass::Whole {
                let live = self.requests.iter().map(|request| request.live.clone());
                *lock(&self.readings) = live.zip(partitions.iter().cloned()).collect();
            }
            let ranges = RangeReader::of(&*self.kafka, readings)?.watching_gaps(compacted.clone());
            ranges.feed(pipeline.feed()?, &Pace::default()).await?;
            if let Some(stopped) = partitions.iter().find(|partition| !partition.is_active()) {
                bail!(
                    "{stopped}: {}",
                    stopped.why_stopped().unwrap_or("Redis may have lost writes")
                );
            }
        }
        Ok(())
    }
}
