//! What a member watches and reports beside its reading.

pub(super) mod sampler;
pub(super) mod status_keys;
