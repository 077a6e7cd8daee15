//! Whether the servers answer, whether the process consumes, and whether it is stuck.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::app::App;
use crate::consumer::health::Membership;
use crate::runtime::lock;
use crate::runtime::metrics::Server;

const INTERVAL: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Health {
    app: Arc<App>,
    servers: [(Server, Mutex<Contact>); 2],
}

struct Contact {
    is_up: bool,
    /// When the server last failed to answer, or else when the process started.
    last_down: Instant,
}

impl Health {
    pub(crate) fn new(app: Arc<App>) -> Self {
        let unknown = |server| (server, Contact { is_up: false, last_down: Instant::now() }.into());
        Self { app, servers: [Server::Redis, Server::Kafka].map(unknown) }
    }

    /// Runs `work`, and meanwhile probes the servers, because an idle consumer would not notice
    /// that one has gone. The Kafka client ends with `work`: one that is still busy when the
    /// process exits can crash it.
    pub(crate) fn watch_during<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let app = &self.app;
        let [(_, redis), (_, kafka)] = &self.servers;
        let first = &app.projections[0].view.projection;
        let catalog = app
            .client_factory()
            .ok()
            .map(|factory| factory.impatient().cluster_for(&first.name).admin_catalog())
            .transpose()?;
        let ping = || async { tokio::time::timeout(PATIENCE, app.store.ping()).await };
        std::thread::scope(|scope| {
            let redis_answers = || matches!(app.runtime.block_on(ping()), Ok(Ok(())));
            scope.spawn(move || self.keep_asking(redis, redis_answers));
            if let Some(catalog) = &catalog {
                scope.spawn(|| self.keep_asking(kafka, catalog.prober(&first.topics)));
            }
            let result = catch_unwind(AssertUnwindSafe(work));
            app.shutdown.request();
            result.unwrap_or_else(|panic| resume_unwind(panic))
        })
    }

    fn keep_asking(&self, contact: &Mutex<Contact>, mut answers: impl FnMut() -> bool) {
        loop {
            let is_up = answers();
            let last_down = if is_up { lock(contact).last_down } else { Instant::now() };
            *lock(contact) = Contact { is_up, last_down };
            let pause = async {
                tokio::time::sleep(INTERVAL).await;
                Ok(())
            };
            if self.app.wait_for(pause).is_err() {
                return;
            }
        }
    }

    pub(crate) fn servers(&self) -> impl Iterator<Item = (Server, bool)> {
        self.servers.iter().map(|(server, contact)| (*server, lock(contact).is_up))
    }

    /// Fails if a consumer is stuck. That is so if its poll loop has not run for so long that its
    /// group has dropped it, and there was no outage in that time to wait for.
    pub(crate) fn liveness(&self) -> Result<(), String> {
        let Ok(kafka) = self.app.client_factory() else { return Ok(()) };
        if self.servers().any(|(_, is_up)| !is_up) {
            return Ok(());
        }
        let calm = self.servers.iter().map(|(_, contact)| lock(contact).last_down.elapsed()).min();
        for configured in &self.app.projections {
            let still = configured.health.standstill().min(calm).unwrap_or_default();
            if still > kafka.longest_pause() {
                return Err(format!(
                    "{} has been stuck for {} s",
                    configured.view.projection.name,
                    still.as_secs()
                ));
            }
        }
        Ok(())
    }

    /// Fails unless the process is consuming. Some projections may still lack their topics, because
    /// Debezium creates a topic with its first record. A projection that has failed is left out, so
    /// that it does not take the others out of service.
    pub(crate) fn readiness(&self) -> Result<(), String> {
        if self.app.shutdown.is_requested() {
            return Err("shutting down".into());
        }
        if let Some((server, _)) = self.servers().find(|(_, is_up)| !is_up) {
            return Err(format!("{} does not answer", server.label()));
        }
        let working = self.app.projections.iter().filter(|it| it.health.failure().is_none());
        let find =
            |wanted| working.clone().find(|configured| configured.health.membership() == wanted);
        match (find(Membership::Joining), find(Membership::Joined)) {
            (Some(joining), _) => {
                Err(format!("{} has not joined its group", joining.view.projection.name))
            }
            (None, None) => Err("none of the topics exists".into()),
            (None, Some(_)) => self.liveness(),
        }
    }
}
