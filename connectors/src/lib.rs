//! Decodes Kafka records into versioned changes.
//!
//! A [`Connector`] turns one [`Record`] into any number of [`Change`]s. It does no batching, keeps
//! no offsets and never talks to Redis. [`Debezium`] is one, built on this crate's public parts.

mod change;
mod connector;
mod debezium;
mod format;
pub mod json;
mod key;
mod merge;
mod record;
mod registry;
mod secret;
mod types;
mod version;

pub use change::{Action, Change, Merge, SnapshotEdge, UNAVAILABLE};
pub use connector::{Connector, DecodeError, Emit};
pub use debezium::{Debezium, DebeziumSettings};
pub use format::{Document, Reader, Side};
pub use key::push_id_part;
pub use record::{Headers, Record};
pub use registry::{Registry, RegistrySettings};
pub use secret::Secret;
pub use types::{Columns, Type, Values};
pub use version::VersionPart;
