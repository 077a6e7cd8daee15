//! Kafka as the pipeline's source.

mod assignment;
mod catalog;
mod client;
mod consumer;
mod dead_letters;
mod events;
mod gaps;
mod offsets;
mod opening;
mod ranges;
mod session;
mod start;
mod subscription;
mod survey;
mod topic_ids;
mod trouble;
mod turns;
mod watch;

pub(crate) use self::catalog::{Catalog, Failure};
pub(crate) use self::client::Kafka;
pub(crate) use self::consumer::consume;
pub(crate) use self::dead_letters::{DeadLetter, DeadLetters};
pub(crate) use self::events::Message;
pub(crate) use self::offsets::Offsets;
pub(crate) use self::ranges::{Pace, Ranges};
pub(crate) use self::survey::{Stretch, Survey};

/// A topic's name and a partition's number.
pub(crate) type Place = (String, i32);
