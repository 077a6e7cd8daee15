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

mod backend;
mod backoff;
mod client;
mod error;
#[doc(hidden)]
pub mod metadata;
mod protocol;
#[cfg(feature = "simulation")]
pub mod simulation;
mod slot;
mod store;

pub use backend::redis::{RedisOptions, SentinelOptions};
pub use client::{
    Blocking, Builder, Cause, Client, Codec, Collection, Count, Failure, Id, Json, Loaded, Lookup,
    Migration, Period, Policy, ReadFailure, Settings, UnknownRead, VersionedCache, VersionedStore,
    VolatileEviction, WriteOutcome, kind,
};
pub use error::{Error, RefusalReason};
pub use ifnewer_core::{
    ChangeVersion, Condition, Conflict, Entry, EntryHead, IdBuilder, InvalidName, Keyspace, Log,
    Number, Outcome, Position, Series, Version, Versioned, Write, settings,
};
#[doc(inline)]
pub use metadata::Status;
pub use protocol::layout::Layout;
pub use store::{Scan, Store};

// The modules of this crate import these names from the root.
use self::consumer::{Checkpoint, Claim, Eviction, Footprint, MissingPermission};
use self::metadata::{KeyVersions, Scheme, Usage};

/// What only the `ifnewer` consumer needs. It may change in any release.
#[doc(hidden)]
pub mod consumer {
    pub use ifnewer_core::{KeyTemplate, ParsedKey, Partitioning};

    pub use crate::backend::redis::{Eviction, MissingPermission};
    pub use crate::backend::watched::DirectObstacle;
    pub use crate::backend::{Checkpoint, Claim, Footprint};
    pub use crate::protocol::watermark::{Coverage, DirectTarget, KeyspaceFinder};
    pub use crate::store::{DirectResult, DirectWriter, PendingWatermarks, ScanPosition};
}

/// No lock here guards anything that a panic could leave half changed.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
