//! Runs the chosen contenders on the chosen workloads, one at a time.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use clap::{builder::PossibleValuesParser, value_parser};
use procfs::{CpuInfo, Current};

use crate::{
    contenders::{Contender, variable},
    measure::{commands, key_versions, latency, library, metrics, tools},
    process::cores,
    results::{Machine, Outcome, Results, Runs, Throughput},
    servers::{kafka::Kafka, redis::Redis},
    step::Step,
    workload::{
        self, COMMANDS, COMPARISONS, KEY_VERSIONS, LATENCY, LIBRARY, METRICS, Shape, TARGETS,
        TEN_TIMES, Traffic, catalogue,
    },
};

const QUICK: [&str; 5] =
    [workload::UNIFORM, workload::CLUSTER, workload::UNIFORM_INLINE, "skewed", LATENCY];
/// How often the contenders take turns on a target workload, unless `--runs` is given.
const TURNS: u32 = 5;

#[derive(clap::Args)]
pub struct Options {
    /// A few workloads, with small topics and one run each
    #[arg(long)]
    quick: bool,
    /// Only these workloads
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = workload_names())]
    workload: Vec<String>,
    /// Only these contenders; fetch, redis and guard are the limits
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    contender: Vec<Contender>,
    /// Records in a topic, its snapshot included [default: 2000000; quick: 200000]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1_000..=1_000_000_000))]
    records: Option<u32>,
    /// Runs of each contender [default: 5 of the fast ones on the target workloads, else 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    runs: Option<u32>,
    /// Leave the topics in Kafka, where the next run with --use-running finds them loaded
    #[arg(long)]
    keep_topics: bool,
    /// Where the figures are saved as they come [default: bench.json beside the built program]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

fn workload_names() -> PossibleValuesParser {
    PossibleValuesParser::new(
        catalogue(0)
            .iter()
            .map(|workload| workload.name)
            .chain([LATENCY])
            .chain(COMPARISONS)
            .chain(COMMANDS),
    )
}

impl Options {
    fn wants(&self, workload: &str, contender: Contender) -> bool {
        let workload = if self.workload.is_empty() {
            (!self.quick || QUICK.contains(&workload))
                && ![COMMANDS[1], TEN_TIMES].contains(&workload)
        } else {
            self.workload.iter().any(|name| name == workload)
        };
        workload && (self.contender.is_empty() || self.contender.contains(&contender))
    }

    fn runs_of(&self, step: &Step) -> u32 {
        let is_fast = matches!(
            step.contender,
            Contender::Ifnewer | Contender::Plain | Contender::Connect | Contender::Redis
        );
        let is_repeated = is_fast && !self.quick && TARGETS.contains(&step.workload.name);
        self.runs.unwrap_or(if is_repeated { TURNS } else { 1 })
    }
}

/// Measures the `steps` of one workload. They take turns, because the machine's speed drifts.
fn take_turns(steps: &[Step], options: &Options, kafka: &Kafka) -> Result<Vec<Throughput>> {
    let plans = steps.iter().map(|step| kafka.load(&step.shape)).collect::<Result<Vec<_>>>()?;
    let mut outcomes: Vec<_> = steps.iter().map(|_| Outcome::Measured(Runs(Vec::new()))).collect();
    for turn in 0..steps.iter().map(|step| options.runs_of(step)).max().unwrap_or(0) {
        for ((step, plan), outcome) in steps.iter().zip(&plans).zip(&mut outcomes) {
            if let Outcome::Measured(Runs(runs)) = outcome
                && turn < options.runs_of(step)
            {
                match announce(step.workload.name, step.contender, || step.run(kafka, plan)) {
                    Outcome::Measured(run) => runs.push(run),
                    Outcome::Failed(message) => *outcome = Outcome::Failed(message),
                }
            }
        }
    }
    let rows =
        steps.iter().zip(outcomes).map(|(&Step { workload, contender, shape, .. }, outcome)| {
            Throughput { workload: workload.name.into(), contender, shape, outcome }
        });
    Ok(rows.collect())
}

