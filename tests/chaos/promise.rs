//! Holds Redis against `ifnewer status`. Whenever that says `live`, Redis must have everything that
//! Kafka had delivered ten seconds before.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, RwLock};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::history::{History, State};
use crate::log::Log;
use crate::report::{self, Report};
use crate::support::Process;
use crate::tap;

const LIVE_WITHIN: Duration = Duration::from_secs(10);
/// `status --watch` rests for this long between printing one status and reading the next.
const STATUS_REST: Duration = Duration::from_secs(2);

/// Redis between two faults that lose or move keys. A status says nothing about a later loss.
#[derive(Clone, PartialEq)]
struct Calm {
    since: Instant,
    /// The primaries' addresses.
    primaries: Vec<String>,
}

/// The checks go on for as long as it lives.
pub struct PromiseCheck {
    calm: Mutex<Option<Calm>>,
    /// If the last status was `live`, when it began to be read, at the earliest.
    last_live: Mutex<Option<Instant>>,
    log: Arc<Log>,
    history: Arc<RwLock<History>>,
    report: Report,
}

impl PromiseCheck {
    /// `status` is a running `ifnewer status --watch --json`.
    pub fn start(
        mut status: Process,
        log: Arc<Log>,
        history: Arc<RwLock<History>>,
        report: Report,
    ) -> Arc<Self> {
        let (calm, last_live) = Default::default();
        let check = Arc::new(Self { calm, last_live, log, history, report });
        let weak = Arc::downgrade(&check);
        thread::spawn(move || {
            let (mut seen, mut last_look) = (0, Instant::now());
            let (mut next_began, mut last_summary) = (last_look, String::new());
            while let Some(check) = weak.upgrade() {
                if let Some(ending) = status.status() {
                    return check.report.violation(report::ENDED, 1, format!("status: {ending}"));
                }
                let looked = Instant::now();
                let output = status.output();
                let lines = output[seen..].split_inclusive('\n').filter(|it| it.ends_with('\n'));
                let lines: Vec<_> = lines.collect();
                seen += lines.iter().map(|line| line.len()).sum::<usize>();
                let mut statuses = lines.iter().filter_map(|it| serde_json::from_str(it).ok());
                if let Some(newest) = statuses.next_back() {
                    let summary = summary(&newest);
                    if summary != last_summary {
                        check.report.note(format_args!("  status: {summary}"));
                    }
                    if summary == "live" {
                        check.check(next_began);
                    } else {
                        *check.last_live.lock().unwrap() = None;
                    }
                    (next_began, last_summary) = (last_look + STATUS_REST, summary);
                }
                last_look = looked;
                drop(check);
                sleep(Duration::from_millis(100));
            }
        });
        check
    }

    /// Called before a fault that loses or moves keys.
    pub fn suspend(&self) {
        *self.calm.lock().unwrap() = None;
    }

    pub fn resume(&self, primaries: Vec<String>) {
        *self.calm.lock().unwrap() = Some(Calm { since: Instant::now(), primaries });
    }

    /// Whether the last status was `live`, and has been checked since keys were last lost or moved.
    pub fn has_been_live(&self) -> bool {
        let calm_since = self.calm.lock().unwrap().as_ref().map(|calm| calm.since);
        calm_since.is_some() && *self.last_live.lock().unwrap() >= calm_since
    }

    /// Checks a status of `live` whose reading began at `began` or later.
    fn check(&self, began: Instant) {
        let calm = self.calm.lock().unwrap().clone();
        let Some(calm) = calm.filter(|calm| calm.since <= began) else { return };
        let mut states = HashMap::new();
        for address in &calm.primaries {
            let Some(held) = tap::states(address) else { return };
            states.extend(held);
        }
        if self.calm.lock().unwrap().as_ref() == Some(&calm) {
            self.compare(&states, began - LIVE_WITHIN);
            *self.last_live.lock().unwrap() = Some(began);
        }
    }

    fn compare(&self, states: &HashMap<usize, State>, due: Instant) {
        let history = self.history.read().unwrap();
        let mut checked = 0;
        for (id, row) in self.log.deliveries.lock().unwrap().iter().enumerate() {
            let Some(&(_, place)) = row.changes.iter().rfind(|(at, _)| *at < due) else { continue };
            // Compaction may have removed the change in favour of one that is not yet due.
            if self.log.is_compacted() && row.last >= Some(due) {
                continue;
            }
            checked += 1;
            let (state, real) = (states.get(&id).copied().flatten(), history.of(id));
            if !real[place..].contains(&state) {
                let detail = format_args!("key {id} holds {state:?}, and not {:?}", &real[place..]);
                self.report.violation(report::FALSE_LIVE, 1, detail);
            }
        }
        self.report.count(report::LIVE_STATUSES, 1);
        self.report.count(report::PROMISED_ROWS, checked);
    }
}

/// The different states and problems in one line of `status --json`.
fn summary(status: &Value) -> String {
    let projection = &status["projections"][0];
    let list = |name: &str| projection[name].as_array().cloned().unwrap_or_default();
    let states = list("partitions").into_iter().map(|partition| partition["state"].clone());
    let words = states.chain(list("problems")).filter_map(|it| it.as_str().map(String::from));
    let mut words: Vec<_> = words.collect();
    words.sort();
    words.dedup();
    words.join(", ")
}
