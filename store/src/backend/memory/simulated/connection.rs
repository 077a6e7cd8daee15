//! The calls of one simulated process, and what the network does to each of them.

use std::sync::{Arc, Mutex};

use rand::Rng as _;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, sleep_until};

use super::super::keys::Keys;
use super::network::{Network, State};
use super::server::{ChangeCause, Server};
use crate::error::Each;
use crate::protocol::operation::{CacheOperation, Done};
use crate::protocol::watermark::Raise;
use crate::{ChangeVersion, Condition, Error, Layout, Outcome, Version, Write, lock};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ProcessState {
    Running,
    Stalled,
    /// It is final.
    Killed,
}

pub(crate) struct Connection {
    pub network: Arc<Network>,
    process: Mutex<ProcessState>,
    resumed: Notify,
    socket: Mutex<Socket>,
}

#[derive(Default)]
struct Socket {
    /// The server that it is open to, by that server's count of failovers.
    server: Option<u64>,
    /// How often it has broken.
    breaks: u64,
    /// The requests of one socket arrive in order.
    last_arrival: Option<Instant>,
}

/// What is going to happen to one call.
struct Trip {
    server: u64,
    breaks: u64,
    /// When the request reaches Redis, unless it is lost.
    arrival: Option<Instant>,
    is_answered: bool,
    deadline: Instant,
}

fn is_reachable(state: &State, server: u64) -> bool {
    !state.is_down && state.server.failovers == server
}

fn unavailable(cause: &str, may_have_landed: bool) -> Error {
    Error::Unavailable { address: "simulated".into(), cause: cause.into(), may_have_landed }
}

impl Connection {
    pub(crate) fn new(network: Arc<Network>) -> Self {
        let process = Mutex::new(ProcessState::Running);
        Self { network, process, resumed: Notify::new(), socket: Mutex::default() }
    }

    pub(crate) fn set_process(&self, state: ProcessState) {
        let mut process = lock(&self.process);
        if *process != ProcessState::Killed {
            *process = state;
            self.resumed.notify_waiters();
        }
    }

    pub(super) fn breaks(&self) -> u64 {
        lock(&self.socket).breaks
    }

    /// Runs a request that changes nothing.
    pub(crate) async fn read<T>(&self, read: impl FnOnce(&Server) -> T) -> Result<T, Error> {
        let trip = self.begin().await?;
        let mut reply = None;
        if let Some(arrival) = trip.arrival.filter(|_| trip.is_answered) {
            sleep_until(arrival).await;
            reply = self
                .network
                .run(|state| is_reachable(state, trip.server).then(|| read(&state.server)));
        }
        self.finish(&trip, reply).await
    }

