//! Whether the servers answer, whether the process consumes, and whether it is stuck.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::kafka::Catalog;
use crate::metrics::Server;
use crate::vitals::Membership;
use crate::{App, lock};

const INTERVAL: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Health {
    app: Arc<App>,
    servers: [(Server, Mutex<Contact>); 2],
}

struct Contact {
    is_up: bool,
    /// When it last failed to answer, or else the start.
    last_down: Instant,
}

impl Health {
    pub(super) fn new(app: Arc<App>) -> Self {
        let unknown = |server| (server, Contact { is_up: false, last_down: Instant::now() }.into());
        Self { app, servers: [Server::Redis, Server::Kafka].map(unknown) }
    }

    /// Asks the servers itself, since an idle consumer would not notice that one has gone. Its Kafka
    /// client ends with `work`: one that is still busy when the process exits can crash it.
    pub(super) fn watch_during<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let (app, [(_, redis), (_, kafka)]) = (&self.app, &self.servers);
        let first = &app.projections[0];
        let catalog = app
            .kafka()
            .ok()
            .map(|kafka| Catalog::new(&kafka.impatient(), &first.name))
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
            if self.app.shutdown.wait(INTERVAL) {
                return;
            }
        }
    }

    pub(super) fn servers(&self) -> impl Iterator<Item = (Server, bool)> {
        self.servers.iter().map(|(server, contact)| (*server, lock(contact).is_up))
    }

    /// A consumer is stuck if its loop has not turned for so long that its group has dropped it,
    /// and there was no outage in that time to wait for.
    pub(super) fn liveness(&self) -> Result<(), String> {
        let (Ok(kafka), true) = (self.app.kafka(), self.servers().all(|(_, is_up)| is_up)) else {
            return Ok(());
        };
        let calm = self.servers.iter().map(|(_, contact)| lock(contact).last_down.elapsed()).min();
        for projection in &self.app.projections {
            let still = projection.vitals.standstill().min(calm).unwrap_or_default();
            if still > kafka.longest_pause() {
                return Err(format!(
                    "{} has been stuck for {} s",
                    projection.name,
                    still.as_secs()
                ));
            }
        }
        Ok(())
    }

    /// Debezium creates a topic with its first record, so some projections may still lack theirs.
    pub(super) fn readiness(&self) -> Result<(), String> {
        if self.app.shutdown.is_requested() {
            return Err("shutting down".into());
        }
        if let Some((server, _)) = self.servers().find(|(_, is_up)| !is_up) {
            return Err(format!("{} does not answer", server.label()));
        }
        let find = |wanted| {
            self.app.projections.iter().find(|projection| projection.vitals.membership() == wanted)
        };
        match (find(Membership::Joining), find(Membership::Joined)) {
            (Some(joining), _) => Err(format!("{} has not joined its group", joining.name)),
            (None, None) => Err("none of the topics exists".into()),
            (None, Some(_)) => self.liveness(),
        }
    }
}
