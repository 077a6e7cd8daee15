//! Decodes Kafka records into versioned changes.
//!
//! A [`Connector`] turns one [`Record`] into any number of [`Change`]s. It does no batching, keeps
//! no offsets and never talks to Redis. [`Debezium`] and [`Events`] are two, and get nothing from
//! the framework that yours does not.

mod change;
mod connector;
mod debezium;
mod events;
mod fold;
mod format;
pub mod json;
mod key;
mod mapping;
mod merge;
mod record;
mod registry;
mod types;
mod version;

pub use change::{Action, Change, MAX_DEPTH, Merge, SnapshotEdge, UNAVAILABLE};
pub use connector::{Connector, DecodeError, Emit};
pub use debezium::{Debezium, DebeziumSettings};
pub use events::{EventSettings, Events};
pub use fold::Fold;
pub use format::{Document, Reader, Side};
pub use ifnewer_store::settings::{List, Secret, Span};
pub use key::{push_id_part, push_key};
pub use mapping::{Mapped, Mapping, MappingSettings};
pub use record::{Headers, Record};
pub use registry::{Registry, RegistrySettings};
pub use types::{Columns, Type, Values};
pub use version::VersionPart;
