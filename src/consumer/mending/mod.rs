//! Work beside the poll loop that fills or mends rows.

pub(super) mod backfill;
pub(super) mod eviction_repair;
pub(super) mod mender;
pub(super) mod read_ahead;
pub(super) mod resyncer;
pub(super) mod waiting_keys;
