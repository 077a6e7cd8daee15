//! Versioned values in Redis that are written only if newer.
//!
//! An application declares a [`VersionedStore`] where Redis holds the only copy, and a
//! [`VersionedCache`] where a source can rebuild it. Both keep a local copy that every write
//! invalidates, the `ifnewer` consumer's included. [`Store`] is the untyped layer beneath them.
//!
//! ```
//! use ifnewer_store::{Client, Keyspace, VersionedStore, WriteOutcome};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::memory(); // or Client::redis("redis://localhost:6379")?
//! let orders: VersionedStore<i64, String> =
//!     client.store(Keyspace::new("shop", "order", 1)?).build().await?;
//!
//! assert_eq!(orders.put_if_newer(&42, &"paid".into(), 2).await?, WriteOutcome::Written);
//! assert_eq!(orders.put_if_newer(&42, &"open".into(), 1).await?, WriteOutcome::Stale(2.into()));
//! assert_eq!(*orders.get(&42).await?.unwrap(), "paid");
//! # Ok(()) }
//! ```

mod checkpoint;
mod entry;
mod error;
mod id;
mod inventory;
mod key;
mod layout;
mod library;
mod memory;
mod notice;
mod redis;
mod roster;
mod scheme;
mod secret;
pub mod settings;
mod store;
mod upkeep;
mod usage;
mod version;
mod write;

pub use checkpoint::{Checkpoint, Claim};
pub use entry::{Entry, Versioned};
pub use error::{Conflict, Error};
pub use id::IdBuilder;
pub use inventory::Footprint;
pub use key::{InvalidName, Keyspace, ParsedKey};
pub use layout::Layout;
pub use library::{
    Blocking, Builder, Cause, Client, Codec, Collection, Count, Failure, Id, Json, Loaded, Lookup,
    Migration, Period, Policy, ReadFailure, Settings, UnknownRead, VersionedCache, VersionedStore,
    VolatileEviction, WriteOutcome, kind,
};
pub use redis::{Eviction, RedisOptions, SentinelOptions};
pub use roster::{KeyVersion, Roster};
pub use store::{Scan, Store};
pub use usage::Usage;
pub use version::{ChangeVersion, Log, Number, Position, Series, Version};
pub use write::{Condition, Outcome, Write};

/// No lock here guards anything that a panic could leave half changed.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
