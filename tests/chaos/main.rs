//! PostgreSQL, Debezium, Kafka, consumers and Redis under seeded faults; see docs/chaos.md.
//!
//! It starts servers of its own, because it kills them. `scripts/chaos` gives it another plan.

mod faults;
mod fleet;
mod history;
mod lane;
mod log;
mod plan;
mod promise;
mod report;
#[allow(dead_code, unused_imports, reason = "the live tests use the rest")]
#[path = "../live/rig/mod.rs"]
mod rig;
mod source;
#[path = "../support/mod.rs"]
mod support;
mod table;
mod tap;
mod target;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use lane::{Lane, Progress};
use plan::{Plan, Role};
use report::{Counts, Report};
use source::{Servers, Source};

#[test]
fn redis_follows_the_database() {
    let (plan, started) = (Plan::from_environment(), Instant::now());
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("chaos-{}", plan.seed));
    let _ = std::fs::remove_dir_all(&folder);
    println!("\nseed {}, rounds {}, logs in {}", plan.seed, plan.rounds, folder.display());

    let mut servers = Servers::start(&plan);
    let mut totals = BTreeMap::<&str, Counts>::new();
    for round in 0..plan.rounds {
        for report in run_round(&plan, round, &mut servers, &folder.join(format!("round-{round}")))
        {
            report.append_to(&folder.join("counts.jsonl"), round);
            totals.entry(report.name).or_default().add(&report.counts());
        }
        println!("round {round} ended after {} s", started.elapsed().as_secs());
    }
    drop(servers);
    println!("{}", report::table(&totals));

    for (role, counts) in plan.roles.iter().map(|role| (role, &totals[role.name()])) {
        assert!(counts.get(report::WRITES) > 0, "no write of {} was seen", role.name());
        if *role == Role::Control {
            let failed =
                [report::STEPS_BACK, report::WRONG_ROWS].map(|check| counts.get(check) > 0);
            assert_eq!(failed, [true; 2], "the unguarded consumer must fail both checks");
            assert_eq!(counts.get(report::INVENTED) + counts.get(report::BROKEN), 0);
        } else {
            assert_eq!(counts.violations(), 0, "{} failed; see {}", role.name(), folder.display());
            assert!(counts.get(report::LIVE_STATUSES) > 0, "{} was never live", role.name());
        }
    }
}

/// Each lane has a new table, topic, Redis and consumers. They share the source and its faults.
fn run_round(plan: &Plan, round: usize, servers: &mut Servers, folder: &Path) -> Vec<Report> {
    let source = Source::create(plan, servers);
    let mut reports: Vec<_> =
        plan.roles.iter().map(|role| Report::new(role.name(), folder)).collect();
    let shared = Report::new("source", folder);
    thread::scope(|scope| {
        // Weak references tell the threads who is still at work, also after a panic.
        let (disturbing, mut lanes) = (Arc::new(()), Vec::new());
        for (&role, report) in plan.roles.iter().zip(&reports) {
            let (database, progress) = (&source.database, Arc::new(Progress::new(0)));
            let source = Arc::downgrade(&disturbing);
            lanes.push(Arc::downgrade(&progress));
            scope.spawn(move || {
                let run =
                    || Lane::start(plan, round, role, database, report).run(&progress, &source);
                if catch_unwind(AssertUnwindSafe(run)).is_err() {
                    report.violation(report::BROKEN, 1, "it panicked");
                }
            });
        }
        source.disturb(plan, round, servers, &lanes, &shared);
    });
    servers.save_log(&shared.folder.join("connect.log"));
    source.remove(&shared);
    reports.push(shared);
    reports
}
