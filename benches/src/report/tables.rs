//! The tables of throughput, script calls, latency and targets.

use super::{grouped, rate, targets};
use crate::{
    contenders::Contender,
    measure::scripts::{LOGGED_FROM_MS, LONG_MS},
    results::{Figure, Outcome, Results, Run, Runs},
    workload::{KEY_VERSIONS, LIBRARY, METRICS, TOOLS},
};

type Cells = Vec<String>;

const THROUGHPUT_NOTES: &str = "\
Records are those of the whole topic, which is smaller for slow contenders and large rows. Records/s
is the median of the runs' steady states, and the spread is their range, or for one run the range
of its quarters. CPU is in µs a record. Every key was checked after each run that writes rows.
Kafka Connect runs a minimal pipelined sink task of our own.";
const SHORT_NOTE: &str =
    "\n† No steady state was found: the topic's second half was timed, with some of its warm-up.";
const LATENCY_NOTES: &str = "\
Milliseconds until the row is readable in Redis. The broker appends a record after the producer's
send and before its acknowledgement, so the latency from the append lies between the two.";
const LIBRARY_NOTES: &str = "\
Reads are of 10,000 rows of 200 bytes in scattered order, and the subjects take turns. A hit's time is
that of each thread. Reads that overlap share one thread, and their time is the total over their number.
With local copies on, a read also asks for the key's time to live.";

pub fn markdown(results: &Results) -> String {
    let machine = &results.machine;
    let mut measured = results.throughput.iter().filter_map(|row| row.outcome.measured());
    let short = if measured.any(is_short) { SHORT_NOTE } else { "" };
    let comparison = |title, name, notes| {
        section(title, "Measure|Subject|Median:|Against the first:", figures(results, name), notes)
    };
    [
        format!("{}, {} cores shared by all processes; Redis {}.\n", machine.cpu, machine.cores, machine.redis_version),
        section(
            "Throughput",
            "Workload|Contender|Records:|Runs:|Records/s:|Spread:|Consumer CPU:|Redis CPU:|Broker CPU:|Peak MB:",
            throughput(results),
            &format!("{THROUGHPUT_NOTES}{short}"),
        ),
        section(
            "Script calls",
            &format!("Workload|Calls:|Mean ms:|Over {LONG_MS} ms:|Longest ms:"),
            script_calls(results),
            "Redis counts wall time, including any during which it had no core.",
        ),
        section(
            "Latency",
            "Contender|Records/s:|Samples:|p50 from send:|p99 from send:|p50 from ack:|p99 from ack:",
            latency(results),
            LATENCY_NOTES,
        ),
        section("Commands", "Command|Records:|Records/s:|Peak MB:", commands(results), "Each from its first phase to its end, with the snapshot."),
        comparison("Library", LIBRARY, LIBRARY_NOTES),
        comparison("Metrics", METRICS, "The two take turns, seven times each."),
        comparison("Key versions", KEY_VERSIONS, "One run each, from start to exit, with a million rows in a full run."),
        comparison("Other commands", TOOLS, "One run each, from start to exit. Every record is of another row."),
        section("Targets", "Target|Workload|Goal:|Measured:|Met", targets::rows(results), targets::NOTES),
    ]
    .concat()
}

fn is_short(runs: &Runs) -> bool {
    runs.0.iter().any(|run| run.includes_warm_up)
}

fn failure(message: &str) -> String {
    format!("failed: {:.60}", message.lines().next().unwrap_or_default())
}

fn throughput(results: &Results) -> Vec<Cells> {
    let rows = results.throughput.iter().map(|row| {
        let mut cells = vec![
            row.workload.clone(),
            row.contender.to_string(),
            grouped(row.shape.records.into()),
        ];
        match &row.outcome {
            Outcome::Failed(message) => cells.extend([String::new(), failure(message)]),
            Outcome::Measured(runs) => {
                let (low, high) = runs.spread();
                // A limit's figures for the side that it leaves out say nothing.
                let unless = |limits: &[Contender], cell| {
                    if limits.contains(&row.contender) { String::new() } else { cell }
                };
                let cpu = |figure: fn(&Run) -> f64| format!("{:.2}", runs.median(figure));
                cells.extend([
                    runs.0.len().to_string(),
                    rate(runs.rate()) + if is_short(runs) { "†" } else { "" },
                    format!("{}–{}", rate(low), rate(high)),
                    cpu(|run| run.consumer_us),
                    unless(&[Contender::Fetch], cpu(|run| run.redis_us)),
                    unless(&[Contender::Redis, Contender::Guard], cpu(|run| run.broker_us)),
                    unless(&[Contender::Redis, Contender::Guard], grouped(runs.peak_rss_mb())),
                ]);
            }
        }
        cells
    });
    rows.collect()
}

