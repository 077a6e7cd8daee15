//! Lays tombstones down again after Redis has evicted keys, as it may under a `volatile-*` policy.
//! That also removes any row that came back for want of one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tracing::{info, warn};

use super::Kafka;
use super::aside::Aside;
use super::assignment::Held;
use crate::job::Job;
use crate::pipeline::Partition;
use crate::replay::{From, Replay};

/// A Redis that stays full evicts all the time, so each reading waits longer than the last.
const FIRST_REST: Duration = Duration::from_secs(5);
const LONGEST_REST: Duration = Duration::from_secs(6 * 3600);

#[derive(Default)]
pub(super) struct Mender {
    running: Option<Aside>,
    /// When the last reading ended, and how long the next one waits.
    rest: Option<(Instant, Duration)>,
}

impl Mender {
    pub(super) fn tend(&mut self, job: &Job, kafka: &Kafka, held: &[Held], evictions: u64) {
        if let Some(running) = &mut self.running {
            let Some(result) = running.result() else { return };
            match result {
                Ok(()) => info!("what Redis may have evicted has been written again"),
                Err(error) => warn!("cannot write again what Redis has evicted: {error:#}"),
            }
            let last = self.rest.map(|(_, rest)| rest);
            let rest = last.map_or(FIRST_REST, |last| (2 * last).min(LONGEST_REST));
            (self.running, self.rest) = (None, Some((Instant::now(), rest)));
        }
        if self.rest.is_some_and(|(since, rest)| since.elapsed() < rest) {
            return;
        }
        let open = held.iter().filter(|held| held.is_reading()).map(|held| &held.partition);
        let mut due: Vec<_> = open.filter(|it| it.memo().evictions != evictions).cloned().collect();
        if evictions == 0 {
            due.drain(..).for_each(|partition| partition.memo().evictions = 0);
        }
        if due.is_empty() {
            self.rest = None;
            return;
        }
        warn!(
            "Redis has evicted keys, perhaps tombstones; reading the topic again to restore them. \
             Give Redis more memory"
        );
        let work = move |job: &Job, kafka: &Kafka| mend(job, kafka, &due, evictions);
        self.running = Some(Aside::spawn(job, kafka, work));
    }
}

fn mend(job: &Job, kafka: &Kafka, partitions: &[Arc<Partition>], evictions: u64) -> Result<()> {
    let starts = partitions.iter().map(|it| ((Some(it.topic.name.clone()), it.number), 0));
    let replay = Replay {
        from: From::Offsets(starts.collect()),
        rate: None,
        writes_rows: job.projection.rows_expire(),
        progress: &|_, _, _| {},
    };
    replay.run(kafka, job, None)?;
    partitions.iter().for_each(|partition| partition.memo().evictions = evictions);
    Ok(())
}
