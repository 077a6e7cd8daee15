//! Runs the chosen contenders on the chosen workloads, one at a time.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use clap::{builder::PossibleValuesParser, value_parser};
use procfs::{CpuInfo, Current};

use crate::{
    contenders::{Contender, Job, variable},
    generator::{Plan, avro_schemas},
    measure::{
        commands, latency,
        library::{self, Subscribers},
        scripts, state, throughput,
    },
    process::cores,
    results::{Figure, Machine, Outcome, Results, Run, Runs, Throughput},
    servers::{kafka::Kafka, proxy, redis::Redis, registry},
    workload::{
        self, COMMANDS, Destination, Format, HASH, LATENCY, LIBRARY, Shape, TARGETS, Traffic,
        Workload, catalogue,
    },
};

const QUICK: [&str; 5] =
    [workload::UNIFORM, workload::CLUSTER, workload::UNIFORM_INLINE, "skewed", LATENCY];
/// Unless `--runs` is given, a contender that has had this long on a workload is not run again.
const TIME_FOR_REPEATS: Duration = Duration::from_secs(20);
const ADDED_DELAY: Duration = Duration::from_millis(1);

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
    /// Runs of each contender [default: up to 3 of ifnewer and plain Rust on the target workloads, else 1]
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
        catalogue(0).iter().map(|workload| workload.name).chain([LATENCY, LIBRARY]).chain(COMMANDS),
    )
}

impl Options {
    fn wants(&self, workload: &str, contender: Contender) -> bool {
        let workload = if self.workload.is_empty() {
            (!self.quick || QUICK.contains(&workload)) && workload != COMMANDS[1]
        } else {
            self.workload.iter().any(|name| name == workload)
        };
        workload && (self.contender.is_empty() || self.contender.contains(&contender))
    }

    fn wants_another(&self, step: &Step, done: u32, elapsed: Duration) -> bool {
        let repeated = !self.quick
            && TARGETS.contains(&step.workload.name)
            && matches!(step.contender, Contender::Ifnewer | Contender::Plain);
        self.runs.map_or(repeated && done < 3 && elapsed < TIME_FOR_REPEATS, |runs| done < runs)
    }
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
        library: None,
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
    for (index, step) in steps.iter().enumerate() {
        let Step { workload, contender, shape } = *step;
        let plan = kafka.load(&shape)?;
        if index == 0 {
            // The broker's own warm-up, which is not recorded.
            announce("warm-up", Contender::Fetch, || {
                Step::new(workload, Contender::Fetch).pass(&kafka, &mut redis, &plan)
            });
            redis.flush()?;
        }
        let outcome = announce(workload.name, contender, || step.repeat(options, &kafka, &plan));
        results.throughput.push(Throughput {
            workload: workload.name.into(),
            contender,
            shape,
            outcome,
        });
        results.save(&out)?;
        if !options.keep_topics && steps[index + 1..].iter().all(|later| later.shape != shape) {
            kafka.delete(&shape)?;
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
    if options.wants(LIBRARY, Contender::Ifnewer) {
        // A topic of its own, and small, as it is read several times.
        let shape = Shape::uniform(records / 3);
        let step = Step { shape, ..Step::new(&workloads[0], Contender::Ifnewer) };
        results.library = Some(announce(LIBRARY, Contender::Ifnewer, || {
            let mut figures = library::measure(&mut redis, if options.quick { 25 } else { 1 })?;
            figures.extend(step.beside_library(&kafka, &mut redis)?);
            Ok(figures)
        }));
        results.save(&out)?;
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

/// One contender on one workload.
struct Step<'a> {
    workload: &'a Workload,
    contender: Contender,
    shape: Shape,
}

impl<'a> Step<'a> {
    fn new(workload: &'a Workload, contender: Contender) -> Self {
        Self { workload, contender, shape: workload.shape_for(contender) }
    }

    fn repeat(&self, options: &Options, kafka: &Kafka, plan: &Plan) -> Result<Runs> {
        let destination = self.workload.destination;
        let server =
            if destination == Destination::Cluster { "REDIS_CLUSTER_URL" } else { "REDIS_URL" };
        let mut redis = Redis::connect(&variable(server)?)?;
        redis.has_hashes = self.workload.name == HASH;
        let (started, mut runs) = (Instant::now(), Vec::new());
        loop {
            redis.flush()?;
            if destination == Destination::Filled {
                self.pass(kafka, &mut redis, plan)?;
                // The markers must move again. Without its notes, ifnewer makes no pass of deletes.
                redis.delete(&state::marker_keys(&self.shape), "ifnewer:*")?;
            }
            let run = self.pass(kafka, &mut redis, plan)?;
            if self.contender != Contender::Fetch {
                state::check(&mut redis, &self.shape, &plan.rows)?;
            }
            eprintln!(
                "  {:.0} records/s; µs a record: consumer {:.2}, Redis {:.2}, broker {:.2}; {:.0} MB",
                run.records_per_s, run.consumer_us, run.redis_us, run.broker_us, run.peak_rss_mb
            );
            runs.push(run);
            if !options.wants_another(self, runs.len() as u32, started.elapsed()) {
                // The memory goes back to the page cache, which should hold the topic.
                redis.flush()?;
                return Ok(Runs(runs));
            }
        }
    }

    /// The consumer's rate alone and with subscribers, and that of the library's batches.
    fn beside_library(&self, kafka: &Kafka, redis: &mut Redis) -> Result<[Figure; 3]> {
        let plan = kafka.load(&self.shape)?;
        Step { contender: Contender::Fetch, ..*self }.pass(kafka, redis, &plan)?;
        let subjects = [library::CONSUMER, library::SUBSCRIBED, library::BATCHES];
        let figures = library::in_turns((library::WRITES, "rows/s"), subjects, 2, |subject| {
            if subjects[subject] == library::BATCHES {
                return library::batch_writes(redis, self.shape.records);
            }
            redis.flush()?;
            let subscribers = (subjects[subject] == library::SUBSCRIBED)
                .then(|| Subscribers::attach(&redis.url))
                .transpose()?;
            let run = self.pass(kafka, redis, &plan)?;
            subscribers.map(Subscribers::check).transpose()?;
            state::check(redis, &self.shape, &plan.rows).map(|()| run.records_per_s)
        })?;
        redis.flush().map(|()| figures)
    }

    fn pass(&self, kafka: &Kafka, redis: &mut Redis, plan: &Plan) -> Result<Run> {
        let redis_url = match self.workload.destination {
            Destination::Delayed => {
                format!("redis://{}", proxy::start(redis.addresses[0].clone(), ADDED_DELAY)?)
            }
            _ => redis.url.clone(),
        };
        let mut job = Job::new(self.shape, &kafka.brokers, &redis_url);
        job.settings = self.workload.settings().into();
        if self.shape.format == Format::Avro {
            job.registry_url = Some(registry::start(&avro_schemas(&self.shape)?)?);
        }
        scripts::reset(redis)?;
        let mut running = self.contender.start(&job)?;
        let samples = throughput::watch(&mut running, redis, kafka.pid, &self.shape, plan)?;
        let mut run = throughput::steady_state(&samples, running.peak_rss_mb()?)?;
        running.stop()?;
        run.scripts = scripts::read(redis)?;
        Ok(run)
    }
}
