//! One suite against every backend. The servers come from `scripts/services up`.

mod bounded_reads;
mod conformance;
mod direct;
mod layouts;
mod metadata;
mod model;
mod redis_only;
#[cfg(feature = "simulation")]
mod simulation;

use ifnewer_store::Store;

fn service(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run scripts/test"))
}

/// A prefix that no other test uses.
fn prefix() -> String {
    format!("test:{:016x}:", rand::random::<u64>())
}

/// Runs each of these functions against memory, one Redis node and a Cluster, and in each layout.
macro_rules! on_every_backend {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use ifnewer_store::Store;

            #[tokio::test]
            async fn memory() {
                super::$test(Store::memory(), &crate::prefix()).await;
            }

            #[tokio::test]
            async fn node() {
                super::$test(crate::store_at("REDIS_URL"), &crate::prefix()).await;
            }

            #[tokio::test]
            async fn cluster() {
                super::$test(crate::store_at("REDIS_CLUSTER_URL"), &crate::prefix()).await;
            }

            #[tokio::test]
            async fn other_layouts() {
                use ifnewer_store::Layout::{FencedEntry, Hash, String};
                for (layout, server) in [(FencedEntry, "REDIS_URL"), (String, "REDIS_URL"), (Hash, "REDIS_CLUSTER_URL")] {
                    super::$test(crate::store_at(server).with_layout(layout), &crate::prefix()).await;
                }
            }
        }
    )*};
}
use on_every_backend;

fn store_at(variable: &str) -> Store {
    Store::redis(&service(variable)).unwrap()
}

fn connect(url: &str) -> redis::Connection {
    redis::Client::open(url).unwrap().get_connection().unwrap()
}
