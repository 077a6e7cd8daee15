//! Kafka as the pipeline's source.

mod admin;
mod aside;
mod assignment;
mod backfill;
mod catalog;
mod client;
mod consumer;
mod custody;
mod dead_letters;
mod events;
mod evictions;
mod gaps;
mod goal;
mod inspection;
mod listener;
mod lookout;
mod offsets;
mod opening;
mod plan;
mod properties;
mod ranges;
mod session;
mod start;
mod subscription;
mod survey;
mod task;
mod trouble;
mod turns;
mod watch;

pub(crate) use self::catalog::{Catalog, Failure};
pub(crate) use self::client::Kafka;
pub(crate) use self::consumer::consume;
pub(crate) use self::dead_letters::{DeadLetter, DeadLetters};
pub(crate) use self::events::Message;
pub(crate) use self::inspection::Inspection;
pub(crate) use self::lookout::{Lookout, PartitionStanding, Standing};
pub(crate) use self::offsets::Offsets;
pub(crate) use self::ranges::{Pace, Ranges};
pub(crate) use self::survey::{Stretch, Survey};

/// A topic's name and a partition's number.
pub(crate) type Place = (String, i32);
