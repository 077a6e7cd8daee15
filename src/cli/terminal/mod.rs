//! Logs, progress bars, tables, questions and signals.

pub(crate) mod confirm;
pub(crate) mod logging;
pub(crate) mod progress;
pub(crate) mod signals;
pub(crate) mod table;
