//! One table's way into one Redis: bouts of faults under load, each followed by a comparison.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::faults::Fault;
use crate::fleet::Fleet;
use crate::log::Log;
use crate::plan::{Plan, Role};
use crate::promise::PromiseCheck;
use crate::report::{self, Report};
use crate::rig::Database;
use crate::source::resync_settings;
use crate::support::{patience, wait_for};
use crate::table::{FEW, TRANSACTIONS_IN_A_BURST, Table};
use crate::tap::PREFIX;
use crate::target::Target;

const TICK: Duration = Duration::from_millis(200);

/// How far a lane has come, in percent of its faults. The source times its own by it.
pub type Progress = AtomicUsize;

pub struct Lane<'a> {
    role: Role,
    /// Its consumers end before its Redis does.
    fleet: Mutex<Fleet>,
    /// The unguarded consumer has no status.
    promise: Option<Arc<PromiseCheck>>,
    log: Arc<Log>,
    target: Target,
    table: Table<'a>,
    faults: Vec<Fault>,
    changes_per_fault: usize,
    /// The longest time between two faults, in milliseconds.
    longest_pause_ms: u64,
    random: StdRng,
    report: &'a Report,
}

impl<'a> Lane<'a> {
    pub fn start(
        plan: &Plan,
        round: usize,
        role: Role,
        database: &'a Database,
        report: &'a Report,
    ) -> Self {
        let mut random = plan.random(round, role.name(), "faults");
        let faults = Fault::schedule(role, plan.faults, &mut random);
        let changes_per_fault = plan.changes.div_ceil(faults.len());
        let size = transaction_size(changes_per_fault);
        let table = Table::new(database, role, size, plan.random(round, role.name(), "changes"));
        let target = Target::start(role, plan.flavour(round, role), table.history.clone(), report);
        let topic = database.topic_name(role.name());
        // The short form has no time to sit out a silent connection for as long as the default does.
        let redis = target.settings() + plan.faults.map_or("\ntimeout = '3s'", |_| "");
        let fleet = match role.is_guarded() {
            true => {
                Fleet::guarded(&plan.binary, &topic, &redis, &resync_settings(database), report)
            }
            false => Fleet::unguarded(&topic, &target.url(), report),
        };
        let log = Log::follow(&topic, table.history.clone());
        let promise = role.is_guarded().then(|| {
            let history = table.history.clone();
            PromiseCheck::start(fleet.watch_status(), log.clone(), history, report.clone())
        });
        promise.iter().for_each(|promise| promise.resume(target.addresses()));
        let longest_pause_ms = plan.faults.map_or(700, |_| 1200);
        let fleet = Mutex::new(fleet);
        Self {
            role,
            fleet,
            promise,
            log,
            target,
            table,
            faults,
            changes_per_fault,
            longest_pause_ms,
            random,
            report,
        }
    }

    /// The last bout lasts for as long as `source` does.
    pub fn run(mut self, progress: &Progress, source: &Weak<()>) {
        self.report.count(report::CHANGES, self.table.burst(FEW));
        assert!(self.compare(), "it is wrong before any fault");
        let (faults, mut done) = (self.faults.clone(), 0);
        while done < faults.len() {
            let ahead = &faults[done..faults.len().min(done + self.random.random_range(3..12))];
            let bout = ahead.split_inclusive(|&fault| fault == Fault::FlushIdle).next().unwrap();
            let is_last = done + bout.len() == faults.len();
            let begun = || {
                done += 1;
                progress.store(100 * done / faults.len(), Relaxed);
            };
            self.bout(bout, begun, || is_last && source.strong_count() > 0);
            let mut is_right = self.compare();
            if bout.ends_with(&[Fault::FlushIdle]) {
                self.injector().0.inject(Fault::FlushIdle);
                is_right &= self.compare();
            }
            if !is_right && self.role.is_guarded() {
                self.promise = None;
                break;
            }
        }
        // The lane must end live. A status counts only if it was read after the last loss.
        if let Some(promise) = self.promise.take() {
            wait_for("the state live", || {
                self.fleet.get_mut().unwrap().supervise();
                promise.has_been_live()
            });
        }
        drop(self.fleet);
        self.target.finish();
    }

    fn injector(&mut self) -> (Injector<'_>, &mut Table<'a>) {
        let Self { table, target, fleet, log, promise, random, report, .. } = self;
        (Injector { target, fleet, log, promise: promise.as_deref(), random, report }, table)
    }

