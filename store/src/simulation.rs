//! A simulated Redis for deterministic tests. It needs the feature `simulation`.
//!
//! It is one primary with the keys of [`Store::memory`], so its writes follow the model that the real
//! Lua is tested against. Run it on Tokio's paused clock in one thread. The seed then fixes every
//! delay and fault, and keys expire by Tokio's clock.
//!
//! ```
//! use std::time::Duration;
//!
//! use ifnewer_store::Write;
//! use ifnewer_store::simulation::SimulatedRedis;
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
//! let redis = SimulatedRedis::new(7);
//! redis.observe(|change| println!("{}: {:?}", change.key, change.cause));
//! let (store, process) = redis.connect();
//!
//! store.write(&[Write::put("shop:order:v1:1", "true", 1.into())]).await.unwrap();
//! assert_eq!(redis.entries().len(), 1);
//! redis.fail_over(Duration::from_secs(1));
//! assert!(redis.entries().is_empty());
//! process.kill();
//! # }
//! ```
//!
//! # Calls
//!
//! A request and its reply each take a seeded delay. The requests of one process arrive in the order
//! in which it sent them, except for the late ones of [`Faults`]. A batch is one atomic request. A
//! request that was sent takes effect even if its future is dropped. A call that fails breaks its
//! process's connection, and the next call opens a new one.
//!
//! # Checkpoints
//!
//! [`Store::checkpoints`] and [`Claim`](crate::Claim) follow the real protocol. `advance` and `check`
//! take two round trips, and return `false` for good after any of these events:
//!
//! - A call of the same process has failed. After a failover, the next call of each process fails.
//! - Another claim has written one of the checkpoints, or a flush has removed it.
//!
//! As on a real server, the second rule holds only from the claim's first `advance`, which takes the
//! checkpoints over. That call fails only if a checkpoint that was found is gone, or has fallen below
//! both its found and its new offset.
//!
//! # Differences from Redis
//!
//! - A row and its version sibling are one key, so they are evicted together. Scans show no siblings
//!   and no checkpoints.
//! - `discard` removes keys at once, even if it is given a time. Usage is not counted.
//! - Subscribers lose no messages. The library's typed clients have random numbers and clocks of
//!   their own, so only a [`Store`] is deterministic.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::backend::Backend;
use crate::backend::memory::Memory;
pub use crate::backend::memory::simulated::{ChangeCause, DirectWrites, Faults, KeyChange};
use crate::backend::memory::simulated::{Connection, Network, ProcessState};
use crate::{Checkpoint, Entry, Log, Store, lock};

/// The server, and the means to break and to inspect it. Clones share it.
#[derive(Clone)]
pub struct SimulatedRedis(Arc<Network>);

impl SimulatedRedis {
    /// An empty server without faults. Call it inside the runtime, because it spawns the task that
    /// delivers requests and expires keys.
    pub fn new(seed: u64) -> Self {
        Self(Network::start(seed))
    }

    /// The store of a new process, and the handle that stalls or kills that process. Clones of the
    /// store belong to the same process.
    pub fn connect(&self) -> (Store, Process) {
        let connection = Arc::new(Connection::new(self.0.clone()));
        (Store::on(Backend::Memory(Memory::Simulated(connection.clone()))), Process(connection))
    }

    /// Applies `faults` to the calls that begin from now on. `Faults::default()` ends them, but late
    /// requests that are already on their way still land.
    pub fn set_faults(&self, faults: Faults) {
        self.0.run(|state| state.faults = faults);
    }

    /// Begins or ends an outage, in which Redis keeps its data. New calls fail quickly and have not
    /// landed. Requests that arrive during the outage are lost.
    pub fn set_outage(&self, is_down: bool) {
        self.0.run(|state| state.is_down = is_down);
    }

    /// Removes all keys and checkpoints, as `FLUSHALL` does. Connections stay open.
    pub fn flush(&self) {
        self.0.run(|state| state.server.flush());
    }

    /// Lets a replica take over that lacks every change of the last `lost`. Keys and checkpoints go
    /// back to that time, and requests on their way are lost. The next call of each connected process
    /// fails, and the count of evictions begins again at 0.
    pub fn fail_over(&self, lost: Duration) {
        self.0.run(|state| state.server.fail_over(lost));
    }

    /// Removes up to `count` keys that have a time to live, chosen by the seed, and returns how many.
    /// [`Claim::evictions`](crate::Claim::evictions) counts them from the claim's next call.
    /// [`Store::eviction`] always answers as under `volatile-lru`.
    pub fn evict(&self, count: usize) -> usize {
        self.0.run(|state| state.server.evict(count, &mut state.random))
    }

    /// Removes these keys, as another program's `DEL` does.
    pub fn remove(&self, keys: &[String]) {
        self.0.run(|state| state.server.remove(keys));
    }

    /// Every key with its entry, including tombstones and bookkeeping.
    pub fn entries(&self) -> BTreeMap<String, Entry> {
        lock(&self.0.state).server.entries.clone()
    }

    /// The writes that have skipped the guard so far.
    pub fn direct_writes(&self) -> DirectWrites {
        lock(&self.0.state).server.direct_writes.clone()
    }

    /// The entry of one key.
    pub fn entry(&self, key: &str) -> Option<Entry> {
        lock(&self.0.state).server.entries.get(key).cloned()
    }

    /// The checkpoint that `group` has for `log`.
    pub fn checkpoint(&self, group: &str, log: Log) -> Option<Checkpoint> {
        lock(&self.0.state).server.checkpoint(group, log).map(|(_, checkpoint)| checkpoint)
    }

    /// Tells `observer` of every later change of a key, in order and at the simulated time of the
    /// change. It replaces the previous observer.
    ///
    /// The observer may call [`Self::entries`], [`Self::entry`] and [`Self::checkpoint`], which already
    /// show the whole batch, and no other method. It usually runs in the server's own task, where a
    /// panic does not fail the test, so it should record what it finds.
    pub fn observe(&self, observer: impl FnMut(&KeyChange) + Send + 'static) {
        *lock(&self.0.observer) = Some(Box::new(observer));
    }
}

/// Controls the calls of one simulated process. Dropping it changes nothing.
#[derive(Clone)]
pub struct Process(Arc<Connection>);

impl Process {
    /// Until [`Self::resume`], no call sends its request or returns. Requests that were already sent
    /// take effect meanwhile.
    pub fn stall(&self) {
        self.0.set_process(ProcessState::Stalled);
    }

    /// Ends a stall. A killed process stays dead.
    pub fn resume(&self) {
        self.0.set_process(ProcessState::Running);
    }

    /// No call ever returns again. Requests that were already sent may still land.
    pub fn kill(&self) {
        self.0.set_process(ProcessState::Killed);
    }
}
