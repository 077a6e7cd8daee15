//! The harness's clients of Kafka and Redis, and the two small servers it runs itself.

pub mod kafka;
pub mod proxy;
pub mod redis;
pub mod registry;
