//! Who the primaries are at one moment, and which slots each has.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use xxhash_rust::xxh3::xxh3_64;

use super::identity::Identity;
use crate::Error;
use crate::backend::redis::Redis;
use crate::backend::redis::connection::node::Node;
use crate::backend::redis::eviction::eviction_of;
use crate::slot::SLOTS;

/// A primary that comes or goes unwatched for longer than this may have lost keys meanwhile.
const UNWATCHED: Duration = Duration::from_secs(10);
const ATTEMPTS: usize = 5;

#[derive(Clone)]
pub(super) struct Primaries {
    pub shards: Vec<Shard>,
    pub is_cluster: bool,
    breaks: u64,
    taken: Instant,
}

#[derive(Clone)]
pub(super) struct Shard {
    pub node: Arc<Node>,
    pub identity: Identity,
    /// The slot of its checkpoints.
    pub anchor: u16,
    slots: Vec<u16>,
    is_moving: bool,
    /// How many keys it has evicted, if it can hold a store.
    pub evicted: Result<u64, Error>,
}

impl Primaries {
    /// A digest of the servers.
    pub(super) fn servers(&self) -> u64 {
        self.shards.iter().fold(0, |sum, shard| sum.wrapping_add(shard.identity.server))
    }

    /// A digest of how the slots are shared out, whichever servers have them. None while one moves.
    pub(super) fn layout(&self) -> Option<u64> {
        self.shards.iter().try_fold(0_u64, |sum, shard| {
            let slots: Vec<_> = shard.slots.iter().flat_map(|slot| slot.to_le_bytes()).collect();
            (!shard.is_moving).then(|| sum.wrapping_add(xxh3_64(&slots)))
        })
    }

    /// What `later` was at the time of this survey, if it was a primary then.
    pub(super) fn past_of(&self, later: &Shard) -> Option<&Shard> {
        self.shards.iter().find(|shard| later.identity.continues(&shard.identity))
    }

    /// The primaries' identities, as they are stored.
    pub(super) fn roster(&self) -> String {
        let identities = self.shards.iter().map(|shard| shard.identity.to_string());
        identities.collect::<Vec<_>>().join(" ")
    }

    /// Whether the Cluster has only grown or shrunk since it had the primaries of `roster`. Those
    /// that have left it have handed their checkpoints on, unless they had lost them.
    pub(super) async fn is_resized_from(&self, roster: &str) -> Result<bool, Error> {
        let earlier: Vec<_> = roster.split(' ').filter_map(Identity::parse).collect();
        for Shard { identity, node, .. } in &self.shards {
            let has_stayed = earlier.iter().any(|past| identity.continues(past));
            if !has_stayed && !identity.is_untouched(node).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether every write since `earlier` went to a server that still has it. A Cluster may grow
    /// or shrink meanwhile, but one primary that leaves as another comes is a failover.
    pub(super) fn continues(&self, earlier: &Self) -> bool {
        let stayed = self.shards.iter().filter_map(|shard| earlier.past_of(shard)).count();
        self.breaks == earlier.breaks
            && match (stayed < earlier.shards.len(), stayed < self.shards.len()) {
                (false, false) => true,
                (true, true) => false,
                _ => self.taken - earlier.taken < UNWATCHED,
            }
    }
}

pub(super) async fn survey_primaries(redis: &Redis) -> Result<Primaries, Error> {
    let mut attempts = 0;
    loop {
        let topology = redis.discovery.confirmed().await?;
        let is_cluster = topology.is_cluster();
        let shards =
            topology.primaries().iter().map(|node| describe_shard(redis, node, is_cluster));
        let shards =
            try_join_all(shards).await.inspect_err(|_| redis.discovery.forget(&topology))?;
        let shards: Vec<_> = shards.into_iter().flatten().collect();
        let slots: usize = shards.iter().map(|shard| shard.slots.len()).sum();
        if slots == topology.assigned && !shards.is_empty() {
            let breaks = redis.discovery.dialer.breaks.load(Relaxed);
            return Ok(Primaries { shards, is_cluster, breaks, taken: Instant::now() });
        }
        redis.discovery.forget(&topology);
        attempts += 1;
        if attempts == ATTEMPTS {
            let cause = "the Cluster's primaries do not agree on their slots";
            return Err(topology.primaries()[0].unavailable(cause, false));
        }
    }
}

/// Describes one primary. A member of a Cluster that has no slots is left out.
async fn describe_shard(
    redis: &Redis,
    node: &Arc<Node>,
    is_cluster: bool,
) -> Result<Option<Shard>, Error> {
    let info = node.info(None).await?;
    let (mut slots, mut open) = Default::default();
    let mut calls = None;
    if is_cluster {
        calls = Some(node.info(Some("commandstats")).await?);
        let nodes: String = node.query(redis::cmd("CLUSTER").arg("NODES")).await?;
        (slots, open) = own_slots(&nodes);
    }
    // In a fixed order that is not the one in which slots are moved, so that it seldom changes.
    let rank = |slot: &u16| (open.contains(slot), usize::from(*slot + 1) * 10_127 % SLOTS);
    let anchor = slots.iter().copied().min_by_key(rank).or((!is_cluster).then_some(0));
    let evicted = info.get("evicted_keys").and_then(|count| count.parse().ok());
    Ok(anchor.map(|anchor| Shard {
        node: node.clone(),
        identity: Identity::of(node, &info, calls.as_ref()),
        anchor,
        slots,
        is_moving: !open.is_empty(),
        evicted: eviction_of(redis, node, &info).map(|_| evicted.unwrap_or(0)),
    }))
}

/// Finds in `CLUSTER NODES` the server's slots, and those that it is importing or migrating.
fn own_slots(nodes: &str) -> (Vec<u16>, Vec<u16>) {
    let is_own = |line: &&str| line.split(' ').nth(2).is_some_and(|flags| flags.contains("myself"));
    let (mut slots, mut open) = (Vec::new(), Vec::new());
    for word in nodes.lines().find(is_own).unwrap_or_default().split(' ').skip(8) {
        let (first, last) = word.split_once('-').unwrap_or((word, word));
        match (first.strip_prefix('['), first.parse::<u16>(), last.parse()) {
            (Some(slot), ..) => open.extend(slot.parse::<u16>()),
            (None, Ok(first), Ok(last)) => slots.extend(first..=last),
            _ => {}
        }
    }
    (slots, open)
}
