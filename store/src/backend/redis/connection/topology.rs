//! Which servers there are, and which of them holds a key.

use std::sync::Arc;

use redis::{ConnectionAddr, Value};

use crate::backend::redis::connection::dialer::beside;
use crate::backend::redis::connection::node::Node;
use crate::slot::SLOTS;

/// How many members of a Cluster are asked for its topology at once.
const INFORMANTS: usize = 7;

/// The primaries at one time, with one connection to each.
pub(crate) struct Topology {
    primaries: Vec<Arc<Node>>,
    /// The index of each slot's primary. Empty outside a Cluster.
    owners: Vec<u16>,
    /// How many slots have a primary.
    pub assigned: usize,
    /// Some of a Cluster's primaries, and then of its replicas.
    pub members: Vec<ConnectionAddr>,
}

impl Topology {
    pub(crate) fn single(node: Arc<Node>) -> Self {
        Self { primaries: vec![node], owners: Vec::new(), assigned: 0, members: Vec::new() }
    }

    /// Builds the topology from the reply of `asked` to `CLUSTER SLOTS`.
    pub(crate) fn cluster(
        asked: &Arc<Node>,
        ranges: &[Vec<Value>],
        node: impl Fn(&ConnectionAddr) -> Arc<Node>,
    ) -> Self {
        // A slot without an owner goes to the first primary, which answers CLUSTERDOWN.
        let (mut primaries, mut owners) = (Vec::<Arc<Node>>::new(), vec![0; SLOTS]);
        let mut ranges: Vec<_> =
            ranges.iter().filter_map(|range| slot_range(&asked.address, range)).collect();
        ranges.sort_unstable_by_key(|(first, ..)| *first);
        let mut assigned = 0;
        for (first, last, servers) in &ranges {
            let known = primaries.iter().position(|node| node.address == servers[0]);
            let owner = known.unwrap_or_else(|| {
                primaries.push(node(&servers[0]));
                primaries.len() - 1
            });
            let slots = owners.get_mut(*first..=*last).unwrap_or_default();
            slots.fill(owner as u16);
            assigned += slots.len();
        }
        if primaries.is_empty() {
            primaries.push(asked.clone());
        }
        let mut members = Vec::new();
        let replicas = ranges.iter().flat_map(|(.., servers)| &servers[1..]);
        for address in primaries.iter().map(|node| &node.address).chain(replicas) {
            if members.len() < INFORMANTS && !members.contains(address) {
                members.push(address.clone());
            }
        }
        Self { primaries, owners, assigned, members }
    }

    pub(crate) fn primaries(&self) -> &[Arc<Node>] {
        &self.primaries
    }

    pub(crate) fn is_cluster(&self) -> bool {
        !self.owners.is_empty()
    }

    /// The index of the slot's primary.
    pub(crate) fn owner(&self, slot: u16) -> usize {
        self.owners.get(usize::from(slot)).map_or(0, |&owner| owner.into())
    }

    pub(crate) fn has_same_shape_as(&self, other: &Self) -> bool {
        let [own, others] =
            [self, other].map(|topology| topology.primaries.iter().map(|node| &node.address));
        self.owners == other.owners && own.eq(others)
    }
}

/// The first slot, the last, and their primary followed by its replicas.
fn slot_range(
    asked: &ConnectionAddr,
    range: &[Value],
) -> Option<(usize, usize, Vec<ConnectionAddr>)> {
    let [Value::Int(first), Value::Int(last), primary, replicas @ ..] = range else { return None };
    let address = |server: &Value| {
        let [host, Value::Int(port), ..] = server.as_sequence()? else { return None };
        let host = redis::from_redis_value_ref::<Option<String>>(host).ok()?.unwrap_or_default();
        Some(beside(asked, &host, (*port).try_into().ok()?))
    };
    let servers = std::iter::once(address(primary)?).chain(replicas.iter().filter_map(address));
    Some(((*first).try_into().ok()?, (*last).try_into().ok()?, servers.collect()))
}
