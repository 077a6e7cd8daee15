//! The project's speed targets, each beside what was measured. Those not measured are left out.

use crate::{
    contenders::Contender::{self, Connect, Fetch, Guard, Ifnewer, Plain, Quix, Redis},
    measure::{
        commands::{RUN, VERIFY},
        library::{
            BATCHES, CONSUMER, INVALIDATION, LOCAL_HIT, LOCAL_HITS, OURS, P99, PLAIN_GET, READ,
            SUBSCRIBED, WITHOUT_COPIES, WRITES,
        },
        metrics::{CONSUMING, WITH, WITHOUT},
        scripts::{LOGGED_FROM_MS, LONG_MS},
    },
    results::{Results, Run, Runs},
    workload::{
        AVRO, CLUSTER, LIBRARY, MANY_PARTITIONS, METRICS, TARGETS, TENTH, TYPED, UNIFORM,
        UNIFORM_INLINE, VARIANTS,
    },
};

use Goal::{AtLeast, AtMost};

pub const NOTES: &str = "\
The two limits together allow min(fetch rate, Redis rate, cores / CPU), where CPU is that of a record
in the fetch limit's consumer and broker plus that in the Redis limit's client and Redis.";

/// How much more memory still counts as flat.
const FLAT: f64 = 1.25;
/// How much slower a hit may be on every core at once, and still count as scaling.
const SCALES: f64 = 1.5;

#[derive(Clone, Copy)]
enum Goal {
    AtLeast(f64),
    AtMost(f64),
}

struct Targets<'a> {
    results: &'a Results,
    rows: Vec<Vec<String>>,
}

pub fn rows(results: &Results) -> Vec<Vec<String>> {
    let mut targets = Targets { results, rows: Vec::new() };
    targets.speed();
    targets.redis_cost();
    targets.latency();
    targets.memory();
    targets.commands();
    targets.library();
    targets.metrics();
    targets.rows
}

