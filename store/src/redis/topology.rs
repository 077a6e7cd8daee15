//! Which servers there are, and which of them holds a key.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use redis::io::tcp::TcpSettings;
use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo, Value};

use super::node::Node;
use super::slot::SLOTS;
use crate::Error;

/// Finds the topology, and finds it again after a failure.
pub(super) struct Discovery {
    seed: ConnectionInfo,
    known: Mutex<Known>,
    searching: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Known {
    current: Option<Arc<Topology>>,
    /// Whom else to ask when the seed is down.
    members: Vec<ConnectionInfo>,
}

impl Discovery {
    pub(super) fn new(url: &str) -> Result<Self, Error> {
        let seed = url.into_connection_info().map_err(|error| Error::Url(error.to_string()))?;
        let seed = seed.set_tcp_settings(TcpSettings::default().set_nodelay(true));
        Ok(Self { seed, known: Mutex::default(), searching: tokio::sync::Mutex::default() })
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) async fn current(&self) -> Result<Arc<Topology>, Error> {
        if let Some(topology) = self.known().current.clone() {
            return Ok(topology);
        }
        let _alone = self.searching.lock().await;
        if let Some(topology) = self.known().current.clone() {
            return Ok(topology);
        }
        let topology = Arc::new(self.look().await?);
        let mut known = self.known();
        known.members = topology.primaries.iter().map(|node| node.info().clone()).collect();
        known.current = Some(topology.clone());
        Ok(topology)
    }

    /// Makes the next call connect anew, unless another has done so since.
    pub(super) fn forget(&self, failed: &Arc<Topology>) {
        self.known().current.take_if(|current| Arc::ptr_eq(current, failed));
    }

    /// The topology as it is now, on connections of its own.
    pub(super) async fn look(&self) -> Result<Topology, Error> {
        let from_seed = Topology::ask(self.seed.clone()).await;
        if from_seed.is_err() {
            let members = self.known().members.clone();
            for member in members.into_iter().filter(|member| member.addr() != self.seed.addr()) {
                if let Ok(topology) = Topology::ask(member).await {
                    return Ok(topology);
                }
            }
        }
        from_seed
    }
}

/// The primaries at one time, with one connection to each.
pub(super) struct Topology {
    primaries: Vec<Node>,
    /// The index of each slot's primary. Empty outside a Cluster.
    owners: Vec<u16>,
}

impl Topology {
    async fn ask(info: ConnectionInfo) -> Result<Self, Error> {
        let asked = Node::new(info);
        let about: String = asked.query(redis::cmd("INFO").arg("cluster")).await?;
        if !about.contains("cluster_enabled:1") {
            return Ok(Self { primaries: vec![asked], owners: Vec::new() });
        }
        let ranges: Vec<Vec<Value>> = asked.query(redis::cmd("CLUSTER").arg("SLOTS")).await?;
        // A slot without an owner goes to the first primary, which answers CLUSTERDOWN.
        let mut topology = Self { primaries: Vec::new(), owners: vec![0; SLOTS] };
        let mut ranges: Vec<_> = ranges.iter().filter_map(|range| slot_range(range)).collect();
        ranges.sort_unstable();
        for (first, last, host, port) in ranges {
            let info = beside(asked.info(), &host, port);
            let known =
                topology.primaries.iter().position(|node| node.info().addr() == info.addr());
            let owner = known.unwrap_or_else(|| {
                topology.primaries.push(Node::new(info));
                topology.primaries.len() - 1
            });
            topology.owners.get_mut(first..=last).unwrap_or_default().fill(owner as u16);
        }
        if topology.primaries.is_empty() {
            topology.primaries.push(asked);
        }
        Ok(topology)
    }

    pub(super) fn primaries(&self) -> &[Node] {
        &self.primaries
    }

    pub(super) fn is_cluster(&self) -> bool {
        !self.owners.is_empty()
    }

    /// The index of the slot's primary.
    pub(super) fn owner(&self, slot: u16) -> usize {
        self.owners.get(usize::from(slot)).map_or(0, |&owner| owner.into())
    }

    pub(super) fn has_same_shape_as(&self, other: &Self) -> bool {
        let addresses =
            |topology: &Self| topology.primaries.iter().map(Node::address).collect::<Vec<_>>();
        self.owners == other.owners && addresses(self) == addresses(other)
    }
}

fn slot_range(range: &[Value]) -> Option<(usize, usize, String, u16)> {
    let [Value::Int(first), Value::Int(last), Value::Array(primary), ..] = range else {
        return None;
    };
    let [host, Value::Int(port), ..] = &primary[..] else { return None };
    let host = redis::from_redis_value_ref::<Option<String>>(host).ok()?.unwrap_or_default();
    Some(((*first).try_into().ok()?, (*last).try_into().ok()?, host, (*port).try_into().ok()?))
}

/// The settings of `known` for another member. An empty host means the host of `known`.
pub(super) fn beside(known: &ConnectionInfo, host: &str, port: u16) -> ConnectionInfo {
    let mut address = known.addr().clone();
    match &mut address {
        ConnectionAddr::Tcp(own_host, own_port)
        | ConnectionAddr::TcpTls { host: own_host, port: own_port, .. } => {
            *own_port = port;
            if !host.is_empty() {
                host.clone_into(own_host);
            }
        }
        _ => address = ConnectionAddr::Tcp(host.to_owned(), port),
    }
    known.clone().set_addr(address)
}
