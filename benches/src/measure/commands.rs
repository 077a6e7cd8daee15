//! `run`, `replay` and `verify` as a user calls them, each from the log line that opens a phase to
//! the next such line or the exit. So the snapshot counts here, and start-up does not.

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::state;
use crate::{
    contenders::Job,
    results::Timed,
    servers::{kafka::Kafka, redis::Redis},
    workload::Shape,
};

pub const RUN: &str = "run --until-end";
pub const VERIFY: &str = "verify";
pub const REBUILD: &str = "a rebuild after a flush";
pub const ADOPT: &str = "adopt";

pub fn measure(
    shape: Shape,
    with_replay: bool,
    kafka: &Kafka,
    redis: &mut Redis,
) -> Result<Vec<Timed>> {
    let plan = kafka.load(&shape)?;
    let (job, records) =
        (Job::new(shape, &kafka.brokers, &redis.url), plan.ends.iter().sum::<u32>());
    let mut timed = Vec::new();
    let mut time = |arguments: &[&str], phases: &[(&str, &str)]| {
        let (log, peak_rss_mb) = job.start_ifnewer(arguments)?.finish()?;
        let mut end = Timestamp::now();
        let first = timed.len();
        for (name, opening) in phases.iter().rev() {
            let line = log
                .lines()
                .find(|line| line.contains(opening))
                .with_context(|| format!("no {opening:?} in {log}"))?;
            let start: Timestamp = line.split(' ').next().unwrap_or_default().parse()?;
            let records_per_s = f64::from(records) / end.duration_since(start).as_secs_f64();
            timed
                .insert(first, Timed { name: (*name).into(), records, records_per_s, peak_rss_mb });
            end = start;
        }
        anyhow::Ok(())
    };
    redis.flush()?;
    time(&["run", "--until-end"], &[(RUN, "consuming")])?;
    time(&["verify", "item"], &[(VERIFY, "reading:")])?;
    if with_replay {
        time(
            &["replay", "item"],
            &[("replay: deletes", "deletes:"), ("replay: rows, all stale", "rows:")],
        )?;
        redis.flush()?;
        time(&["replay", "item"], &[("replay: rows, into an empty Redis", "rows:")])?;
        redis.flush()?;
        time(&["run", "--until-end"], &[(REBUILD, "consuming")])?;
        redis.flush()?;
        time(&["adopt", "item", "--yes"], &[(ADOPT, "reading:")])?;
    }
    state::check(redis, &shape, &plan.rows)?;
    redis.flush()?;
    Ok(timed)
}
