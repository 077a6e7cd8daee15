//! Kafka as the pipeline's source.

mod assignment;
mod catalog;
mod client;
mod consumer;
mod events;
mod offsets;
mod session;
mod start;
mod topic_ids;
mod watch;

pub(crate) use self::catalog::{Catalog, Failure};
pub(crate) use self::client::Kafka;
pub(crate) use self::consumer::consume;
pub(crate) use self::events::Message;
pub(crate) use self::offsets::{Edge, Offsets};
pub(crate) use self::watch::persist;

/// A topic's name and a partition's number.
pub(crate) type Place = (String, i32);
