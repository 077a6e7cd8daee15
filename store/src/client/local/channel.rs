//! One subscription, kept alive, for the local copies of a namespace.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use futures_util::StreamExt as _;
use tokio::sync::watch;
use tokio::task::AbortHandle;

use crate::backoff::doubling;
use crate::client::Client;
use crate::protocol::invalidation::Invalidation;
use crate::{Error, Store, lock};

const HEARTBEAT: Duration = Duration::from_secs(5);
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub(crate) trait Listener: Send + Sync {
    fn hear(&self, invalidation: &Invalidation<'_>);

    /// Messages may have been missed. `is_loss` unless that is known already.
    fn clear(&self, is_loss: bool);
}

#[derive(Default)]
struct Audience {
    listeners: Mutex<Vec<Weak<dyn Listener>>>,
    is_live: Arc<AtomicBool>,
}

/// Dropping it unsubscribes.
pub(crate) struct Channel {
    audience: Arc<Audience>,
    /// How the last attempt to subscribe went.
    attempt: watch::Receiver<Option<Result<(), Error>>>,
    task: AbortHandle,
}

impl Channel {
    pub(crate) fn of(client: &Client, name: &str) -> Arc<Self> {
        let channels = &mut lock(&client.declared).channels;
        let known = channels.get(name).and_then(Weak::upgrade);
        known.filter(|channel| !channel.task.is_finished()).unwrap_or_else(|| {
            let (audience, (report, attempt)) = (Arc::<Audience>::default(), watch::channel(None));
            let subscription = Subscription {
                store: client.store.clone(),
                name: name.to_owned(),
                heartbeat: client.settings.heartbeat.map_or(HEARTBEAT, |period| period.0),
                audience: audience.clone(),
            };
            let task = tokio::spawn(subscription.keep(report)).abort_handle();
            let channel = Arc::new(Self { audience, attempt, task });
            channels.insert(name.to_owned(), Arc::downgrade(&channel));
            channel
        })
    }

    pub(crate) fn add(&self, listener: Weak<dyn Listener>) {
        let mut listeners = lock(&self.audience.listeners);
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(listener);
    }

    /// Whether messages arrive, as far as is known.
    pub(crate) fn is_live(&self) -> Arc<AtomicBool> {
        self.audience.is_live.clone()
    }

    pub(crate) async fn ready(&self) -> Result<(), Error> {
        let mut attempt = self.attempt.clone();
        let outcome = attempt.wait_for(Option::is_some).await;
        outcome.ok().and_then(|outcome| outcome.clone()).unwrap_or(Ok(()))
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Subscription {
    store: Store,
    name: String,
    heartbeat: Duration,
    audience: Arc<Audience>,
}

impl Subscription {
    async fn keep(self, report: watch::Sender<Option<Result<(), Error>>>) {
        let mut pauses = doubling(SHORTEST_PAUSE, LONGEST_PAUSE);
        loop {
            match self.store.subscribe(&self.name).await {
                Ok((mut subscriber, mut messages)) => {
                    self.each(|listener| listener.clear(false));
                    self.audience.is_live.store(true, SeqCst);
                    report.send_replace(Some(Ok(())));
                    let hearing = async {
                        while let Some(message) = messages.next().await {
                            self.pass_on(&message);
                        }
                        "the connection has ended".to_owned()
                    };
                    let checking = async {
                        loop {
                            tokio::time::sleep(self.heartbeat).await;
                            if let Err(error) = self.store.heartbeat(&mut subscriber).await {
                                return error.to_string();
                            }
                        }
                    };
                    let cause = tokio::select! { biased; cause = hearing => cause, cause = checking => cause };
                    tracing::warn!("local copies are off until {} is back: {cause}", self.name);
                    self.fall_silent();
                    pauses = doubling(SHORTEST_PAUSE, LONGEST_PAUSE);
                }
                Err(error) => _ = report.send_replace(Some(Err(error))),
            }
            tokio::time::sleep(pauses.next().unwrap_or(LONGEST_PAUSE)).await;
        }
    }

    fn pass_on(&self, message: &[u8]) {
        match str::from_utf8(message).ok().and_then(|text| serde_json::from_str(text).ok()) {
            Some(invalidation) => self.each(|listener| listener.hear(&invalidation)),
            None => self.each(|listener| listener.clear(true)),
        }
    }

    fn fall_silent(&self) {
        self.audience.is_live.store(false, SeqCst);
        self.each(|listener| listener.clear(true));
    }

    fn each(&self, tell: impl Fn(&dyn Listener)) {
        let listeners: Vec<_> =
            lock(&self.audience.listeners).iter().flat_map(Weak::upgrade).collect();
        listeners.iter().for_each(|listener| tell(&**listener));
    }
}

/// Its runtime may end before the stores and caches do.
impl Drop for Subscription {
    fn drop(&mut self) {
        self.fall_silent();
    }
}
