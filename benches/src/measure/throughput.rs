//! Speed and CPU in steady state, measured in the same way for every contender.
//!
//! The markers are read from Redis every 10 ms, and the CPU clocks whenever they have moved. The
//! steady state begins when every partition is past its warm-up, which leaves out start-up, JIT
//! compilation and the snapshot. It ends at 95% of the topic, before partitions run dry.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

use super::state;
use crate::{
    generator::Plan,
    process::{self, Running},
    results::Run,
    servers::redis::Redis,
    workload::Shape,
};

const STALL: Duration = Duration::from_secs(60);
const STEADY_SHARE: f64 = 0.95;
const WINDOWS: u32 = 4;
/// On Cluster, a marker can be written before the rows that go to other primaries.
const STRAGGLERS: Duration = Duration::from_millis(200);

pub struct Sample {
    at: Instant,
    records: u32,
    warm: bool,
    /// CPU seconds of Redis, the consumer and the broker.
    cpu: [f64; 3],
}

/// Watches a contender until it has written the whole topic.
pub fn watch(
    running: &mut Running,
    redis: &mut Redis,
    broker_pid: u32,
    shape: &Shape,
    plan: &Plan,
) -> Result<Vec<Sample>> {
    let markers = state::marker_keys(shape);
    // Hundreds of markers are read less often, so that watching stays cheap.
    let interval = Duration::from_millis(u64::from(shape.partitions / 10).max(10));
    let started = Instant::now();
    let mut samples: Vec<Sample> = Vec::new();
    loop {
        sleep(interval);
        running.ensure_alive()?;
        let written = state::progress(redis, &markers)?;
        let (at, records) = (Instant::now(), written.iter().sum());
        let (last_at, last_records) =
            samples.last().map_or((started, 0), |last| (last.at, last.records));
        if records > last_records {
            let cpu =
                [redis.cpu_seconds()?, running.cpu_seconds()?, process::cpu_seconds(broker_pid)?];
            let warm =
                written.iter().zip(&plan.warm_up).all(|(written, warm_up)| written >= warm_up);
            samples.push(Sample { at, records, warm, cpu });
        } else {
            ensure!(
                at - last_at < STALL,
                "stalled after {records} records\n{}",
                running.last_output()
            );
        }
        if written == plan.ends {
            sleep(STRAGGLERS);
            return Ok(samples);
        }
    }
}

pub fn steady_state(samples: &[Sample], peak_rss_mb: f64) -> Result<Run> {
    let total = samples.last().map_or(0, |last| last.records);
    let end = samples
        .partition_point(|sample| f64::from(sample.records) < STEADY_SHARE * f64::from(total));
    let mut start = samples.partition_point(|sample| !sample.warm);
    // A small topic is fetched in few rounds, so one partition may be last to start and to end.
    let includes_warm_up =
        start >= end || samples[end].records - samples[start].records < total / 8;
    if includes_warm_up {
        start = samples.partition_point(|sample| sample.records < total / 2).saturating_sub(1);
    }
    ensure!(start < end, "too few records to time");

    let (first, last) = (&samples[start], &samples[end]);
    let records = last.records - first.records;
    let mut edges: Vec<_> = (0..=WINDOWS)
        .map(|n| {
            samples.partition_point(|sample| sample.records < first.records + records / WINDOWS * n)
        })
        .collect();
    edges.dedup();
    let [redis_us, consumer_us, broker_us] =
        std::array::from_fn(|i| (last.cpu[i] - first.cpu[i]) * 1e6 / f64::from(records));
    Ok(Run {
        records_per_s: rate(first, last),
        windows: edges.windows(2).map(|edge| rate(&samples[edge[0]], &samples[edge[1]])).collect(),
        timed_records: records,
        includes_warm_up,
        consumer_us,
        redis_us,
        broker_us,
        peak_rss_mb,
        scripts: None,
    })
}

fn rate(from: &Sample, to: &Sample) -> f64 {
    f64::from(to.records - from.records) / (to.at - from.at).as_secs_f64()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_start_and_a_slow_tail_are_left_out() {
        let mut at = Instant::now();
        let samples: Vec<_> = (1..=100)
            .map(|step| {
                at += Duration::from_millis(if (51..=95).contains(&step) { 10 } else { 500 });
                Sample {
                    at,
                    records: step * 1000,
                    warm: step >= 50,
                    cpu: [f64::from(step) / 500.0; 3],
                }
            })
            .collect();
        let run = steady_state(&samples, 0.0).unwrap();
        assert_eq!((run.timed_records, run.records_per_s.round()), (45_000, 100_000.0));
        assert_eq!((run.windows.len(), run.redis_us.round()), (4, 2.0));
    }
}
