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
