//! `ifnewer status`.

use std::collections::{BTreeMap, VecDeque};
use std::io::{IsTerminal as _, Write as _};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;

use crate::app::App;
use crate::cli::terminal::table::table;
use crate::group::partition_status::PartitionStatus;
use crate::operations::status::{GroupStatus, PartitionReport, StatusReader};
use crate::runtime::printable;

/// Consumers commit once a second, so a shorter time would not show a rate.
const INTERVAL: Duration = Duration::from_secs(2);
/// With `--watch`, a rate is over this many intervals.
const REMEMBERED: usize = 5;

const HEADINGS: [&str; 7] = ["TOPIC", "PARTITION", "STATE", "LAG", "BEHIND", "RATE", "TOMBSTONES"];

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Show it anew every two seconds
    #[arg(long)]
    watch: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

type Look = Vec<(Instant, GroupStatus)>;

/// Returns true if nothing needs an operator's attention.
pub(crate) fn execute(app: &App, arguments: &Arguments) -> Result<bool> {
    let factory = app.client_factory()?.impatient();
    let mut readers = Vec::new();
    for view in app.views() {
        let kafka = factory.cluster_for(&view.projection.name);
        readers.push(StatusReader::new(Arc::new(kafka), view.clone())?);
    }
    let mut earlier: VecDeque<Look> = VecDeque::new();
    loop {
        let mut look: Look = std::thread::scope(|scope| {
            let looking = readers
                .iter()
                .map(|one| scope.spawn(|| (Instant::now(), app.runtime.block_on(one.read()))));
            Vec::from_iter(looking).into_iter().filter_map(|thread| thread.join().ok()).collect()
        });
        if let Some(first) = earlier.front() {
            for (now, then) in look.iter_mut().zip(first) {
                set_rates(now, then);
            }
        }
        let statuses: Vec<_> = look.iter().map(|(_, status)| status).collect();
        if !earlier.is_empty() || statuses.iter().all(|one| one.consumers == 0) {
            print(&statuses, arguments)?;
            if !arguments.watch {
                return Ok(statuses.iter().all(|one| {
                    one.problems.is_empty()
                        && one.partitions.iter().all(|one| one.state <= PartitionStatus::Rebuilding)
                }));
            }
        }
        earlier.push_back(look);
        if earlier.len() > REMEMBERED {
            earlier.pop_front();
        }
        std::thread::sleep(INTERVAL);
    }
}

fn set_rates((now, status): &mut (Instant, GroupStatus), (then, earlier): &(Instant, GroupStatus)) {
    let offsets: BTreeMap<_, _> =
        earlier.partitions.iter().map(|one| ((&one.topic, one.partition), one.offset)).collect();
    for one in &mut status.partitions {
        let before = offsets.get(&(&one.topic, one.partition)).unwrap_or(&one.offset);
        let records = one.offset.saturating_sub(*before);
        one.records_per_second = records as f64 / (*now - *then).as_secs_f64();
    }
}

fn print(statuses: &[&GroupStatus], arguments: &Arguments) -> Result<()> {
    let mut out = std::io::stdout();
    if arguments.json {
        let report = json!({ "projections": statuses }).to_string();
        return Ok(writeln!(out, "{}", printable::json(&report))?);
    }
    let (before, after) = match (arguments.watch, out.is_terminal()) {
        (true, true) => ("\x1b[H\x1b[J", ""),
        (true, false) => ("", "\n"),
        (false, _) => ("", ""),
    };
    let tables: Vec<_> = statuses.iter().map(|status| text(status)).collect();
    Ok(write!(out, "{before}{}{after}", tables.join("\n"))?)
}

fn text(
    GroupStatus { projection, group, consumers, problems, partitions, .. }: &GroupStatus,
) -> String {
    let mut text = format!("{projection}: group {group}");
    text += &match consumers {
        0 if partitions.is_empty() => "\n".into(),
        0 => ", no consumer is running\n".into(),
        1 => ", 1 consumer\n".into(),
        _ => format!(", {consumers} consumers\n"),
    };
    if !partitions.is_empty() {
        let table = table(HEADINGS, partitions.iter().map(cells));
        text.extend(table.lines().flat_map(|line| ["  ", line, "\n"]));
    }
    let mut reasons: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for one in partitions {
        if let Some(why) = &one.why {
            reasons.entry((&one.topic, why)).or_default().push(one.partition.to_string());
        }
    }
    for ((topic, why), numbers) in reasons {
        text += &format!("! {topic} partition {}: {}\n", numbers.join(", "), printable::line(why));
    }
    problems.iter().map(printable::line).fold(text, |text, problem| format!("{text}! {problem}\n"))
}

fn cells(one: &PartitionReport) -> [String; 7] {
    [
        one.topic.clone(),
        one.partition.to_string(),
        one.state.label().replace('_', " "),
        one.lag_records.to_string(),
        one.lag_seconds.map_or_else(|| "?".into(), |seconds| span(seconds as u64)),
        format!("{:.*}/s", usize::from(one.records_per_second < 10.0), one.records_per_second),
        span(one.tombstone_seconds),
    ]
}

/// Formats a duration in its two largest units.
fn span(seconds: u64) -> String {
    let parts = [
        (seconds / 86_400, "d"),
        (seconds / 3600 % 24, "h"),
        (seconds / 60 % 60, "m"),
        (seconds % 60, "s"),
    ];
    let largest = parts.into_iter().skip_while(|(count, unit)| *count == 0 && *unit != "s").take(2);
    let shown = largest.enumerate().filter(|(at, (count, _))| *at == 0 || *count > 0);
    shown.map(|(_, (count, unit))| format!("{count}{unit}")).collect::<Vec<_>>().join(" ")
}