    /// Runs a request that takes effect even if its caller is gone by then.
    pub(super) async fn change<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Server) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let trip = self.begin().await?;
        let (sender, receiver) = oneshot::channel();
        if let Some(arrival) = trip.arrival {
            let server = trip.server;
            let request = move |state: &mut State| {
                if is_reachable(state, server) {
                    let _ = sender.send(change(&mut state.server));
                }
            };
            self.network.run(|state| state.send(arrival, Box::new(request)));
        }
        let reply = if trip.is_answered { receiver.await.ok() } else { None };
        self.finish(&trip, reply).await
    }

    pub(in crate::backend::memory) async fn change_keys<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Keys) -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.change(|server| server.record(ChangeCause::Write, change)).await
    }

    pub(crate) async fn write(
        &self,
        layout: Layout,
        writes: &[Write<'_>],
        raises: Vec<Raise>,
    ) -> Each<Outcome> {
        if writes.is_empty() {
            return Ok(Vec::new());
        }
        let writes: Vec<_> = writes.iter().map(OwnedWrite::of).collect();
        self.change_keys(move |keys| {
            keys.raise(&raises);
            writes.iter().map(|write| keys.write(layout, &write.borrowed())).collect()
        })
        .await
    }

    pub(crate) async fn operate(&self, operation: CacheOperation, wanted: &[&str]) -> Each<Done> {
        let wanted: Vec<_> = wanted.iter().map(|&key| key.to_owned()).collect();
        self.change_keys(move |keys| {
            wanted.iter().map(|key| keys.operate(operation, key)).collect()
        })
        .await
    }

    /// Waits until something that Redis has sent is in the hands of the process.
    pub(crate) async fn receive(&self) {
        sleep(self.network.run(|state| state.draw_time(state.faults.max_delay))).await;
        self.running().await;
    }

    async fn running(&self) {
        loop {
            let resumed = self.resumed.notified();
            if *lock(&self.process) == ProcessState::Running {
                return;
            }
            resumed.await;
        }
    }

    async fn begin(&self) -> Result<Trip, Error> {
        self.running().await;
        if let Some(trip) = self.network.run(|state| self.plan(state)) {
            return Ok(trip);
        }
        self.close(self.breaks());
        self.receive().await;
        Err(unavailable("the connection was refused", false))
    }

    /// There is no trip during an outage.
    fn plan(&self, state: &mut State) -> Option<Trip> {
        if state.is_down {
            return None;
        }
        let faults = state.faults;
        let deadline = Instant::now() + faults.timeout;
        let mut socket = lock(&self.socket);
        let server = *socket.server.get_or_insert(state.server.failovers);
        let in_time = Instant::now() + state.draw_time(faults.max_delay);
        let in_time = socket.last_arrival.map_or(in_time, |last| last.max(in_time));
        socket.last_arrival = Some(in_time);

        let (arrival, is_answered) = if state.random.random_bool(faults.lost_requests) {
            (None, false)
        } else if state.random.random_bool(faults.late_requests) {
            (Some(deadline + state.draw_time(faults.max_lateness)), false)
        } else {
            (Some(in_time), !state.random.random_bool(faults.lost_replies))
        };
        Some(Trip { server, breaks: socket.breaks, arrival, is_answered, deadline })
    }

    async fn finish<T>(&self, trip: &Trip, reply: Option<T>) -> Result<T, Error> {
        if let Some(reply) = reply {
            self.receive().await;
            return Ok(reply);
        }
        sleep_until(trip.deadline).await;
        self.running().await;
        self.close(trip.breaks);
        Err(unavailable("the call timed out", true))
    }

    /// Closes the socket, unless it is closed or was opened again since it had broken `breaks` times.
    fn close(&self, breaks: u64) {
        let mut socket = lock(&self.socket);
        if socket.server.is_some() && socket.breaks == breaks {
            *socket = Socket { breaks: breaks + 1, ..Socket::default() };
        }
    }
}

/// A [`Write`] that can outlive its caller.
pub(super) struct OwnedWrite {
    key: String,
    value: Option<String>,
    origin: Option<ChangeVersion>,
    writer: Option<String>,
    /// The version of [`Condition::Unchanged`].
    expected: Option<Version>,
    /// The fields that borrow nothing.
    rest: Write<'static>,
}

impl OwnedWrite {
    pub(super) fn of(write: &Write<'_>) -> Self {
        let Write { key, value, version, origin, writer, evicts, ttl, fence, condition, home: _ } =
            *write;
        let (condition, expected) = match condition {
            Condition::Newer => (Condition::Newer, None),
            Condition::Takeover => (Condition::Takeover, None),
            Condition::Unchanged(expected) => (Condition::Unchanged(None), expected.copied()),
            Condition::Leased(token) => (Condition::Leased(token), None),
            Condition::Copied => (Condition::Copied, None),
        };
        Self {
            key: key.to_owned(),
            value: value.map(str::to_owned),
            origin: origin.copied(),
            writer: writer.map(str::to_owned),
            expected,
            rest: Write { evicts, ttl, fence, condition, ..Write::put("", "", version) },
        }
    }

    pub(super) fn borrowed(&self) -> Write<'_> {
        let condition = match &self.expected {
            Some(version) => Condition::Unchanged(Some(version)),
            None => self.rest.condition,
        };
        Write {
            key: &self.key,
            value: self.value.as_deref(),
            origin: self.origin.as_ref(),
            writer: self.writer.as_deref(),
            condition,
            ..self.rest
        }
    }
}
