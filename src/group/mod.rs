//! A projection's consumer group: what its commits say, where a partition's reading starts, and
//! with which mapping it writes. The consumer and the commands both use it.

pub(crate) mod commit;
pub(crate) mod lease;
pub(crate) mod lineage;
pub(crate) mod mapping_check;
pub(crate) mod mapping_writers;
pub(crate) mod offsets;
pub(crate) mod partition_status;
pub(crate) mod start_plan;
pub(crate) mod stored_facts;
pub(crate) mod topic_snapshot;
pub(crate) mod topics;
