//! Projects Kafka topics into Redis, writing a key only if the change is newer.

mod app;
pub mod cli;
mod config;
mod connectors;
mod file;
mod job;
mod kafka;
mod outage;
mod pipeline;
mod projection;
mod shutdown;
mod topics;

pub use app::App;
pub use config::Config;
pub use connectors::Connectors;
pub use job::Until;
pub use pipeline::Summary;
pub use shutdown::Shutdown;

/// No lock here guards anything that a panic could leave half changed.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
