//! `ifnewer status`.

use std::collections::{BTreeMap, VecDeque};
use std::io::{IsTerminal as _, Write as _};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;

use super::table::table;
use crate::App;
use crate::kafka::{Lookout, PartitionStanding, Standing};
use crate::vitals::State;

/// Consumers commit once a second, so a shorter time would not show a rate.
const INTERVAL: Duration = Duration::from_secs(2);
/// With `--watch`, a rate is over this many intervals.
const REMEMBERED: usize = 5;

const HEADINGS: [&str; 7] = ["TOPIC", "PARTITION", "STATE", "LAG", "BEHIND", "RATE", "TOMBSTONES"];

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Show it anew every two seconds
    #[arg(long)]
    watch: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

type Look = Vec<(Instant, Standing)>;

/// All is well if nothing needs a person.
pub(super) fn execute(app: &App, arguments: &Arguments) -> Result<bool> {
    let lookouts = app.projections.iter().map(|one| Lookout::new(app.kafka()?, app.job(one)));
    let lookouts: Vec<_> = lookouts.collect::<Result<_>>()?;
    let mut earlier: VecDeque<Look> = VecDeque::new();
    loop {
        let mut look: Look = std::thread::scope(|scope| {
            let looking = lookouts.iter().map(|one| scope.spawn(|| (Instant::now(), one.look())));
            Vec::from_iter(looking).into_iter().filter_map(|thread| thread.join().ok()).collect()
        });
        if let Some(first) = earlier.front() {
            look.iter_mut().zip(first).for_each(|(now, then)| set_rates(now, then));
        }
        let standings: Vec<_> = look.iter().map(|(_, standing)| standing).collect();
        if !earlier.is_empty() || standings.iter().all(|one| one.consumers == 0) {
            print(&standings, arguments)?;
            if !arguments.watch {
                return Ok(standings.iter().all(|one| {
                    one.problems.is_empty()
                        && one.partitions.iter().all(|one| one.state <= State::Rebuilding)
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

fn set_rates((now, standing): &mut (Instant, Standing), (then, earlier): &(Instant, Standing)) {
    let offsets: BTreeMap<_, _> =
        earlier.partitions.iter().map(|one| ((&one.topic, one.partition), one.offset)).collect();
    for one in &mut standing.partitions {
        let before = offsets.get(&(&one.topic, one.partition)).unwrap_or(&one.offset);
        let records = one.offset.saturating_sub(*before);
        one.records_per_second = records as f64 / (*now - *then).as_secs_f64();
    }
}

fn print(standings: &[&Standing], arguments: &Arguments) -> Result<()> {
    let mut out = std::io::stdout();
    if arguments.json {
        return Ok(writeln!(out, "{}", json!({ "projections": standings }))?);
    }
    let (before, after) = match (arguments.watch, out.is_terminal()) {
        (true, true) => ("\x1b[H\x1b[J", ""),
        (true, false) => ("", "\n"),
        (false, _) => ("", ""),
    };
    let tables: Vec<_> = standings.iter().map(|standing| text(standing)).collect();
    Ok(write!(out, "{before}{}{after}", tables.join("\n"))?)
}

fn text(Standing { projection, group, consumers, problems, partitions }: &Standing) -> String {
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
        text += &format!("! {topic} partition {}: {why}\n", numbers.join(", "));
    }
    problems.iter().fold(text, |text, problem| format!("{text}! {problem}\n"))
}

fn cells(one: &PartitionStanding) -> [String; 7] {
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

/// In its two largest units.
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