impl Targets<'_> {
    fn judge(
        &mut self,
        target: &str,
        workload: &str,
        goal: Goal,
        unit: &str,
        measured: Option<f64>,
    ) {
        let Some(measured) = measured else { return };
        let (goal, met) = match goal {
            AtLeast(least) => (format!("≥ {least}{unit}"), measured >= least),
            AtMost(most) => (format!("≤ {most}{unit}"), measured <= most),
        };
        let met = if met { "yes" } else { "NO" };
        self.rows.push(vec![
            target.into(),
            workload.into(),
            goal,
            format!("{measured:.2}{unit}"),
            met.into(),
        ]);
    }

    /// Judges ifnewer's `figure` on a workload as a multiple of another row's.
    fn compare(
        &mut self,
        target: &str,
        workload: &str,
        base: (&str, Contender),
        goal: Goal,
        figure: fn(&Runs) -> f64,
    ) {
        let both = self.results.runs(workload, Ifnewer).zip(self.results.runs(base.0, base.1));
        self.judge(
            target,
            workload,
            goal,
            "x",
            both.map(|(ours, base)| figure(ours) / figure(base)),
        );
    }

    /// Judges the highest of ifnewer's `figure` on any workload.
    fn worst(&mut self, target: &str, goal: Goal, unit: &str, figure: fn(&Runs) -> Option<f64>) {
        let ours = self.results.throughput.iter().filter(|row| row.contender == Ifnewer);
        let figures =
            ours.filter_map(|row| Some((&row.workload, figure(row.outcome.measured()?)?)));
        if let Some((workload, worst)) = figures.max_by(|a, b| a.1.total_cmp(&b.1)) {
            self.judge(target, workload, goal, unit, Some(worst));
        }
    }

    fn speed(&mut self) {
        for rival in [Connect, Quix, Plain] {
            for workload in TARGETS {
                let goal = match rival {
                    Plain if workload.ends_with("inline") => 2.0,
                    Plain => 1.0,
                    _ => 10.0,
                };
                self.compare(
                    &format!("Speed against {rival}"),
                    workload,
                    (workload, rival),
                    AtLeast(goal),
                    Runs::rate,
                );
            }
        }
        for (limit, name) in [(Guard, "guarded writes"), (Redis, "bare SET")] {
            for workload in TARGETS {
                let share = self.share_of_limits(workload, limit);
                self.judge(
                    &format!("Share of the limits, with {name}"),
                    workload,
                    AtLeast(80.0),
                    "%",
                    share,
                );
            }
        }
        for (workload, _) in VARIANTS {
            self.compare(
                "Speed against plain Debezium",
                workload,
                (UNIFORM, Ifnewer),
                AtLeast(0.5),
                Runs::rate,
            );
        }
        self.compare("Speed against JSON", AVRO, (UNIFORM, Ifnewer), AtLeast(1.0), Runs::rate);
        self.compare(
            "Time against untyped rows",
            TYPED,
            (UNIFORM_INLINE, Ifnewer),
            AtMost(1.5),
            |runs| runs.rate().recip(),
        );
    }

    fn share_of_limits(&self, workload: &str, limit: Contender) -> Option<f64> {
        let runs = |contender| self.results.runs(workload, contender);
        let (fetch, redis) = (runs(Fetch)?, runs(limit)?);
        let micros = fetch.median(|run| run.consumer_us + run.broker_us)
            + redis.median(|run| run.consumer_us + run.redis_us);
        let allowed =
            fetch.rate().min(redis.rate()).min(self.results.machine.cores as f64 * 1e6 / micros);
        Some(runs(Ifnewer)?.rate() / allowed * 100.0)
    }

    fn redis_cost(&mut self) {
        let cpu = |runs: &Runs| runs.median(|run: &Run| run.redis_us);
        for (workload, goal) in
            TARGETS.map(|workload| (workload, 2.5)).into_iter().chain([(CLUSTER, 4.0)])
        {
            self.compare(
                "Redis CPU against a bare SET",
                workload,
                (workload, Redis),
                AtMost(goal),
                cpu,
            );
        }
        self.worst("Longest script call", AtMost(LONG_MS), " ms", |runs| {
            Some(runs.scripts()?.longest_ms.unwrap_or(LOGGED_FROM_MS))
        });
    }

    fn latency(&mut self) {
        let ours = self.results.latency.iter().find(|(contender, _)| *contender == Ifnewer);
        let Some(latency) = ours.and_then(|(_, outcome)| outcome.measured()) else { return };
        for (name, phase, goal) in
            [("10,000 records/s", latency.loaded, 5.0), ("idle", latency.idle, 2.0)]
        {
            self.judge(
                "p99 latency from the send",
                name,
                AtMost(goal),
                " ms",
                Some(phase.from_send.p99_ms),
            );
        }
        self.judge(
            "CPU, of one core",
            "no records",
            AtMost(1.0),
            "%",
            Some(latency.idle_cpu_percent),
        );
        let both = Some(latency.idle_cpu_percent + latency.idle_redis_percent);
        self.judge("Checkpoints: that and Redis's CPU", "no records", AtMost(3.0), "%", both);
    }

    fn commands(&mut self) {
        for (workload, outcome) in &self.results.commands {
            let all = outcome.measured().map(Vec::as_slice).unwrap_or_default();
            let run = all.iter().find(|timed| timed.name == RUN);
            for timed in all.iter().filter(|timed| timed.name != RUN) {
                let goal = AtLeast(if timed.name == VERIFY { 0.5 } else { 1.0 });
                let ratio = run.map(|run| timed.records_per_s / run.records_per_s);
                self.judge(&format!("Against run, {}", timed.name), workload, goal, "x", ratio);
            }
        }
    }

    fn library(&mut self) {
        let results = self.results;
        let figure = |(measure, subject)| results.figure(measure, subject);
        self.judge("Local hit", LIBRARY, AtMost(100.0), " ns", figure((LOCAL_HIT, OURS)));
        self.judge("p99 of invalidation", LIBRARY, AtMost(2.0), " ms", figure((INVALIDATION, P99)));
        for (target, goal, ours, base) in [
            (
                "Local hit on every core against one",
                AtMost(SCALES),
                (LOCAL_HITS, OURS),
                (LOCAL_HIT, OURS),
            ),
            ("Redis read against plain GET", AtMost(1.1), (READ, OURS), (READ, PLAIN_GET)),
            (
                "The same with local copies off",
                AtMost(1.1),
                (READ, WITHOUT_COPIES),
                (READ, PLAIN_GET),
            ),
            (
                "Batch writes against the consumer",
                AtLeast(1.0),
                (WRITES, BATCHES),
                (WRITES, CONSUMER),
            ),
            ("Consumer with subscribers", AtLeast(0.9), (WRITES, SUBSCRIBED), (WRITES, CONSUMER)),
        ] {
            let ratio = figure(ours).zip(figure(base)).map(|(ours, base)| ours / base);
            self.judge(target, LIBRARY, goal, "x", ratio);
        }
    }

    fn metrics(&mut self) {
        let [with, without] =
            [WITH, WITHOUT].map(|subject| self.results.figure(CONSUMING, subject));
        let ratio = with.zip(without).map(|(with, without)| with / without);
        self.judge("Speed against no metrics", METRICS, AtLeast(0.98), "x", ratio);
    }

    fn memory(&mut self) {
        self.worst("Highest peak memory", AtMost(100.0), " MB", |runs| Some(runs.peak_rss_mb()));
        self.compare(
            "Memory against a tenth of the topic",
            UNIFORM,
            (TENTH, Ifnewer),
            AtMost(FLAT),
            Runs::peak_rss_mb,
        );
        self.compare(
            "Memory against 12 partitions",
            MANY_PARTITIONS,
            (UNIFORM, Ifnewer),
            AtMost(FLAT),
            Runs::peak_rss_mb,
        );
    }
}
