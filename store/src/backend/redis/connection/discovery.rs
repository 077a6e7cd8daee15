//! Finds the topology, and finds it again after a failure.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::FutureExt as _;
use futures_util::future::select_ok;
use redis::{ConnectionAddr, Value};

use crate::Error;
use crate::backend::redis::connection::attempts::Attempts;
use crate::backend::redis::connection::dialer::{Dialer, Role, beside};
use crate::backend::redis::connection::node::Node;
use crate::backend::redis::connection::topology::Topology;

pub(crate) struct Discovery {
    pub dialer: Arc<Dialer>,
    seeds: Vec<ConnectionAddr>,
    known: Mutex<Known>,
    searching: Attempts,
}

#[derive(Default)]
struct Known {
    current: Option<Arc<Topology>>,
    /// The last primaries and the Sentinels. Their connections outlast a change of topology.
    nodes: Vec<Arc<Node>>,
    /// Whom else to ask in a Cluster, replicas included.
    members: Vec<ConnectionAddr>,
}

impl Discovery {
    pub(crate) fn new(dialer: Dialer) -> Result<Self, Error> {
        let (known, searching) = Default::default();
        Ok(Self { seeds: dialer.seeds()?, dialer: Arc::new(dialer), known, searching })
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) async fn current(&self) -> Result<Arc<Topology>, Error> {
        let known = self.known().current.clone();
        match known {
            Some(topology) => Ok(topology),
            // Boxed, or every caller's future would be as large and as deep as the search.
            None => self.searching.make(self.search()).boxed().await,
        }
    }

    async fn search(&self) -> Result<Arc<Topology>, Error> {
        if let Some(topology) = self.known().current.clone() {
            return Ok(topology);
        }
        let topology = Arc::new(self.look().await?);
        let mut known = self.known();
        known.members.clone_from(&topology.members);
        known.nodes.retain(|node| {
            self.seeds.contains(&node.address)
                || topology.primaries().iter().any(|primary| Arc::ptr_eq(primary, node))
        });
        known.current = Some(topology.clone());
        Ok(topology)
    }

    /// As [`Self::current`], after asking the Sentinels again. A primary that they have replaced
    /// goes on taking writes for some seconds, and for good if they cannot reach it.
    pub(crate) async fn confirmed(&self) -> Result<Arc<Topology>, Error> {
        let topology = self.current().await?;
        if let Some(sentinel) = &self.dialer.options.sentinel
            && let Ok(primary) = self.through_sentinels(&sentinel.primary).await
            && primary.address != topology.primaries()[0].address
        {
            self.forget(&topology);
            return self.current().await;
        }
        Ok(topology)
    }

    /// Makes the next call look anew, unless another has done so since.
    pub(crate) fn forget(&self, failed: &Arc<Topology>) {
        self.known().current.take_if(|current| Arc::ptr_eq(current, failed));
    }

    /// The topology as it is now.
    pub(crate) async fn look(&self) -> Result<Topology, Error> {
        if let Some(sentinel) = &self.dialer.options.sentinel {
            return self.through_sentinels(&sentinel.primary).await.map(Topology::single);
        }
        let members = self.known().members.clone();
        // A member that is cut off keeps its old view, so one that sees a whole Cluster is preferred.
        let whole = members.iter().map(|member| {
            Box::pin(async {
                let node = self.node(member, Role::Data);
                let state: String = node.query(redis::cmd("CLUSTER").arg("INFO")).await?;
                if !state.contains("cluster_state:ok") {
                    return Err(node.unavailable("the Cluster is down", false));
                }
                self.cluster(&node).await
            })
        });
        if !members.is_empty()
            && let Ok((topology, _)) = select_ok(whole).await
        {
            return Ok(topology);
        }
        self.through(self.node(&self.seeds[0], Role::Data)).await
    }

    async fn through(&self, seed: Arc<Node>) -> Result<Topology, Error> {
        let info = seed.info(None).await.map_err(|error| self.with_hint(error))?;
        if info.get("sentinel_masters").is_some() {
            Err(seed.refused("it is a Sentinel; set sentinel.primary to the primary's name"))
        } else if info.get("cluster_enabled") == Some("1") {
            self.cluster(&seed).await
        } else {
            Ok(Topology::single(seed))
        }
    }

    /// A server that expects TLS hangs up on anything else, and one that does not stays silent.
    fn with_hint(&self, mut error: Error) -> Error {
        if let Error::Unavailable { cause, .. } = &mut error {
            let has = |signs: &[&str]| signs.iter().any(|sign| cause.contains(sign));
            if self.dialer.uses_tls() && has(&["timed out"]) {
                cause.push_str(" (if it does not speak TLS, write redis://)");
            } else if has(&["reset by peer", "roken pipe", "end of file"]) {
                cause.push_str(match self.dialer.uses_tls() {
                    true => " (if it expects a client certificate, check cert_file)",
                    false => " (if it expects TLS, write rediss://)",
                });
            }
        }
        error
    }

    async fn cluster(&self, asked: &Arc<Node>) -> Result<Topology, Error> {
        let ranges: Vec<Vec<Value>> = asked.query(redis::cmd("CLUSTER").arg("SLOTS")).await?;
        Ok(Topology::cluster(asked, &ranges, |address| self.node(address, Role::Data)))
    }

    /// The first Sentinel to name a server that does act as a primary is believed.
    async fn through_sentinels(&self, name: &str) -> Result<Arc<Node>, Error> {
        let refusal = Mutex::new(None);
        let ask = async |seed| {
            let sentinel = self.node(seed, Role::Sentinel);
            let mut question = redis::cmd("SENTINEL");
            question.arg("GET-MASTER-ADDR-BY-NAME").arg(name);
            let answer: Option<(String, u16)> =
                sentinel.query(&question).await.map_err(|error| self.with_hint(error))?;
            let (host, port) = answer.ok_or_else(|| {
                sentinel.refused(format!("it monitors no {name:?}; check sentinel.primary"))
            })?;
            let primary = self.node(&beside(seed, &host, port), Role::Data);
            match primary.info(Some("replication")).await?.get("role") {
                Some("master") => Ok(primary),
                _ => Err(primary.unavailable("the Sentinels name it, but it is a replica", false)),
            }
        };
        let asking = self.seeds.iter().map(|seed| {
            Box::pin(async {
                ask(seed).await.inspect_err(|error| {
                    if matches!(error, Error::Refused { .. }) {
                        *refusal.lock().unwrap_or_else(PoisonError::into_inner) =
                            Some(error.clone());
                    }
                })
            })
        });
        let answer = select_ok(asking).await.map(|(primary, _)| primary);
        let refusal = refusal.lock().unwrap_or_else(PoisonError::into_inner).take();
        answer.map_err(|error| refusal.unwrap_or(error))
    }

    fn node(&self, address: &ConnectionAddr, role: Role) -> Arc<Node> {
        let nodes = &mut self.known().nodes;
        nodes.retain(|node| !node.is_broken());
        nodes.iter().find(|node| node.address == *address).cloned().unwrap_or_else(|| {
            let node = Arc::new(Node::new(&self.dialer, address.clone(), role));
            nodes.push(node.clone());
            node
        })
    }
}
