//! The links of the chain: database, Connect, topic and projection.

mod connect;
mod database;
mod projection;
mod topic;
mod worker;

pub use connect::Connector;
pub use database::{Database, Engine, OnError};
pub use projection::{Projection, Reader, Rows};
pub use topic::{Record, Topic};
pub use worker::Worker;