pub fn run(options: &Options) -> Result<Results> {
    let kafka = Kafka::connect(&variable("KAFKA_BROKERS")?)?;
    let mut redis = Redis::connect(&variable("REDIS_URL")?)?;
    let out = match &options.out {
        Some(file) => file.clone(),
        None => std::env::current_exe()?.with_file_name("bench.json"),
    };
    eprintln!("saving to {}", out.display());
    let mut results = Results {
        machine: machine(&mut redis)?,
        throughput: vec![],
        latency: vec![],
        commands: vec![],
        comparisons: vec![],
    };

    let records = options.records.unwrap_or(if options.quick { 200_000 } else { 2_000_000 });
    let workloads = catalogue(records);
    let steps: Vec<_> = workloads
        .iter()
        .flat_map(|workload| {
            workload.contenders.iter().map(move |&contender| Step::new(workload, contender))
        })
        .filter(|step| options.wants(step.workload.name, step.contender))
        .collect();
    if let Some(first) = steps.first() {
        // The broker's own warm-up, which is not recorded.
        let plan = kafka.load(&first.shape)?;
        announce("warm-up", Contender::Fetch, || {
            Step { contender: Contender::Fetch, ..*first }.run(&kafka, &plan)
        });
    }
    let mut later = &steps[..];
    for own in steps.chunk_by(|a, b| a.workload.name == b.workload.name) {
        later = &later[own.len()..];
        results.throughput.extend(take_turns(own, options, &kafka)?);
        results.save(&out)?;
        for Step { shape, .. } in own {
            if !options.keep_topics && later.iter().all(|step| step.shape != *shape) {
                kafka.delete(shape)?;
            }
        }
    }

    let phase = Duration::from_secs(if options.quick { 1 } else { 5 });
    for contender in [Contender::Ifnewer, Contender::Plain] {
        if options.wants(LATENCY, contender) {
            let outcome = announce(LATENCY, contender, || {
                latency::measure(contender, &kafka, &mut redis, phase)
            });
            results.latency.push((contender, outcome));
            results.save(&out)?;
        }
    }
    for name in COMPARISONS.into_iter().filter(|name| options.wants(name, Contender::Ifnewer)) {
        let shape = match name {
            // Small, as it is read many times.
            LIBRARY | METRICS => Shape::uniform(records / 3),
            _ => Shape { traffic: Traffic::Snapshot, ..Shape::uniform(records / 2) },
        };
        let step = Step { shape, ..Step::new(&workloads[0], Contender::Ifnewer) };
        let outcome = announce(name, Contender::Ifnewer, || match name {
            LIBRARY => {
                let mut figures = library::measure(&mut redis, if options.quick { 25 } else { 1 })?;
                figures.extend(library::writes(&step, &kafka, &mut redis)?);
                Ok(figures)
            }
            METRICS => metrics::measure(&step, &kafka, &mut redis),
            KEY_VERSIONS => key_versions::measure(shape, &kafka, &mut redis),
            _ => tools::measure(shape, &kafka, &mut redis),
        });
        results.comparisons.push((name.into(), outcome));
        results.save(&out)?;
        redis.flush()?;
        if !options.keep_topics {
            kafka.delete(&shape)?;
        }
    }
    let large = Shape { traffic: Traffic::Snapshot, ..Shape::uniform(records.saturating_mul(5)) };
    for (name, shape) in COMMANDS.into_iter().zip([Shape::uniform(records), large]) {
        if options.wants(name, Contender::Ifnewer) {
            let outcome = announce(name, Contender::Ifnewer, || {
                commands::measure(shape, shape != large, &kafka, &mut redis)
            });
            results.commands.push((name.into(), outcome));
            results.save(&out)?;
            if !options.keep_topics {
                kafka.delete(&shape)?;
            }
        }
    }
    Ok(results)
}

fn machine(redis: &mut Redis) -> Result<Machine> {
    Ok(Machine {
        cpu: CpuInfo::current()?.model_name(0).unwrap_or("unknown CPU").into(),
        cores: cores(),
        redis_version: redis.info("server")?[0]
            .get("redis_version")
            .context("Redis has no version")?,
    })
}

/// Takes a measurement, whose failure is a result like any other.
fn announce<T>(
    workload: &str,
    contender: Contender,
    measure: impl FnOnce() -> Result<T>,
) -> Outcome<T> {
    eprintln!("{workload}: {contender}");
    measure().map(Outcome::Measured).unwrap_or_else(|error| {
        eprintln!("  {error:#}");
        Outcome::Failed(format!("{error:#}"))
    })
}
