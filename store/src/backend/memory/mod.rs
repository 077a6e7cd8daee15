//! The backend without a server, for tests, demos and the simulation.

mod hold_table;
mod keys;
mod operation;
#[cfg(feature = "simulation")]
pub(crate) mod simulated;

use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::broadcast;

use self::keys::Keys;
use crate::error::Each;
use crate::metadata::{FieldSwap, HoldTable};
use crate::protocol::operation::{CacheOperation, Done, Reading};
use crate::protocol::watermark::KeyspaceFinder;
use crate::{Checkpoint, Conflict, Error, Eviction, Layout, Log, Outcome, Write, lock};

type Delay = Box<dyn Fn() -> Duration + Send + Sync>;

/// Carries each message with its channel.
type Messages = broadcast::Sender<(String, String)>;

const QUEUED_MESSAGES: usize = 1024;

/// The way to some [`Keys`].
pub(crate) enum Memory {
    /// The keys are in this process, and no call fails.
    Local(Box<Local>),
    /// The keys are behind a simulated network.
    #[cfg(feature = "simulation")]
    Simulated(std::sync::Arc<simulated::Connection>),
}

pub(crate) struct Local {
    keys: Mutex<Keys>,
    checkpoints: Mutex<foldhash::HashMap<(String, Log), Checkpoint>>,
    delay: Option<Delay>,
    messages: Messages,
}

impl Local {
    pub(crate) fn checkpoints(&self, group: &str, logs: &[Log]) -> Vec<Option<Checkpoint>> {
        let checkpoints = lock(&self.checkpoints);
        logs.iter().map(|&log| checkpoints.get(&(group.to_owned(), log)).copied()).collect()
    }

    pub(crate) fn set_checkpoints(&self, group: &str, moves: &[(Log, Option<Checkpoint>)]) {
        let named = moves.iter().filter_map(|&(log, to)| Some(((group.to_owned(), log), to?)));
        lock(&self.checkpoints).extend(named);
    }

    async fn travel(&self) {
        if let Some(delay) = &self.delay {
            tokio::time::sleep(delay()).await;
        }
    }

    /// Runs `call` with the delays of a request and its reply.
    async fn round_trip<T>(&self, call: impl FnOnce(&mut Keys) -> T) -> T {
        self.travel().await;
        let reply = call(&mut lock(&self.keys));
        self.travel().await;
        reply
    }
}

impl Memory {
    pub(crate) fn new(delay: Option<Delay>) -> Self {
        Self::Local(Box::new(Local {
            keys: Mutex::default(),
            checkpoints: Mutex::default(),
            delay,
            messages: Messages::new(QUEUED_MESSAGES),
        }))
    }

    pub(crate) async fn read<T>(&self, read: impl FnOnce(&Keys) -> T) -> Result<T, Error> {
        match self {
            Self::Local(local) => Ok(read(&lock(&local.keys))),
            #[cfg(feature = "simulation")]
            Self::Simulated(connection) => connection.read(|server| read(&server.keys)).await,
        }
    }

    pub(crate) async fn readings(
        &self,
        wanted: &[&str],
    ) -> Vec<Result<Result<Reading, Conflict>, Error>> {
        let read = |keys: &Keys| wanted.iter().map(|key| Ok(keys.reading(key))).collect();
        match self {
            Self::Local(local) => local.round_trip(|keys| read(keys)).await,
            #[cfg(feature = "simulation")]
            Self::Simulated(_) => match self.read(read).await {
                Ok(readings) => readings,
                Err(error) => wanted.iter().map(|_| Err(error.clone())).collect(),
            },
        }
    }

    #[cfg_attr(
        not(feature = "simulation"),
        expect(unused_variables, reason = "it has no watermarks")
    )]
    pub(crate) async fn write(
        &self,
        layout: Layout,
        writes: &[Write<'_>],
        finder: Option<&KeyspaceFinder>,
    ) -> Each<Outcome> {
        match self {
            Self::Local(local) => {
                let apply = |keys: &mut Keys| {
                    writes.iter().map(|write| keys.write(layout, write)).collect()
                };
                Ok(local.round_trip(apply).await)
            }
            #[cfg(feature = "simulation")]
            Self::Simulated(connection) => {
                let raises = crate::protocol::watermark::raises_of(writes.iter(), finder);
                connection.write(layout, writes, raises).await
            }
        }
    }

    pub(crate) async fn operate(&self, operation: CacheOperation, wanted: &[&str]) -> Each<Done> {
        match self {
            Self::Local(local) => {
                let apply = |keys: &mut Keys| {
                    wanted.iter().map(|key| keys.operate(operation, key)).collect()
                };
                Ok(local.round_trip(apply).await)
            }
            #[cfg(feature = "simulation")]
            Self::Simulated(connection) => connection.operate(operation, wanted).await,
        }
    }

    pub(crate) async fn swap_fields(
        &self,
        table: &HoldTable,
        swaps: &[FieldSwap],
    ) -> Result<Vec<bool>, Error> {
        match self {
            Self::Local(local) => Ok(local.round_trip(|keys| keys.swap_fields(table, swaps)).await),
            #[cfg(feature = "simulation")]
            Self::Simulated(connection) => {
                let (table, swaps) = (table.clone(), swaps.to_vec());
                connection.change_keys(move |keys| keys.swap_fields(&table, &swaps)).await
            }
        }
    }

    /// Replaces each key with its text, which expires after `ttl`.
    pub(crate) async fn set_texts(
        &self,
        wanted: Vec<String>,
        texts: Vec<String>,
        ttl: Duration,
    ) -> Result<(), Error> {
        let apply = move |keys: &mut Keys| {
            for (key, text) in wanted.iter().zip(texts) {
                keys.set_unversioned(key, text, ttl);
            }
        };
        match self {
            Self::Local(local) => local.round_trip(apply).await,
            #[cfg(feature = "simulation")]
            Self::Simulated(connection) => connection.change_keys(apply).await?,
        }
        Ok(())
    }

    pub(crate) async fn eviction(&self) -> Result<Eviction, Error> {
        match self {
            Self::Local(_) => Ok(Eviction::Nothing),
            #[cfg(feature = "simulation")]
            Self::Simulated(connection) => connection.read(|_| Eviction::ExpiringKeys).await,
        }
    }

    pub(crate) async fn publish(&self, channel: &str, message: String) -> Result<(), Error> {
        self.read(|_| ()).await?;
        // Sending fails only if nobody is subscribed.
        let _ = self.messages().send((channel.to_owned(), message));
        Ok(())
    }

    pub(crate) fn messages(&self) -> &Messages {
        match self {
            Self::Local(local) => &local.messages,
            #[cfg(feature = "simulation")]
            Self::Simulated(connection) => &connection.network.messages,
        }
    }

    /// Waits for as long as a message takes to reach a subscriber.
    pub(crate) async fn deliver(&self) {
        match self {
            Self::Local(local) => local.travel().await,
            #[cfg(feature = "simulation")]
            Self::Simulated(connection) => connection.receive().await,
        }
    }
}