    fn bout(&mut self, faults: &[Fault], mut begun: impl FnMut(), goes_on: impl Fn() -> bool) {
        let Self { changes_per_fault, longest_pause_ms, report, .. } = *self;
        let (mut injector, table) = self.injector();
        let (owed, size, fleet) =
            (AtomicUsize::new(0), transaction_size(changes_per_fault), injector.fleet);
        thread::scope(|scope| {
            let (owed, injecting) = (&owed, Arc::new(()));
            let faults_to_come = Arc::downgrade(&injecting);
            scope.spawn(move || {
                let mut written = 0;
                while faults_to_come.strong_count() > 0 || written < owed.load(Relaxed) {
                    let changes =
                        table.burst(if written < owed.load(Relaxed) { size } else { FEW });
                    report.count(report::CHANGES, changes);
                    written += changes;
                    fleet.lock().unwrap().supervise();
                }
            });
            for &fault in faults {
                owed.fetch_add(changes_per_fault, Relaxed);
                begun();
                if fault != Fault::FlushIdle {
                    sleep(Duration::from_millis(
                        injector.random.random_range(100..longest_pause_ms),
                    ));
                    injector.inject(fault);
                }
            }
            while goes_on() {
                sleep(TICK);
            }
        });
    }

    /// Waits until Redis equals the table, for as long as there is hope.
    fn compare(&mut self) -> bool {
        // The unguarded consumer goes back for nothing, so it is done once it has reached these.
        let mut last_rows = (!self.role.is_guarded()).then(|| self.table.mark());
        let expected = self.table.rows();
        let (mut writes, mut last_write, mut next_look) = (0, Instant::now(), Instant::now());
        self.report.count(report::COMPARISONS, 1);
        self.report.note("comparing");
        loop {
            sleep(TICK);
            let fleet = self.fleet.get_mut().unwrap();
            fleet.supervise();
            let seen = self.report.count(report::WRITES, 0);
            if seen != writes || !fleet.is_awake() {
                (writes, last_write, next_look) = (seen, Instant::now(), Instant::now());
            } else if next_look <= Instant::now() {
                next_look = Instant::now() + TICK + last_write.elapsed() / 4;
                let rows = self.target.rows(self.role.is_guarded());
                if rows == expected {
                    self.report.note("equal");
                    return true;
                }
                let is_right = |id: &usize| rows.get(id) == expected.get(id);
                let is_done =
                    last_rows.as_mut().is_some_and(|ids| ids.clone().all(|id| is_right(&id)));
                let is_stuck = fleet.has_stopped_a_partition() || last_write.elapsed() > patience();
                if is_done || is_stuck {
                    let wrong: BTreeSet<_> =
                        rows.keys().chain(expected.keys()).filter(|id| !is_right(id)).collect();
                    let id = wrong.first().unwrap();
                    let [held, real] = [&rows, &expected]
                        .map(|rows| rows.get(id).map_or("no row", String::as_str));
                    let detail = format!("{id} is {held:.60}, not {real:.60}; all: {wrong:?}");
                    self.report.violation(report::WRONG_ROWS, wrong.len(), detail);
                    return false;
                }
            }
        }
    }
}

/// A fault's share of the changes takes two bursts.
fn transaction_size(changes_per_fault: usize) -> usize {
    (changes_per_fault / (2 * TRANSACTIONS_IN_A_BURST)).max(FEW)
}

/// The parts of a lane that its faults need.
struct Injector<'l> {
    target: &'l mut Target,
    fleet: &'l Mutex<Fleet>,
    log: &'l Log,
    promise: Option<&'l PromiseCheck>,
    random: &'l mut StdRng,
    report: &'l Report,
}

impl Injector<'_> {
    fn inject(&mut self, fault: Fault) {
        self.report.note(format_args!("next: {}", fault.name()));
        let mut random = StdRng::from_rng(self.random);
        let busy = self.target.history.read().unwrap().last_ids();
        let keys: Vec<_> =
            (0..16).map(|_| format!("{PREFIX}{}", random.random_range(busy.clone()))).collect();
        let promise = self.promise.filter(|_| !fault.leaves_keys_alone());
        promise.inspect(|promise| promise.suspend());
        let injected = fault.inject(self.target, self.fleet, self.log, &keys, &mut random);
        promise.inspect(|promise| promise.resume(self.target.addresses()));
        self.report.fault(injected.name());
    }
}
