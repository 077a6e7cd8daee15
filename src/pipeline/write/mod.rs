//! Writes batches, sweeps and masks. Its [`row_writer`] is the only code that changes rows.

pub(crate) mod bad_records;
mod bases;
mod batch_writer;
pub(crate) mod direct;
pub(crate) mod expiring_keys;
pub(crate) mod holding;
pub(crate) mod masks;
mod recent_rows;
pub(crate) mod row_writer;
pub(crate) mod scheduler;
pub(crate) mod schema_check;
pub(crate) mod schemes;
mod send;
pub(crate) mod sweep;
