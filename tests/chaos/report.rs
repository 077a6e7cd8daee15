//! What happened in a lane: its counts, and a journal to read beside the consumers' logs.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::fs::OpenOptions;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde_json::json;

pub const CHANGES: &str = "changes";
pub const COMPARISONS: &str = "comparisons with the database";
pub const REWINDS: &str = "losses that a consumer noticed";
pub const WRITES: &str = "writes seen";
pub const DIRECT_WRITES: &str = "direct writes that were checked against the guard";
pub const LIVE_STATUSES: &str = "statuses of live that were checked";
pub const PROMISED_ROWS: &str = "rows that those statuses promised";
pub const RESYNCS: &str = "signals that the consumers sent";
pub const UNRECOGNISABLE: &str = "repeats after a record without a position";
pub const FALSE_LIVE: &str = "violation: live, but a change was missing";
pub const STEPS_BACK: &str = "violation: a key stepped back or returned";
pub const UNGUARDED: &str = "violation: the guard would have refused a write";
pub const INVENTED: &str = "violation: a row that never existed";
pub const WRONG_ROWS: &str = "violation: a row stayed wrong";
pub const ENDED: &str = "violation: a consumer ended by itself";
pub const BROKEN: &str = "violation: the lane could not go on";

const EXAMPLES: usize = 5;

#[derive(Clone, Default)]
pub struct Counts(BTreeMap<String, usize>);

impl Counts {
    pub fn add(&mut self, other: &Self) {
        for (name, count) in &other.0 {
            *self.0.entry(name.clone()).or_default() += count;
        }
    }

    /// The sum of all counts whose name begins so.
    pub fn get(&self, name: &str) -> usize {
        self.0.iter().filter(|(key, _)| key.starts_with(name)).map(|(_, count)| count).sum()
    }

    pub fn violations(&self) -> usize {
        self.get("violation")
    }
}

#[derive(Clone)]
pub struct Report {
    pub name: &'static str,
    pub folder: PathBuf,
    counts: Arc<Mutex<Counts>>,
}

impl Report {
    pub fn new(name: &'static str, round: &Path) -> Self {
        let folder = round.join(name);
        std::fs::create_dir_all(&folder).unwrap();
        Self { name, folder, counts: Arc::default() }
    }

    pub fn counts(&self) -> Counts {
        self.counts.lock().unwrap().clone()
    }

    /// Returns the new sum.
    pub fn count(&self, name: &str, more: usize) -> usize {
        let mut counts = self.counts.lock().unwrap();
        let count = counts.0.entry(name.into()).or_default();
        *count += more;
        *count
    }

    pub fn fault(&self, kind: &str) {
        self.count(&format!("fault: {kind}"), 1);
        self.note(kind);
    }

    pub fn violation(&self, kind: &str, count: usize, detail: impl Display) {
        if self.count(kind, count) - count < EXAMPLES {
            self.note(format_args!("{kind}: {detail}"));
            println!("{}: {kind}: {detail:.300}", self.name, detail = detail.to_string());
        }
    }

    pub fn note(&self, what: impl Display) {
        append(&self.folder.join("journal"), format!("{:.3} {what}", jiff::Timestamp::now()));
    }

    pub fn append_to(&self, file: &Path, round: usize) {
        append(file, json!({ "round": round, "lane": self.name, "counts": self.counts().0 }));
    }
}

fn append(file: &Path, line: impl Display) {
    let mut file = OpenOptions::new().create(true).append(true).open(file).unwrap();
    file.write_all(format!("{line}\n").as_bytes()).unwrap();
}

/// A Markdown table with a column for each lane.
pub fn table(lanes: &BTreeMap<&str, Counts>) -> String {
    let row = |name: &str, cells: Vec<String>| format!("| {name:52} | {} |\n", cells.join(" | "));
    let mut names: BTreeSet<_> =
        lanes.values().flat_map(|counts| counts.0.keys()).map(String::as_str).collect();
    names.extend(["fault", "violation"]);
    let mut text = row("", lanes.keys().map(|lane| format!("{lane:>10}")).collect());
    text += &row("---", vec!["---------:".into(); lanes.len()]);
    for name in names {
        let label =
            if ["fault", "violation"].contains(&name) { &format!("{name}s in all") } else { name };
        text +=
            &row(label, lanes.values().map(|counts| format!("{:10}", counts.get(name))).collect());
    }
    text
}
