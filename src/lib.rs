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

mod app;
mod audit;
mod binding;
mod check;
#[cfg(feature = "cli")]
pub mod cli;
mod config;
mod eviction;
mod file;
mod inventory;
mod job;
mod kafka;
mod lifetime;
mod limits;
mod metrics;
mod migration;
mod outage;
mod pipeline;
mod projection;
mod removal;
mod replay;
mod retry;
mod shutdown;
mod stored;
mod trial;
mod vitals;
mod walk;

pub use app::App;
pub use binding::Connectors;
pub use config::Config;
pub use ifnewer_connectors as connectors;
pub use ifnewer_store as store;
pub use job::Until;
pub use pipeline::Summary;
pub use shutdown::Shutdown;
pub use trial::Trial;

#[cfg(doctest)]
#[doc = include_str!("../docs/library.md")]
#[doc = include_str!("../docs/migration.md")]
struct Manual;

/// No lock here guards anything that a panic could leave half changed.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
