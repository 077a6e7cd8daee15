//! Fills new key versions from the beginning of a consumer's partitions, while the live changes flow.
//!
//! The live reading writes whole rows and deletes to a new version at once. It defers merges, whose
//! bases may be missing, so the backfill goes in rounds until none is left. If they never stop
//! coming, the live reading waits for the last round.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use tracing::{error, info};

use super::aside::Aside;
use super::assignment::Held;
use super::{Kafka, Pace, Ranges, Stretch, Survey};
use crate::job::Job;
use crate::lock;
use crate::migration::inherit;
use crate::pipeline::{Backfill, Floor, OnBad, Partition, Pass};

/// A round of fewer records is short enough to be waited for.
const SHORT_ROUND: u64 = 50_000;
const ROUNDS_BEFORE_WAITING: u32 = 5;
const RETRY: Duration = Duration::from_secs(10);

/// Each live reading, and the one that fills for it.
type Readings = Arc<Mutex<Vec<(Arc<Partition>, Arc<Partition>)>>>;

#[derive(Default)]
pub(super) struct Backfiller {
    round: Option<(Aside, Vec<Order>, Readings)>,
    /// The readings whose last round went well, and how many in a row have.
    served: Vec<Arc<Partition>>,
    rounds: u32,
    failed: Option<Instant>,
}

#[derive(Clone)]
struct Order {
    live: Arc<Partition>,
    backfill: Backfill,
}

impl Backfiller {
    /// A failure is final only if the run `must_end`.
    pub(super) fn tend(
        &mut self,
        job: &Job,
        kafka: &Kafka,
        all: &mut [Held],
        must_end: bool,
    ) -> Result<()> {
        if let Some((aside, orders, readings)) = &mut self.round {
            let result = aside.result();
            let current = |live: &Partition| {
                all.iter().map(|held| &held.partition).find(|now| now.continues(live))
            };
            let is_abandoned = orders.iter().any(|order| current(&order.live).is_none());
            for (live, reading) in lock(readings).iter() {
                current(live).inspect(|now| now.memo().fill_to(reading.confirmed()));
            }
            match result {
                _ if is_abandoned => self.served.clear(),
                None => return Ok(()),
                Some(Ok(())) => {
                    for Order { live, backfill } in orders.iter() {
                        if let Some(mut memo) = current(live).map(|now| now.memo()) {
                            memo.fill_to(backfill.until);
                            memo.finish_backfill();
                        }
                    }
                    self.served = orders.iter().map(|order| order.live.clone()).collect();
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
        self.begin(job, kafka, all);
        Ok(())
    }

    fn begin(&mut self, job: &Job, kafka: &Kafka, all: &mut [Held]) {
        let mut orders = Vec::new();
        for held in all.iter_mut() {
            let (live, memo) = (held.partition.clone(), held.partition.memo());
            let is_open = live.certified().is_some() && !live.is_void();
            let backfill = memo.backfill.clone().filter(|it| !it.is_done() && is_open);
            orders.extend(backfill.map(|backfill| Order { live: live.clone(), backfill }));
            drop(memo);
            held.awaits_backfill = false;
        }
        if orders.is_empty() {
            if !std::mem::take(&mut self.served).is_empty() {
                info!("the backfill is finished");
            }
            return;
        }
        if self.failed.is_some_and(|failed| failed.elapsed() < RETRY) {
            return;
        }
        let left: u64 =
            orders.iter().map(|it| it.backfill.until.saturating_sub(it.backfill.next)).sum();
        let is_first =
            orders.iter().any(|it| !self.served.iter().any(|old| it.live.continues(old)));
        if is_first {
            self.rounds = 0;
            info!("backfilling key version {:?} from {left} records", orders[0].backfill.versions);
        } else if left < SHORT_ROUND || self.rounds >= ROUNDS_BEFORE_WAITING {
            for held in all {
                held.awaits_backfill =
                    orders.iter().any(|it| Arc::ptr_eq(&it.live, &held.partition));
            }
        }
        // Records that only the new mapping finds bad have not been dealt with.
        let (on_bad, readings) = (job.on_bad.clone(), Readings::default());
        let (own_orders, own_readings) = (orders.clone(), readings.clone());
        let work = move |job: &Job, kafka: &Kafka| {
            Round { kafka, orders: &own_orders, readings: &own_readings, is_first }.run(job, on_bad)
        };
        self.round = Some((Aside::spawn(job, kafka, work), orders, readings));
    }
}

struct Round<'a> {
    kafka: &'a Kafka,
    orders: &'a [Order],
    readings: &'a Readings,
    is_first: bool,
}

impl Round<'_> {
    fn run(&self, job: &Job, on_bad: OnBad) -> Result<()> {
        let (survey, job, lease) = Survey::take_with_lease(self.kafka, job, None, None)?;
        let (job, compacted) = (Job { on_bad, ..job }, survey.compacted_logs());
        let stretch = |order: &Order| {
            let is_it = |it: &&Stretch| it.topic.log(it.number) == order.live.log;
            survey.stretches.iter().find(is_it).context("its topic has been created again")
        };
        let stretches = self.orders.iter().map(stretch).collect::<Result<Vec<_>>>()?;
        let work = || self.orders.iter().zip(stretches.iter().copied());
        let unbegun = work().filter(|(order, stretch)| order.backfill.next <= stretch.earliest);
        let unbegun: Vec<_> = unbegun.map(|(order, _)| (&*order.live, &order.backfill)).collect();
        job.runtime.block_on(job.unless_shut_down(inherit(&job, &survey, &unbegun)))??;

        let deletes = Pass::Deletes { lease, unconsumed: u64::MAX };
        for pass in self.is_first.then_some(deletes).into_iter().chain([Pass::Whole]) {
            let readings = work().map(|(Order { live, backfill }, stretch)| {
                let start = backfill.next.max(stretch.earliest);
                let is_compacted = compacted.contains(&live.log);
                (
                    live.filling(backfill, start, pass, is_compacted),
                    stretch.earliest,
                    backfill.until,
                )
            });
            let readings: Vec<_> = readings.collect();
            let partitions: Vec<_> = readings.iter().map(|(it, ..)| it.clone()).collect();
            job.runtime.block_on(job.unless_shut_down(Floor::observe(&job, &partitions)))??;
            if pass == Pass::Whole {
                let live = self.orders.iter().map(|order| order.live.clone());
                *lock(self.readings) = live.zip(partitions.iter().cloned()).collect();
            }
            let ranges = Ranges::of(self.kafka, &job, readings)?.doubting_gaps(compacted.clone());
            job.with_feed(|feed| ranges.feed(feed, &Pace::default()))?;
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
