//! Writes new changes while their partition reads old records again.
//!
//! A second reading follows the partition's end, and writes its whole rows and deletes. It moves no
//! offset and leaves everything else alone, because the partition's own reading comes to every record
//! later. The guard makes the order of the two harmless.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;

use crate::consumer::assignment::AssignedPartition;
use crate::group::lease::lease_duration;
use crate::kafka::api::Kafka;
use crate::kafka::ranges::{Pace, RangeReader, Reading};
use crate::pipeline::Pipeline;
use crate::runtime::background::Background;
use crate::view::partition::{Partition, Pass};

/// A rebuild that ends sooner than this is not worth a second reading.
const WORTHWHILE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct ReadAhead {
    /// The work, and the readings that it runs ahead of.
    running: Option<(Background, Vec<Arc<Partition>>)>,
    wanted_since: Option<Instant>,
}

impl ReadAhead {
    pub(crate) fn tend(
        &mut self,
        pipeline: &Pipeline,
        kafka: &Arc<dyn Kafka>,
        all: &[AssignedPartition],
    ) {
        let behind: Vec<_> =
            all.iter().filter_map(|it| Some((it, first_new_offset(it)?))).collect();
        if let Some((work, served)) = &mut self.running {
            let is_served = |now: &Partition| served.iter().any(|then| now.continues(then));
            let is_current = behind.iter().all(|(assigned, _)| is_served(&assigned.partition));
            match work.result() {
                None if is_current && !behind.is_empty() => return,
                Some(Err(error)) => tracing::debug!("new changes wait for the rebuild: {error:#}"),
                _ => {}
            }
            *self = Self::default();
        }
        if behind.is_empty() {
            self.wanted_since = None;
        } else if self.wanted_since.get_or_insert_with(Instant::now).elapsed() >= WORTHWHILE {
            self.start(pipeline, kafka, &behind);
        }
    }

    fn start(
        &mut self,
        pipeline: &Pipeline,
        kafka: &Arc<dyn Kafka>,
        behind: &[(&AssignedPartition, u64)],
    ) {
        let lengths = behind.iter().map(|(it, start)| start.saturating_sub(it.partition.start));
        let pass = Pass::Ahead { lease: lease_duration(lengths, None) };
        let mut readings = Vec::new();
        let mut served = Vec::new();
        for &(AssignedPartition { partition: own, earliest, .. }, start) in behind {
            let partition =
                Partition::new(own.topic.clone(), own.number, start.max(*earliest), pass);
            readings.push(Reading { partition, earliest: *earliest, end: u64::MAX });
            served.push(own.clone());
        }
        let pipeline = pipeline.for_second_reading();
        let kafka = kafka.clone();
        let work = async move || follow(&pipeline, &*kafka, readings).await;
        self.running = Some((Background::spawn(work), served));
    }
}

/// The first offset that was never written, if the partition is reading earlier ones again.
fn first_new_offset(assigned: &AssignedPartition) -> Option<u64> {
    let partition = &assigned.partition;
    let rebuild_until = partition.recovery().rebuild_until;
    let old_until = match partition.pass {
        Pass::Whole => rebuild_until.unwrap_or(0).max(partition.handled_until()),
        _ => rebuild_until.unwrap_or(assigned.known_end),
    };
    let is_behind = partition.pass != Pass::Whole || partition.confirmed() < old_until;
    (is_behind && partition.is_active()).then_some(old_until)
}

async fn follow(pipeline: &Pipeline, kafka: &dyn Kafka, readings: Vec<Reading>) -> Result<()> {
    RangeReader::of(kafka, readings)?.feed(pipeline.feed()?, &Pace::default()).await
}
