//! Speed and CPU in steady state, measured in the same way for every contender.
//!
//! The markers are read from Redis every 10 ms, and the CPU clocks whenever they have moved. The
//! steady state is every interval in and around which no partition wrote warm-up records, whatever
//! the order in which a consumer takes partitions. That leaves out the snapshot. The topic's first
//! quarter (start-up, JIT compilation) and last twentieth (partitions run dry) never count.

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
const WINDOWS: usize = 4;
/// On Cluster, a marker can be written before the rows that go to other primaries.
const STRAGGLERS: Duration = Duration::from_millis(200);

pub struct Sample {
    at: Instant,
    records: u32,
    /// How many of `records` belong to the warm-up.
    warm_up: u32,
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
            let warm_up = written.iter().zip(&plan.warm_up).map(|(a, b)| a.min(b)).sum();
            samples.push(Sample { at, records, warm_up, cpu });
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

/// Two consecutive samples.
type Interval<'a> = &'a [Sample];

pub fn steady_state(samples: &[Sample], peak_rss_mb: f64) -> Result<Run> {
    let total = samples.last().map_or(0, |last| last.records);
    let before_tail = |interval: &Interval| interval[0].records < total - total / 20;
    let mut timed: Vec<Interval> = samples
        .windows(4)
        .filter(|around| around[0].warm_up == around[3].warm_up && around[1].records >= total / 4)
        .map(|around| &around[1..3])
        .filter(before_tail)
        .collect();
    let includes_warm_up = records(&timed) < f64::from(total / 10);
    if includes_warm_up {
        let second_half = samples.windows(2).filter(|interval| interval[1].records >= total / 2);
        timed = second_half.filter(before_tail).collect();
    }
    ensure!(!timed.is_empty(), "too few records to time");

    let [redis_us, consumer_us, broker_us] = std::array::from_fn(|i| {
        sum(&timed, |from, to| to.cpu[i] - from.cpu[i]) * 1e6 / records(&timed)
    });
    Ok(Run {
        records_per_s: rate(&timed),
        windows: timed.chunks(timed.len().div_ceil(WINDOWS)).map(rate).collect(),
        timed_records: records(&timed) as u32,
        includes_warm_up,
        consumer_us,
        redis_us,
        broker_us,
        peak_rss_mb,
        scripts: None,
    })
}

fn sum(intervals: &[Interval], change: impl Fn(&Sample, &Sample) -> f64) -> f64 {
    intervals.iter().map(|interval| change(&interval[0], &interval[1])).sum()
}

fn records(intervals: &[Interval]) -> f64 {
    sum(intervals, |from, to| f64::from(to.records - from.records))
}

fn rate(intervals: &[Interval]) -> f64 {
    records(intervals) / sum(intervals, |from, to| (to.at - from.at).as_secs_f64())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A hundred steps of a thousand records, of which only the steady ones are fast.
    fn run(is_warm_up: fn(u32) -> bool) -> Run {
        let (mut at, mut warm_up) = (Instant::now(), 0);
        let sample = |step| {
            let slow = is_warm_up(step) || !(26..=95).contains(&step);
            at += Duration::from_millis(if slow { 500 } else { 10 });
            warm_up += u32::from(is_warm_up(step)) * 1000;
            Sample { at, records: step * 1000, warm_up, cpu: [f64::from(step) / 500.0; 3] }
        };
        steady_state(&(1..=100).map(sample).collect::<Vec<_>>(), 0.0).unwrap()
    }

    #[test]
    fn the_warm_up_is_left_out_in_any_order_of_partitions() {
        for run in [run(|step| step <= 50), run(|step| step % 20 < 10)] {
            assert!(!run.includes_warm_up);
            assert_eq!((run.records_per_s.round(), run.redis_us.round()), (100_000.0, 2.0));
        }
    }

    #[test]
    fn a_run_without_a_steady_state_says_so() {
        assert!(run(|step| step % 2 == 0).includes_warm_up);
    }
}
