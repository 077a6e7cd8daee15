//! Runs one history: starts the servers and the consumers, takes the steps, and checks the end.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use rand::SeedableRng as _;
use rand::rngs::StdRng;
use tokio::task::LocalSet;
use tokio::time::{Instant, sleep};

use super::checker::Violation;
use super::scenario::Scenario;
use super::trace::{EPOCH_MS, Trace};
use super::world::World;
use crate::runtime::lock;

/// Longer than a session's timeout, a late request, and the rest between two repairs.
const SETTLING: Duration = Duration::from_secs(12);
/// The longest that the consumers may take to be right again, once nothing fails any more.
const RECOVERY: Duration = Duration::from_secs(180);

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Options {
    /// Adds the consumers' log to the trace.
    pub has_log: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Outcome {
    pub trace: Vec<String>,
    pub result: Result<Ending, Violation>,
    pub counts: Counts,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Counts {
    /// How many writes have skipped the guard.
    pub direct_writes: u64,
    /// A row was wrong until a repair, in one of the ways that the guarantees list.
    pub has_outdated_merge: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    /// Redis equals the database, and the status is `live`.
    Live,
    /// The same, after the status has reported a loss or held keys, and every row was sent again.
    Mended,
}

pub(super) fn run(seed: u64, options: Options) -> Outcome {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .expect("a runtime without I/O can be built");
    let _context = runtime.enter();
    crate::runtime::clock::simulate(EPOCH_MS, seed);
    let trace = Trace::new();
    let _log = options.has_log.then(|| {
        let trace = trace.clone();
        let log = tracing_subscriber::fmt().without_time().with_target(false).with_ansi(false);
        tracing::subscriber::set_default(log.with_writer(move || trace.clone()).finish())
    });

    let mut counts = Counts::default();
    let history = || LocalSet::new().block_on(&runtime, live(seed, trace.clone(), &mut counts));
    let result = catch_unwind(AssertUnwindSafe(history)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied());
        Err(Violation::Panic(text.unwrap_or_default().to_owned()))
    });
    Outcome { trace: trace.lines(), result, counts }
}

async fn live(seed: u64, trace: Trace, counts: &mut Counts) -> Result<Ending, Violation> {
    let mut random = StdRng::seed_from_u64(seed);
    let scenario = Scenario::draw(&mut random);
    trace.add(format_args!("seed {seed}: {scenario:?}"));
    let mut world = World::start(scenario, random, trace);
    for _ in 0..world.scenario.steps {
        world.step().await;
        world.verdict()?;
    }
    world.heal();
    let ending = finish(&mut world).await;
    counts.direct_writes = world.redis.direct_writes().count;
    counts.has_outdated_merge = lock(&world.checker).has_outdated_merge;
    ending
}

/// At the end Redis equals the database, or the status says that it does not and its remedy works.
async fn finish(world: &mut World) -> Result<Ending, Violation> {
    let mut since = Instant::now();
    let mut remedies = 0;
    loop {
        sleep(Duration::from_secs(2)).await;
        world.supervise().await;
        world.verdict()?;
        if since.elapsed() < SETTLING {
            continue;
        }
        let status = world.monitor.check().await;
        world.verdict()?;
        let mut difference = lock(&world.checker).difference(world.scenario.last_id, &world.redis);
        if difference.is_none() && world.can_restore_tombstones() {
            difference = lock(&world.checker).lost_tombstone();
        }
        if status.is_live() && difference.is_none() {
            return Ok(if remedies == 0 { Ending::Live } else { Ending::Mended });
        }
        // The restart that belongs to the remedy can reveal a further loss.
        if status.needs_operator() && world.may_need_operator() && remedies < 2 {
            world.resend_and_prune().await?;
            remedies += 1;
            since = Instant::now();
        }
        if since.elapsed() > RECOVERY {
            return Err(match difference.filter(|_| status.is_live()) {
                Some(difference) => Violation::LiveButNotRight(difference),
                None => Violation::NeedlessStop(format!("the status stays {status}")),
            });
        }
    }
}
