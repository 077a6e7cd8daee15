//! Runs projections side by side, so that one projection's failure leaves the others running.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use backon::{BackoffBuilder as _, ExponentialBuilder};
use tracing::{error, info};

use super::{App, ConfiguredProjection};
use crate::consumer::Until;
use crate::consumer::health::ConsumerHealth;
use crate::pipeline::Pipeline;
use crate::pipeline::summary::Summary;
use crate::runtime::shutdown::Interrupted;
use crate::runtime::task::Task;
use crate::view::View;
use crate::view::claims::SharedKeys;
use crate::view::metadata::failure;

const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

impl App {
    /// Runs `work` for each projection, on a thread of its own. If several projections fail, the
    /// result is the first one's error, and the log has them all.
    pub(super) fn run_each(
        &self,
        until: Until,
        work: impl AsyncFn(&ConfiguredProjection, Pipeline) -> Result<()> + Sync,
    ) -> Result<Summary> {
        match self.reach_redis(until.patience()) {
            Err(error) if error.is::<Interrupted>() => return Ok(Summary::default()),
            reached => reached?,
        }
        let run = |configured: &ConfiguredProjection| {
            let name = &configured.view.projection.name;
            let _span = tracing::error_span!("run", projection = %name).entered();
            let result = self.supervise(configured, until, &work);
            result.map_err(|error| error.context(format!("projection {name}")))
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> =
                self.projections.iter().map(|it| scope.spawn(|| run(it))).collect();
            let mut total = Summary::default();
            for thread in threads {
                total += thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            }
            Ok(total)
        })
    }

    /// Runs one projection. In a run without an end, it is started again after a failure, for as
    /// long as another projection works.
    fn supervise(
        &self,
        configured: &ConfiguredProjection,
        until: Until,
        work: &impl AsyncFn(&ConfiguredProjection, Pipeline) -> Result<()>,
    ) -> Result<Summary> {
        let schedule = ExponentialBuilder::new()
            .with_min_delay(FIRST_WAIT)
            .with_max_delay(LONGEST_WAIT)
            .without_max_times();
        let mut waits = schedule.build();
        let mut total = Summary::default();
        let mut _reporting = None;
        loop {
            let began = Instant::now();
            let pipeline = self.pipeline(configured);
            let tally = pipeline.tally.clone();
            let attempt = || self.runtime.block_on(work(configured, pipeline));
            let result = catch_unwind(AssertUnwindSafe(attempt));
            // Each attempt finds the same partitions stopped.
            total.stopped = 0;
            total += tally.summary();
            let error = match result.unwrap_or_else(|_| Err(anyhow!("it panicked"))) {
                Err(error) if !error.is::<Interrupted>() => error,
                _ => break,
            };

            configured.health.fail(format!("{error:#}"));
            let have_all_failed = self.projections.iter().all(|it| it.health.failure().is_some());
            if have_all_failed || error.is::<SharedKeys>() {
                self.shutdown.request();
            }
            if until == Until::End || self.shutdown.is_requested() {
                if self.projections.len() > 1 {
                    error!("it has failed: {error:#}");
                }
                return Err(error);
            }

            if began.elapsed() > LONGEST_WAIT {
                waits = schedule.build();
            }
            let wait = waits.next().unwrap_or(LONGEST_WAIT);
            error!("it has failed, and is tried again in {} s: {error:#}", wait.as_secs());
            let _runtime = self.runtime.enter();
            let reporting = report_failure(configured.view.clone(), configured.health.clone());
            _reporting = Some(Task::spawn(reporting));
            let pause = async {
                tokio::time::sleep(wait).await;
                Ok(())
            };
            if self.wait_for(pause).is_err() {
                break;
            }
        }
        info!("{total}");
        Ok(total)
    }
}

/// Keeps the cause of a failure in Redis for `ifnewer status`, until the projection works again.
async fn report_failure(view: View, health: Arc<ConsumerHealth>) -> Result<()> {
    while let Some(cause) = health.failure() {
        failure::store(&view, &cause).await?;
        tokio::time::sleep(failure::RENEWAL).await;
    }
    Ok(())
}
