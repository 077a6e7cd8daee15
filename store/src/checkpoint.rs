//! How far Redis itself can show that it has a log's writes.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::Mutex;

use crate::redis::Hold;
use crate::store::Backend;
use crate::{Error, Log, Store};

/// Redis has the writes of every record before `offset`. It forgets this along with them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Checkpoint {
    /// The first record that it may lack.
    pub offset: u64,
    /// What it lacks was appended after this time, in milliseconds since the epoch.
    pub time_ms: i64,
}

/// The right to move some checkpoints. It is void for good once Redis may have lost a write, or
/// another claim has moved one of them. Then read them again, and go on from what they say.
pub struct Claim {
    store: Store,
    group: String,
    /// None in memory, which loses nothing.
    hold: Option<Mutex<Hold>>,
    is_void: AtomicBool,
}

impl Store {
    /// The checkpoints that `group` has for `logs`: the lowest among the primaries, or none if one
    /// of those lacks it. This writes nothing, and takes nothing from another claim.
    pub async fn checkpoints(
        &self,
        group: &str,
        logs: &[Log],
    ) -> Result<(Vec<Option<Checkpoint>>, Claim), Error> {
        let (hold, found) = match &*self.backend {
            Backend::Redis(redis) => {
                let (hold, found) = redis.read_checkpoints(group, logs).await?;
                (Some(Mutex::new(hold)), found)
            }
            Backend::Memory(memory) => (None, memory.checkpoints(group, logs)),
        };
        let (store, group, is_void) = (self.clone(), group.to_owned(), AtomicBool::new(false));
        Ok((found, Claim { store, group, hold, is_void }))
    }
}

impl Claim {
    /// Sets the checkpoints of all the logs that the claim is still for, unless it is void.
    ///
    /// The first call takes them over, and comes before any write. Later ones name offsets whose
    /// writes Redis had confirmed before the call.
    pub async fn advance(&self, checkpoints: &[(Log, Checkpoint)]) -> Result<bool, Error> {
        if let Backend::Memory(memory) = &*self.store.backend {
            memory.set_checkpoints(&self.group, checkpoints);
        }
        self.send(checkpoints.iter().map(|&(log, to)| (log, Some(to))).collect()).await
    }

    /// Whether it is still good for `logs`. If so, what was read before the call missed no write.
    pub async fn check(&self, logs: &[Log]) -> Result<bool, Error> {
        self.send(logs.iter().map(|&log| (log, None)).collect()).await
    }

    /// Whether a call has found it void.
    pub fn is_void(&self) -> bool {
        self.is_void.load(Relaxed)
    }

    /// How many keys the primaries had evicted at the last call, or the error of
    /// [`Store::eviction`].
    pub async fn evictions(&self) -> Result<u64, Error> {
        match &self.hold {
            Some(hold) => hold.lock().await.evictions(),
            None => Ok(0),
        }
    }

    async fn send(&self, moves: Vec<(Log, Option<Checkpoint>)>) -> Result<bool, Error> {
        if let (Backend::Redis(redis), Some(hold)) = (&*self.store.backend, &self.hold) {
            let mut hold = hold.lock().await;
            if !self.is_void() && !hold.advance(redis, &moves).await? {
                self.is_void.store(true, Relaxed);
            }
        }
        Ok(!self.is_void())
    }
}
