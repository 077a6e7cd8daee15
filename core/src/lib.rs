//! The versions, keys, ids, entries and changes that the ifnewer crates share. Nothing here does I/O.
//!
//! Applications do not need this crate, because `ifnewer-store` and `ifnewer` export what they use.

mod change;
mod conflict;
pub mod entry;
mod id;
mod key;
mod secret;
pub mod settings;
mod template;
mod version;
pub mod write;

pub use change::{Action, Change, Merge, SnapshotEdge, UNAVAILABLE};
pub use conflict::Conflict;
pub use entry::{Entry, EntryHead, Versioned};
pub use id::IdBuilder;
pub use key::{InvalidName, Keyspace, ParsedKey};
pub use template::{KeyTemplate, escape_pattern};
pub use version::{ChangeVersion, Log, Number, Position, Series, Version, Watermark};
pub use write::{Condition, Outcome, Partitioning, Write};
