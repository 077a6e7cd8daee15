//! Turns values into JSON and back.

pub(crate) mod codec;
pub(crate) mod finite;
