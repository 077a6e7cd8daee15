//! How far Redis itself can show that it has a log's writes.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::Mutex;

use super::Backend;
use super::redis::checkpoint::read_checkpoints;
use crate::backend::memory::Memory;
#[cfg(feature = "simulation")]
use crate::backend::memory::simulated::SimulatedLease;
use crate::backend::redis::CheckpointLease;
use crate::{Error, Log};

/// Says that Redis has the writes of every record before `offset`. If Redis loses those writes, it
/// loses the checkpoint too.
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
    backend: Arc<Backend>,
    lease: Mutex<Lease>,
    is_void: AtomicBool,
}

enum Lease {
    Redis(Box<CheckpointLease>),
    /// The memory backend loses nothing, so it needs only the group's name.
    Local(String),
    #[cfg(feature = "simulation")]
    Simulated(SimulatedLease),
}

impl Claim {
    pub(crate) async fn read(
        backend: &Arc<Backend>,
        group: &str,
        logs: &[Log],
    ) -> Result<(Vec<Option<Checkpoint>>, Self), Error> {
        let (lease, found) = match &**backend {
            Backend::Redis(redis) => {
                let (lease, found) = read_checkpoints(redis, group, logs).await?;
                (Lease::Redis(Box::new(lease)), found)
            }
            Backend::Memory(Memory::Local(local)) => {
                (Lease::Local(group.to_owned()), local.checkpoints(group, logs))
            }
            #[cfg(feature = "simulation")]
            Backend::Memory(Memory::Simulated(connection)) => {
                let (lease, found) = SimulatedLease::read(connection, group, logs).await?;
                (Lease::Simulated(lease), found)
            }
        };
        Ok((
            found,
            Claim {
                backend: backend.clone(),
                lease: Mutex::new(lease),
                is_void: AtomicBool::new(false),
            },
        ))
    }

    /// Sets the checkpoints of all the logs that the claim is still for, unless it is void.
    ///
    /// The first call takes them over, and comes before any write. Later ones name offsets whose
    /// writes Redis had confirmed before the call.
    pub async fn advance(&self, checkpoints: &[(Log, Checkpoint)]) -> Result<bool, Error> {
        self.send(checkpoints.iter().map(|&(log, to)| (log, Some(to))).collect()).await
    }

    /// Whether the claim is still valid for `logs`. If so, the reads before this call missed no write.
    pub async fn check(&self, logs: &[Log]) -> Result<bool, Error> {
        self.send(logs.iter().map(|&log| (log, None)).collect()).await
    }

    /// Whether a call has found the claim void.
    pub fn is_void(&self) -> bool {
        self.is_void.load(Relaxed)
    }

    /// How many keys the primaries had evicted at the last call, or the error of
    /// [`crate::Store::eviction`].
    pub async fn evictions(&self) -> Result<u64, Error> {
        match &*self.lease.lock().await {
            Lease::Redis(lease) => lease.evictions(),
            Lease::Local(_) => Ok(0),
            #[cfg(feature = "simulation")]
            Lease::Simulated(lease) => Ok(lease.evicted),
        }
    }

    async fn send(&self, moves: Vec<(Log, Option<Checkpoint>)>) -> Result<bool, Error> {
        let mut lease = self.lease.lock().await;
        if self.is_void() {
            return Ok(false);
        }
        let is_valid = match (&mut *lease, &*self.backend) {
            (Lease::Redis(lease), Backend::Redis(redis)) => lease.advance(redis, &moves).await?,
            (Lease::Local(group), Backend::Memory(Memory::Local(local))) => {
                local.set_checkpoints(group, &moves);
                true
            }
            #[cfg(feature = "simulation")]
            (Lease::Simulated(lease), Backend::Memory(Memory::Simulated(connection))) => {
                lease.advance(connection, &moves).await?
            }
            _ => unreachable!("a lease is used only with the backend that made it"),
        };
        self.is_void.store(!is_valid, Relaxed);
        Ok(is_valid)
    }
}
