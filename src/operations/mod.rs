//! What the commands do. Each is an async function or type that takes what it uses, and prints
//! nothing. A shutdown ends one by dropping its future.

pub(crate) mod audit;
pub(crate) mod came_back;
pub(crate) mod check;
pub(crate) mod dead_letters;
pub(crate) mod file;
pub(crate) mod held;
pub(crate) mod inventory;
pub(crate) mod migration;
mod partitioned_table;
pub(crate) mod prune;
pub(crate) mod removal;
pub(crate) mod replay;
pub(crate) mod resync;
pub(crate) mod silent_topics;
pub(crate) mod status;
pub(crate) mod walk;
