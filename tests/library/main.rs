//! `VersionedStore` and `VersionedCache` on a Redis of each test's own, which fails in every way.
//! The rest of their tests are in the store's crate.

mod outages;
#[path = "../../store/tests/library/rig.rs"]
mod rig;
mod servers;
#[path = "../support/mod.rs"]
mod support;
