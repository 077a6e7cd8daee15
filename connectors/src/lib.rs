//! Decodes Kafka records into versioned changes.
//!
//! A [`Connector`] turns one [`Record`] into any number of [`Change`]s. It does no batching, keeps
//! no offsets and never talks to Redis. [`Debezium`] and [`Events`] are the built-in connectors.
//! The framework treats them exactly as it treats yours.

mod built_in;
mod connector;
mod database;
mod debezium;
mod decoding;
mod error;
mod events;
mod format;
pub mod json;
mod limits;
mod mapping;
mod registry;
mod schema;
mod types;

pub use connector::{
    Advice, Capabilities, Connector, Emit, Finding, Fold, Headers, Inspector, Notification, Record,
    RowEvent, SampledRecord, SettingRoles, Signals, SnapshotEvent, SourceTable, VersionKind,
};
pub use debezium::{Debezium, DebeziumSettings};
pub use decoding::{VersionPart, push_id_part, push_key};
pub use error::{DecodeError, SettingError};
pub use events::{EventSettings, Events};
pub use format::{Document, Reader, Side};
pub use ifnewer_core::settings::{List, Secret, Span};
pub use ifnewer_core::{Action, Change, IdBuilder, Merge, SnapshotEdge, UNAVAILABLE};
pub use limits::MAX_DEPTH;
pub use registry::{Registry, RegistrySettings};
pub use types::{Columns, Type, Values};

// Only the framework needs the names below.

#[doc(hidden)]
pub use built_in::{BuiltInVisitor, visit_built_in};
#[doc(hidden)]
pub use connector::{apply_merge, needs_stored_column};
#[doc(hidden)]
pub use database::Database;
#[doc(hidden)]
pub use mapping::{KnownColumns, Mapped, Mapping, MappingSettings, NewColumns};
