//! What is observed of a contender, from outside its process, and of the library.

pub mod commands;
pub mod key_versions;
pub mod latency;
pub mod library;
pub mod metrics;
pub mod scripts;
pub mod state;
pub mod throughput;
pub mod tools;
mod turns;

use turns::{in_turns, seconds};
