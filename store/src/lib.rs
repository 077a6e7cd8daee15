//! Versioned values in Redis that are written only if newer.
//!
//! ```
//! use ifnewer_store::{Keyspace, Outcome, Store, Version};
//! use serde_json::value::to_raw_value;
//!
//! # tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
//! let store = Store::memory(); // or Store::redis("redis://localhost:6379")?
//! let key = Keyspace::new("shop", "order", 1)?.key("42");
//! let (paid, open) = (to_raw_value("paid")?, to_raw_value("open")?);
//!
//! let outcomes = store
//!     .put_if_newer(&[(&key, &paid, Version::from(2)), (&key, &open, Version::from(1))])
//!     .await?;
//! assert_eq!(outcomes, [Ok(Outcome::Written), Ok(Outcome::Stale(Version::from(2)))]);
//! # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
//! ```

mod checkpoint;
mod entry;
mod error;
mod key;
mod layout;
mod memory;
mod redis;
mod secret;
pub mod settings;
mod store;
mod version;
mod write;

pub use checkpoint::{Checkpoint, Claim};
pub use entry::{Entry, Versioned};
pub use error::{Conflict, Error};
pub use key::{IdBuilder, InvalidName, Keyspace};
pub use layout::Layout;
pub use redis::{Eviction, RedisOptions, SentinelOptions};
pub use store::{Scan, Store};
pub use version::{ChangeVersion, Log, Number, Position, Series, Version};
pub use write::{Condition, Outcome, Write};
