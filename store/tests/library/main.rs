//! `VersionedStore` and `VersionedCache` in memory, on one Redis node and on a Cluster. The servers
//! come from `scripts/services up`. What needs a Redis of its own is in the root's tests/library.

mod caches;
mod copies;
mod floats;
mod leases;
mod messages;
mod migrations;
mod new_fields;
mod observing;
mod policies;
mod races;
mod refreshing;
mod rig;
mod stores;

/// Runs each of these functions in a world of each backend.
macro_rules! everywhere {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use crate::rig::World;

            #[tokio::test]
            async fn memory() {
                super::$test(World::on(ifnewer_store::Store::memory())).await;
            }

            #[tokio::test]
            async fn node() {
                super::$test(World::node()).await;
            }

            #[tokio::test]
            async fn cluster() {
                super::$test(World::at(&crate::rig::service("REDIS_CLUSTER_URL"))).await;
            }
        }
    )*};
}
use everywhere;
