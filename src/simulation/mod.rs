//! Runs the real consumer against a simulated Kafka and Redis. docs/simulation.md describes it.
//!
//! `scenario` draws what a history contains, `world` takes its steps, and `checker` judges it.

mod checker;
mod database;
mod debezium;
mod history;
mod kafka;
mod monitor;
mod process;
mod programs;
mod scenario;
mod trace;
mod world;

use std::str::FromStr;
use std::time::Instant;

use rayon::prelude::*;

use self::history::{Ending, Options};

/// `scripts/simulate` runs more.
const DEFAULT_SEEDS: u64 = 100;

/// One of the variables that `scripts/simulate` sets.
fn setting<T: FromStr<Err: std::fmt::Display>>(name: &str) -> Option<T> {
    let text = std::env::var(format!("SIMULATION_{name}")).ok()?;
    Some(text.parse().unwrap_or_else(|error| panic!("SIMULATION_{name}={text}: {error}")))
}

#[test]
fn every_history_keeps_the_three_rules() {
    let first: u64 = setting("FROM").unwrap_or(0);
    let count = setting("SEEDS").unwrap_or(DEFAULT_SEEDS);
    let options = Options { has_log: setting("TRACE").unwrap_or(false) };

    let began = Instant::now();
    let run = |seed| {
        let outcome = history::run(seed, options);
        if options.has_log {
            println!("{}", outcome.trace.join("\n"));
        }
        if let Err(violation) = &outcome.result {
            println!("seed {seed}: {violation}");
        }
        (outcome.result.ok(), outcome.counts)
    };
    // A history makes its thread's clock a simulated one, so the threads are not the shared ones.
    let threads = rayon::ThreadPoolBuilder::new().build().unwrap();
    let (endings, counts): (Vec<_>, Vec<_>) =
        threads.install(|| (first..first + count).into_par_iter().map(run).unzip());
    let direct_writes: u64 = counts.iter().map(|it| it.direct_writes).sum();
    let outdated_merges = counts.iter().filter(|it| it.has_outdated_merge).count();

    let count_of = |ending| endings.iter().filter(|&&it| it == ending).count();
    println!(
        "{count} histories in {:.1} s: {} ended live, {} did so after the advised remedy, {} broke a rule",
        began.elapsed().as_secs_f64(),
        count_of(Some(Ending::Live)),
        count_of(Some(Ending::Mended)),
        count_of(None),
    );
    println!("{direct_writes} writes have skipped the guard");
    println!("{outdated_merges} histories had a merge onto an outdated row, until its repair");
    assert!(direct_writes > 0 || count < DEFAULT_SEEDS);
    assert_eq!(count_of(None), 0, "repeat a history with: scripts/simulate --seed N");
}

/// Each run has a new thread, and so other seeds in its hash maps.
fn trace_of(seed: u64, options: Options) -> Vec<String> {
    std::thread::spawn(move || history::run(seed, options).trace).join().unwrap()
}

fn assert_same(seed: u64, first: &[String], second: &[String]) {
    for (first, second) in first.iter().zip(second) {
        assert_eq!(first, second, "seed {seed}");
    }
    assert_eq!(first.len(), second.len(), "seed {seed}");
}

#[test]
fn a_seed_fixes_the_whole_history() {
    let mut previous = Vec::new();
    for seed in 0..setting("SEEDS").unwrap_or(10) {
        let trace = trace_of(seed, Options::default());
        assert_same(seed, &trace, &trace_of(seed, Options::default()));
        assert_ne!(trace.get(1..), previous.get(1..), "seed {seed} repeats the one before it");
        previous = trace;
    }
}

#[test]
fn the_log_level_changes_nothing() {
    for seed in 0..setting("SEEDS").unwrap_or(10) {
        let mut logged = trace_of(seed, Options { has_log: true });
        logged.retain(|line| !line.contains(trace::LOG_MARK));
        assert_same(seed, &logged, &trace_of(seed, Options::default()));
    }
}
