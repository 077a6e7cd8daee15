//! The project's speed targets, each beside what was measured. Those not measured are left out.

use crate::{
    contenders::Contender::{self, Connect, Ifnewer, Plain, Quix, Redis},
    measure::{
        commands::{ADOPT, REBUILD, RUN, VERIFY},
        library::{
            BATCHES, CONSUMER, INVALIDATION, LOCAL_HIT, LOCAL_HITS, OURS, P99, PLAIN_GET, READ,
            SUBSCRIBED, WITHOUT_COPIES, WRITES,
        },
        metrics::{CONSUMING, WITH, WITHOUT},
    },
    results::{Results, Run, Runs, median},
    workload::{
        AVRO, CLUSTER, FILLED, HUGE_ROWS, LIBRARY, MANY_PARTITIONS, METRICS, REPLAY, TARGETS,
        TENTH, TOOLS, TYPED, UNIFORM, UNIFORM_INLINE, VARIANTS,
    },
};

use Goal::{AtLeast, AtMost};

pub const NOTES: &str = "\
Where the contenders have taken several turns, the figure is the median of the turns' ratios, and
their range follows it.";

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
        measured: impl IntoIterator<Item = f64>,
    ) {
        let all: Vec<_> = measured.into_iter().collect();
        let Some(lowest) = all.iter().copied().reduce(f64::min) else { return };
        let highest = all.iter().copied().fold(lowest, f64::max);
        let range =
            if all.len() > 1 { format!(" ({lowest:.2}–{highest:.2})") } else { String::new() };
        let measured = median(all);
        let (goal, met) = match goal {
            AtLeast(least) => (format!("≥ {least}{unit}"), measured >= least),
            AtMost(most) => (format!("≤ {most}{unit}"), measured <= most),
        };
        let met = if met { "yes" } else { "NO" };
        self.rows.push(vec![
            target.into(),
            workload.into(),
            goal,
            format!("{measured:.2}{unit}{range}"),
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
        figure: fn(&Run) -> f64,
    ) {
        let both = self.results.runs(workload, Ifnewer).zip(self.results.runs(base.0, base.1));
        self.judge(
            target,
            workload,
            goal,
            "x",
            both.into_iter().flat_map(|(ours, base)| ours.ratios(base, figure)),
        );
    }

    /// Judges the highest of ifnewer's `figure` on any workload.
    fn worst(&mut self, target: &str, goal: Goal, unit: &str, figure: fn(&Runs) -> Option<f64>) {
        let ours = self
            .results
            .throughput
            .iter()
            .filter(|row| row.contender == Ifnewer && row.shape.row_bytes <= 20_000);
        let figures =
            ours.filter_map(|row| Some((&row.workload, figure(row.outcome.measured()?)?)));
        if let Some((workload, worst)) = figures.max_by(|a, b| a.1.total_cmp(&b.1)) {
            self.judge(target, workload, goal, unit, Some(worst));
        }
    }

    fn speed(&mut self) {
        let rate = |run: &Run| run.records_per_s;
        let results = self.results;
        for workload in TARGETS {
            let rivals = [Connect, Quix, Plain]
                .into_iter()
                .filter_map(|rival| Some((rival, results.runs(workload, rival)?.rate())));
            let Some((rival, _)) = rivals.max_by(|a, b| a.1.total_cmp(&b.1)) else { continue };
            let goal = AtLeast(if workload.ends_with("inline") { 4.0 } else { 2.0 });
            self.compare(
                &format!("Speed against {rival}"),
                workload,
                (workload, rival),
                goal,
                rate,
            );
        }
        let [string, hash, _, events, fold] = VARIANTS.map(|(name, _)| name);
        for workload in [HUGE_ROWS, CLUSTER, string, hash] {
            self.compare(
                "Speed against plain Rust",
                workload,
                (workload, Plain),
                AtLeast(1.0),
                rate,
            );
        }
        self.compare("Speed against whole events", fold, (events, Ifnewer), AtLeast(0.6), rate);
        self.compare(
            "Speed against an empty Redis",
            REPLAY,
            (UNIFORM, Ifnewer),
            AtLeast(2.0),
            rate,
        );
        self.compare("Speed against JSON", AVRO, (UNIFORM, Ifnewer), AtLeast(1.0), rate);
        let time = |run: &Run| run.records_per_s.recip();
        self.compare(
            "Time against untyped rows",
            TYPED,
            (UNIFORM_INLINE, Ifnewer),
            AtMost(1.5),
            time,
        );
    }

    fn redis_cost(&mut self) {
        let own = TARGETS.map(|workload| (workload, workload, 1.2));
        for (workload, base, goal) in
            own.into_iter().chain([(FILLED, UNIFORM, 1.2), (CLUSTER, CLUSTER, 3.0)])
        {
            self.compare(
                "Redis CPU against a bare SET",
                workload,
                (base, Redis),
                AtMost(goal),
                |run| run.redis_us,
            );
        }
    }

    fn latency(&mut self) {
        let of = |wanted| {
            self.results.latency.iter().find(|(contender, _)| *contender == wanted)?.1.measured()
        };
        let (Some(ours), plain) = (of(Ifnewer), of(Plain)) else { return };
        let ratio = plain.map(|plain| ours.loaded.from_send.p99_ms / plain.loaded.from_send.p99_ms);
        self.judge("p99 latency against plain Rust", "10,000 records/s", AtMost(1.0), "x", ratio);
        self.judge("CPU, of one core", "no records", AtMost(1.0), "%", [ours.idle_cpu_percent]);
        let both = ours.idle_cpu_percent + ours.idle_redis_percent;
        self.judge("Checkpoints: that and Redis's CPU", "no records", AtMost(3.0), "%", [both]);
    }

    fn commands(&mut self) {
        let figures = self.results.comparisons.iter().filter_map(|(_, it)| it.measured()).flatten();
        let slowest =
            figures.filter(|it| it.measure == "status").map(|it| it.value).reduce(f64::max);
        self.judge("Time of status", TOOLS, AtMost(0.5), " s", slowest);
        for (workload, outcome) in &self.results.commands {
            let all = outcome.measured().map(Vec::as_slice).unwrap_or_default();
            let run = all.iter().find(|timed| timed.name == RUN);
            for timed in all.iter().filter(|timed| timed.name != RUN) {
                let goal = match &*timed.name {
                    VERIFY | ADOPT => AtLeast(0.5),
                    // It may take 1.3 times as long.
                    REBUILD => AtLeast(0.77),
                    _ => AtLeast(1.0),
                };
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
            |run| run.peak_rss_mb,
        );
        self.compare(
            "Memory against 12 partitions",
            MANY_PARTITIONS,
            (UNIFORM, Ifnewer),
            AtMost(FLAT),
            |run| run.peak_rss_mb,
        );
    }
}
