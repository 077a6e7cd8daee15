//! `ifnewer status`.

use std::collections::BTreeMap;
use std::io::{IsTerminal as _, Write as _};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use crate::app::App;
use crate::cli::terminal::table::table;
use crate::group::partition_status::PartitionStatus;
use crate::operations::status::{GroupStatus, PartitionReport, StatusReader};
use crate::runtime::printable;

const WATCH_INTERVAL: Duration = Duration::from_secs(2);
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

/// Returns true if nothing needs an operator's attention.
pub(crate) fn execute(app: &App, arguments: &Arguments) -> Result<bool> {
    let factory = app.client_factory()?.impatient();
    let mut readers = Vec::new();
    for view in app.views() {
        let kafka = factory.cluster_for(&view.projection.name);
        readers.push(StatusReader::new(Arc::new(kafka), view.clone())?);
    }
    loop {
        let statuses: Vec<_> = std::thread::scope(|scope| {
            let looking =
                readers.iter().map(|one| scope.spawn(|| app.runtime.block_on(one.read())));
            Vec::from_iter(looking).into_iter().filter_map(|thread| thread.join().ok()).collect()
        });
        print(&statuses, arguments)?;
        if !arguments.watch {
            return Ok(statuses.iter().all(|one| {
                one.problems.is_empty()
                    && one.partitions.iter().all(|one| one.state <= PartitionStatus::Rebuilding)
            }));
        }
        std::thread::sleep(WATCH_INTERVAL);
    }
}

fn print(statuses: &[GroupStatus], arguments: &Arguments) -> Result<()> {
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
    let tables: Vec<_> = statuses.iter().map(text).collect();
    Ok(write!(out, "{before}{}{after}", tables.join("\n"))?)
}

fn text(
    GroupStatus { projection, group, consumers, problems, partitions, why_not_direct, .. }: &GroupStatus,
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
    for why in why_not_direct {
        text += &format!("  No direct writes: {}\n", printable::line(why));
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
