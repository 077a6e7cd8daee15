//! Projects Kafka topics into Redis, writing a key only if the change is newer.
//!
//! A connector is one function, from a record to its changes. The framework owns batching, offsets,
//! retries, bad records and shutdown, and a custom binary gets the whole command line:
//!
//! ```no_run
//! use ifnewer::connectors::{Change, DecodeError, Emit, Record};
//!
//! /// Reads values such as `lamp,17,true`.
//! fn switches(record: &Record<'_>, emit: &mut Emit<'_>) -> Result<(), DecodeError> {
//!     let text = str::from_utf8(record.value.unwrap_or_default()).map_err(DecodeError::bad)?;
//!     let [id, count, on @ ("true" | "false")] = text.split(',').collect::<Vec<_>>()[..] else {
//!         return Err(DecodeError::bad("expected id,count,true or id,count,false"));
//!     };
//!     emit(Change::put(id, count.parse::<i64>().map_err(DecodeError::bad)?, on));
//!     Ok(())
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     ifnewer::cli::main(&ifnewer::Connectors::default().with_fn("switches", switches))
//! }
//! ```
//!
//! [`Trial`] tests one without any server, and [`App`] runs projections inside another program.
#![cfg_attr(not(feature = "cli"), allow(unused, reason = "the commands are their only callers"))]

// Each module imports only from the modules before it in this list.

mod runtime;

mod config;

mod projection;

mod view;

mod pipeline;

mod kafka;

mod group;

mod operations;

mod consumer;

mod app;

#[cfg(feature = "cli")]
pub mod cli;

#[cfg(test)]
mod simulation;

pub use ifnewer_connectors as connectors;
pub use ifnewer_store as store;

pub use self::app::App;
pub use self::app::trial::Trial;
pub use self::config::Config;
pub use self::consumer::Until;
pub use self::pipeline::summary::Summary;
pub use self::projection::connectors::Connectors;
pub use self::runtime::error::{Error, ErrorKind};
pub use self::runtime::shutdown::Shutdown;

#[cfg(doctest)]
#[doc = include_str!("../docs/library.md")]
#[doc = include_str!("../docs/migration.md")]
struct Manual;
