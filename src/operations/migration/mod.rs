//! Moving from one key version to the next.

pub(crate) mod inherit;
mod reshape;
pub(crate) mod retire;
pub(crate) mod status;
