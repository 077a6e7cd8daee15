//! Counts calls, and reports the counts to `metrics` and to Redis.

pub(crate) mod counts;
pub(crate) mod reporting;
