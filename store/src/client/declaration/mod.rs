//! How an application declares its stores and caches, and their settings.

pub(crate) mod builder;
pub(crate) mod client;
pub(crate) mod migration;
pub(crate) mod policy;
pub(crate) mod rules;
