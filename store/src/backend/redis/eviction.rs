//! Whether Redis may drop keys to make room. `INFO` says so also where `CONFIG` is disabled.

use futures_util::future::try_join_all;

use super::Redis;
use super::connection::info::Info;
use super::connection::node::Node;
use crate::Error;

/// What a Redis that can hold a store may evict.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Eviction {
    /// Nothing: `noeviction`.
    #[default]
    Nothing,
    /// Tombstones, and rows that have a time to live: `volatile-*`.
    ExpiringKeys,
}

pub(crate) async fn eviction(redis: &Redis) -> Result<Eviction, Error> {
    let topology = redis.discovery.current().await?;
    let each = topology.primaries().iter().map(|node| async {
        let info = node.info(Some("memory")).await;
        eviction_of(redis, node, &info.inspect_err(|_| redis.discovery.forget(&topology))?)
    });
    Ok(try_join_all(each).await?.into_iter().max().unwrap_or_default())
}

pub(crate) fn eviction_of(redis: &Redis, node: &Node, info: &Info) -> Result<Eviction, Error> {
    let assumed = redis.discovery.dialer.options.assume_maxmemory_policy.as_deref();
    let policy = info.get("maxmemory_policy").or(assumed);
    match policy {
        Some("noeviction") => Ok(Eviction::Nothing),
        Some(policy) if policy.starts_with("volatile-") => Ok(Eviction::ExpiringKeys),
        _ => Err(Error::Evicts {
            address: node.address.to_string(),
            policy: policy.map(String::from),
        }),
    }
}
