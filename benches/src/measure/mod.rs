//! What is observed of a contender, always from outside its process.

pub mod commands;
pub mod latency;
pub mod scripts;
pub mod state;
pub mod throughput;
