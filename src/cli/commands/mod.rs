//! One file for each command: its arguments, its questions and its output.

pub(crate) mod check;
pub(crate) mod dead_letters;
pub(crate) mod demo;
pub(crate) mod get;
pub(crate) mod held;
pub(crate) mod keys;
pub(crate) mod migrate;
pub(crate) mod preview;
pub(crate) mod prune;
pub(crate) mod removal;
pub(crate) mod replay;
pub(crate) mod resync;
pub(crate) mod run;
pub(crate) mod skip;
pub(crate) mod status;
pub(crate) mod verify;