fn script_calls(results: &Results) -> Vec<Cells> {
    let ours = results.throughput.iter().filter(|row| row.contender == Contender::Ifnewer);
    let rows = ours.filter_map(|row| {
        let scripts = row.outcome.measured()?.scripts()?;
        Some(vec![
            row.workload.clone(),
            grouped(scripts.calls as f64),
            format!("{:.3}", scripts.mean_ms),
            grouped(scripts.long_calls as f64),
            scripts.longest_ms.map_or(format!("< {LOGGED_FROM_MS}"), |ms| format!("{ms:.1}")),
        ])
    });
    rows.collect()
}

fn commands(results: &Results) -> Vec<Cells> {
    let rows = results.commands.iter().flat_map(|(name, outcome)| match outcome {
        Outcome::Failed(message) => vec![vec![name.clone(), failure(message)]],
        Outcome::Measured(all) => (all.iter())
            .map(|timed| {
                vec![
                    timed.name.clone(),
                    grouped(timed.records.into()),
                    rate(timed.records_per_s),
                    grouped(timed.peak_rss_mb),
                ]
            })
            .collect(),
    });
    rows.collect()
}

fn figures(results: &Results, comparison: &str) -> Vec<Cells> {
    let figures = match results.comparisons.iter().find(|(name, _)| name == comparison) {
        None => return Vec::new(),
        Some((_, Outcome::Failed(message))) => return vec![vec![failure(message)]],
        Some((_, Outcome::Measured(figures))) => figures,
    };
    let rows = figures.chunk_by(|a, b| a.measure == b.measure).flat_map(|measure| {
        measure.iter().map(|Figure { measure: name, subject, value, unit }| {
            let number = if *value < 1000.0 { format!("{value:.2}") } else { rate(*value) };
            let ratio = format!("{:.2}x", value / measure[0].value);
            vec![name.clone(), subject.clone(), format!("{number} {unit}"), ratio]
        })
    });
    rows.collect()
}

fn latency(results: &Results) -> Vec<Cells> {
    let mut rows = Vec::new();
    for (contender, outcome) in &results.latency {
        match outcome {
            Outcome::Failed(message) => rows.push(vec![contender.to_string(), failure(message)]),
            Outcome::Measured(latency) => {
                rows.extend([latency.loaded, latency.idle].map(|phase| {
                    let mut cells = vec![
                        contender.to_string(),
                        grouped(phase.records_per_s),
                        grouped(phase.samples as f64),
                    ];
                    for delay in [phase.from_send, phase.from_ack] {
                        cells.extend([delay.p50_ms, delay.p99_ms].map(|ms| format!("{ms:.2}")));
                    }
                    cells
                }))
            }
        }
    }
    rows
}

/// A titled table, or nothing without rows. A heading that ends in `:` is aligned to the right.
fn section(title: &str, headings: &str, mut rows: Vec<Cells>, notes: &str) -> String {
    if rows.is_empty() {
        return String::new();
    }
    rows.insert(
        0,
        headings.split('|').map(|heading| heading.trim_end_matches(':').into()).collect(),
    );
    let mut lines = vec![String::from("|"); rows.len() + 1];
    for (column, heading) in headings.split('|').enumerate() {
        let mut cells: Vec<_> =
            rows.iter().map(|row| row.get(column).map_or("", String::as_str)).collect();
        let width = cells.iter().map(|cell| cell.chars().count()).fold(3, usize::max);
        let right = heading.ends_with(':');
        let rule = "-".repeat(width - 1) + if right { ":" } else { "-" };
        cells.insert(1, &rule);
        for (line, cell) in lines.iter_mut().zip(cells) {
            *line +=
                &if right { format!(" {cell:>width$} |") } else { format!(" {cell:width$} |") };
        }
    }
    format!("\n### {title}\n\n{}\n\n{notes}\n", lines.join("\n"))
}
