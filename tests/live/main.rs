//! Live databases, through Debezium and Kafka, into Redis, with the real binary.
//!
//! The servers come from `scripts/services up`; `scripts/test` starts its own.

mod crash;
mod mongodb;
mod postgres;
mod resync;
#[allow(dead_code, reason = "the chaos test uses the rest")]
mod rig;
#[path = "../support/mod.rs"]
mod support;
mod tutorial;
mod writers;
