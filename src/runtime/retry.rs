//! Backing off while something is away, without filling the log.

use std::fmt::Display;
use std::time::Duration;

use anyhow::Result;
use backon::{BackoffBuilder as _, ExponentialBackoff, ExponentialBuilder};
use ifnewer_connectors::DecodeError;
use tokio::time::Instant;
use tracing::{info, warn};

use super::clock::random_seed;
use super::metrics::Server;

const LONGEST_WAIT: Duration = Duration::from_secs(2);
const REMINDER: Duration = Duration::from_secs(30);

/// How long a command that is meant to end waits for its first contact with a server.
pub(crate) const PATIENCE: Duration = Duration::from_secs(15);

/// The failure of a request to a server.
pub(crate) trait ServerError: Display {
    fn server(&self) -> Server;

    /// Whether the same request may succeed later.
    fn may_pass(&self) -> bool;
}

impl ServerError for ifnewer_store::Error {
    fn server(&self) -> Server {
        Server::Redis
    }

    fn may_pass(&self) -> bool {
        matches!(self, Self::Unavailable { .. })
    }
}

impl ServerError for DecodeError {
    fn server(&self) -> Server {
        Server::Registry
    }

    fn may_pass(&self) -> bool {
        matches!(self, Self::Unavailable(_))
    }
}

/// Counts and logs the failures of one server, and says how long to wait after each.
#[derive(Default)]
pub(crate) struct Outage(Option<Ongoing>);

struct Ongoing {
    since: Instant,
    last_logged: Instant,
    failures: u64,
    waits: ExponentialBackoff,
}

impl Outage {
    /// Notes a failure, and says how long to wait.
    pub(crate) fn failed(&mut self, error: &dyn ServerError) -> Duration {
        error.server().retries().increment(1);
        let now = Instant::now();
        let ongoing = self.0.get_or_insert_with(|| {
            warn!("{error}; retrying");
            let waits = ExponentialBuilder::new()
                .with_min_delay(Duration::from_millis(20))
                .with_max_delay(LONGEST_WAIT / 2)
                .with_factor(2.0)
                .with_jitter()
                .with_jitter_seed(random_seed())
                .without_max_times();
            Ongoing { since: now, last_logged: now, failures: 0, waits: waits.build() }
        });
        ongoing.failures += 1;
        if now - ongoing.last_logged >= REMINDER {
            ongoing.last_logged = now;
            warn!(
                "{error}; {} failures in {} s",
                ongoing.failures,
                (now - ongoing.since).as_secs()
            );
        }
        ongoing.waits.next().unwrap_or(LONGEST_WAIT)
    }

    pub(crate) fn over(&mut self) {
        if let Some(ongoing) = self.0.take() {
            info!("recovered after {:.1} s", ongoing.since.elapsed().as_secs_f64());
        }
    }

    fn has_lasted(&self, limit: Option<Duration>) -> bool {
        self.0.as_ref().zip(limit).is_some_and(|(ongoing, limit)| ongoing.since.elapsed() >= limit)
    }

    /// Waits before the next attempt. It returns `error` instead if that cannot pass, or if the
    /// outage has lasted for `limit`.
    pub(crate) async fn wait_out<E: ServerError>(
        &mut self,
        error: E,
        limit: Option<Duration>,
    ) -> Result<(), E> {
        if !error.may_pass() || self.has_lasted(limit) {
            return Err(error);
        }
        tokio::time::sleep(self.failed(&error)).await;
        Ok(())
    }
}

/// Repeats `call` for as long as its server is unavailable, or for at most `limit`.
pub(crate) async fn retry_while_unavailable<T, E, F>(
    limit: Option<Duration>,
    call: impl Fn() -> F,
) -> Result<T, E>
where
    E: ServerError,
    F: Future<Output = Result<T, E>>,
{
    let mut outage = Outage::default();
    loop {
        match call().await {
            Ok(value) => {
                outage.over();
                return Ok(value);
            }
            Err(error) => outage.wait_out(error, limit).await?,
        }
    }
}
