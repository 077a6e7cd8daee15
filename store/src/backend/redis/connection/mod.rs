//! Finds the servers and connects to them.

pub(crate) mod attempts;
pub(crate) mod dialer;
pub(crate) mod discovery;
pub(crate) mod info;
pub(crate) mod node;
pub(crate) mod options;
pub(crate) mod topology;
