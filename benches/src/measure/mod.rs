//! What is observed of a contender, from outside its process, and of the library.

pub mod commands;
pub mod latency;
pub mod library;
pub mod scripts;
pub mod state;
pub mod throughput;
