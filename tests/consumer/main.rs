//! The binary and the library against real Kafka and Redis, fed with captured and made-up records.
//!
//! Kafka comes from `scripts/services up`. Each test starts a Redis of its own, to do with as it likes.

mod audits;
mod bad_records;
mod caches;
mod captures;
mod cases;
mod configuration;
mod eviction;
mod examples;
mod failover;
mod files;
mod flowing;
mod format_1;
mod groups;
mod hashes;
mod healing;
mod held_keys;
mod inheritance;
mod invalidation;
mod kafka_access;
mod keys;
mod limits;
mod logs;
mod manual;
mod mapping_changes;
mod masks;
mod membership;
mod merges;
mod migration;
mod million;
mod moved_keys;
mod operating;
mod outages;
mod ownership;
mod promotion;
mod redis_access;
mod replaced_topics;
mod replays;
mod resizing;
mod resync;
mod rig;
mod shaping;
mod sharing;
#[path = "../support/mod.rs"]
mod support;
mod tables;
mod transactions;
mod truncation;
mod vanishing;
