//! What all simulated processes share: the server, the requests on their way to it, and the seed.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng as _, SeedableRng as _};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::super::{Messages, QUEUED_MESSAGES};
use super::server::{KeyChange, Server};
use crate::lock;

/// How slow and how unreliable the network is. The default has delays and no faults.
///
/// Each probability is from 0 to 1, and applies to each call. A call that meets one of these faults
/// fails after `timeout` with `Error::Unavailable { may_have_landed: true, .. }`, because its caller
/// cannot tell them apart. It also breaks the connection of its process.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Faults {
    /// The probability that a request never reaches Redis.
    pub lost_requests: f64,
    /// The probability that a request takes effect and its reply is lost.
    pub lost_replies: f64,
    /// The probability that a request takes effect only after its caller has got the error.
    pub late_requests: f64,
    /// The longest time from that error to the effect. The default is 5 s.
    pub max_lateness: Duration,
    /// The longest delay of a request, and of a reply. The shortest is 1 ms, and the default is 5 ms.
    pub max_delay: Duration,
    /// How long a caller waits for a reply that does not come. The default is 1 s.
    pub timeout: Duration,
}

impl Default for Faults {
    fn default() -> Self {
        Self {
            lost_requests: 0.0,
            lost_replies: 0.0,
            late_requests: 0.0,
            max_lateness: Duration::from_secs(5),
            max_delay: Duration::from_millis(5),
            timeout: Duration::from_secs(1),
        }
    }
}

type Request = Box<dyn FnOnce(&mut State) + Send>;
type Observer = Box<dyn FnMut(&KeyChange) + Send>;

pub(crate) struct Network {
    pub state: Mutex<State>,
    pub observer: Mutex<Option<Observer>>,
    pub messages: Messages,
    /// Wakes the task that delivers requests and expires keys.
    timer: Arc<Notify>,
}

pub(crate) struct State {
    pub server: Server,
    pub random: StdRng,
    pub faults: Faults,
    pub is_down: bool,
    /// The requests on their way, by their time of arrival and their number.
    requests: BTreeMap<(Instant, u64), Request>,
    sent: u64,
}

impl State {
    /// A whole number of milliseconds, since Tokio's timers know nothing finer.
    pub(super) fn draw_time(&mut self, longest: Duration) -> Duration {
        Duration::from_millis(self.random.random_range(1..=longest.as_millis().max(1) as u64))
    }

    pub(super) fn send(&mut self, arrival: Instant, request: Request) {
        self.sent += 1;
        self.requests.insert((arrival, self.sent), request);
    }

    fn next_event(&self) -> Option<Instant> {
        let arrival = self.requests.first_key_value().map(|((arrival, _), _)| *arrival);
        arrival.into_iter().chain(self.server.next_expiry()).min()
    }
}

impl Network {
    pub(crate) fn start(seed: u64) -> Arc<Self> {
        let state = State {
            server: Server::default(),
            random: StdRng::seed_from_u64(seed),
            faults: Faults::default(),
            is_down: false,
            requests: BTreeMap::new(),
            sent: 0,
        };
        let timer = Arc::new(Notify::new());
        let network = Arc::new(Self {
            state: Mutex::new(state),
            observer: Mutex::default(),
            messages: Messages::new(QUEUED_MESSAGES),
            timer: timer.clone(),
        });
        let weak = Arc::downgrade(&network);
        tokio::spawn(async move {
            while let Some(next) = weak.upgrade().map(|it| it.run(|state| state.next_event())) {
                match next {
                    Some(next) => _ = tokio::time::timeout_at(next, timer.notified()).await,
                    None => timer.notified().await,
                }
            }
        });
        network
    }

    /// Runs everything that is due and then `step`, and tells the observer what has changed.
    pub(crate) fn run<T>(&self, step: impl FnOnce(&mut State) -> T) -> T {
        let mut state = lock(&self.state);
        let awaited = state.next_event();
        state.server.expire();
        while let Some(due) = state.requests.first_entry().filter(|it| it.key().0 <= Instant::now())
        {
            due.remove()(&mut state);
        }
        let result = step(&mut state);
        if state.next_event() != awaited {
            self.timer.notify_one();
        }
        let changes = std::mem::take(&mut state.server.unreported);
        // The observer may read the state.
        drop(state);
        if let Some(observer) = &mut *lock(&self.observer) {
            changes.iter().for_each(observer);
        }
        result
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.timer.notify_one();
    }
}
