//! A lane's Redis in any topology. Each server is behind a proxy, and each primary has a tap.

use std::sync::{Arc, RwLock};
use std::thread::JoinHandle;

use crate::history::History;
use crate::plan::Role;
use crate::report::Report;
use crate::support::{Flavour, Proxy, Redis, Sentinels, Shards};
use crate::table::Rows;
use crate::tap;

/// The taps read keys out of dumps. Only a replica that is given a priority can be promoted, so
/// that none is without a tap.
const OPTIONS: [&str; 4] = ["--rdbcompression", "no", "--replica-priority", "0"];

/// A Cluster begins with this many primaries, each with a replica. One that is added has none.
const SHARDS: usize = 3;

pub enum Topology {
    Standalone([Redis; 1]),
    Sentinel(Sentinels),
    Cluster(Shards),
}

pub struct Target {
    pub topology: Topology,
    pub primaries: Vec<usize>,
    taps: Vec<JoinHandle<()>>,
    pub history: Arc<RwLock<History>>,
    report: Report,
}

impl Target {
    pub fn start(
        role: Role,
        flavour: Flavour,
        history: Arc<RwLock<History>>,
        report: &Report,
    ) -> Self {
        let node = |()| {
            let mut node = Redis::start_as(flavour, &OPTIONS);
            node.hide_behind_proxy();
            node
        };
        let (topology, primaries) = match role {
            Role::Sentinel => {
                (Topology::Sentinel(Sentinels::over([(); 2].map(node), flavour, 3)), vec![0])
            }
            Role::Cluster => {
                let mut shards = Shards::start_as(flavour, SHARDS, true, &OPTIONS);
                shards.hide_behind_proxies();
                (Topology::Cluster(shards), (0..SHARDS).collect())
            }
            _ => (Topology::Standalone([node(())]), vec![0]),
        };
        let mut target =
            Self { topology, primaries, taps: Vec::new(), history, report: report.clone() };
        target.primaries.clone().into_iter().for_each(|primary| target.tap(primary));
        let ports: Vec<_> =
            target.nodes().iter().map(|node| (node.port, node.public_port())).collect();
        report.note(format_args!("{flavour:?}, with these ports and proxies: {ports:?}"));
        target
    }

    pub fn nodes(&self) -> &[Redis] {
        match &self.topology {
            Topology::Standalone(nodes) => nodes,
            Topology::Sentinel(rig) => &rig.nodes,
            Topology::Cluster(rig) => &rig.nodes,
        }
    }

    fn nodes_mut(&mut self) -> &mut [Redis] {
        match &mut self.topology {
            Topology::Standalone(nodes) => nodes,
            Topology::Sentinel(rig) => &mut rig.nodes,
            Topology::Cluster(rig) => &mut rig.nodes,
        }
    }

    pub fn proxy(&self, node: usize) -> &Proxy {
        self.nodes()[node].proxy.as_ref().unwrap()
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.proxy(0).port)
    }

    /// The body of the product's `[redis]` table.
    pub fn settings(&self) -> String {
        match &self.topology {
            Topology::Sentinel(rig) => rig.settings(),
            _ => format!("url = '{}'", self.url()),
        }
    }

    fn tap(&mut self, node: usize) {
        self.taps.push(tap::attach(&self.nodes()[node], self.history.clone(), self.report.clone()));
    }

    /// Reads as an application would. An entry's row is its `value`, if it has one.
    pub fn rows(&self, has_entries: bool) -> Rows {
        let mut rows = Rows::new();
        for &primary in &self.primaries {
            for line in tap::dump(&self.nodes()[primary]).lines() {
                let (id, content) = line.split_once(' ').unwrap();
                let value = || content.split_once("\"value\":")?.1.strip_suffix('}');
                let row = if has_entries { value() } else { Some(content) };
                rows.extend(row.map(|row| (id.parse().unwrap(), row.into())));
            }
        }
        rows
    }

    pub fn addresses(&self) -> Vec<String> {
        self.primaries.iter().map(|&primary| self.nodes()[primary].address()).collect()
    }

    /// The primaries that were not added later.
    pub fn first_primaries(&self) -> &[usize] {
        &self.primaries[..self.primaries.len().min(SHARDS)]
    }

    pub fn has_grown(&self) -> bool {
        self.primaries.len() > SHARDS
    }

    pub fn cluster(&mut self) -> &mut Shards {
        let Topology::Cluster(rig) = &mut self.topology else { unreachable!("it is no Cluster") };
        rig
    }

    /// Adds a primary without slots to the Cluster, and returns it.
    pub fn add_primary(&mut self) -> usize {
        let added = self.cluster().add_primary();
        self.cluster().hide_behind_proxies();
        self.tap(added);
        self.primaries.push(added);
        added
    }

    pub fn remove_added_primary(&mut self, heir: usize) {
        self.cluster().remove_last(heir);
        self.primaries.pop();
    }

    pub fn delete_snapshot(&self, node: usize) {
        let _ = std::fs::remove_file(self.nodes()[node].folder().join("dump.rdb"));
    }

    /// Kills a primary and starts it again. No client reaches it before its tap.
    pub fn restart(&mut self, primary: usize) {
        self.nodes_mut()[primary].stop();
        self.proxy(primary).cut();
        self.nodes_mut()[primary].restart();
        self.tap(primary);
        self.proxy(primary).mend();
    }

    /// Readies a primary's replica to take over, and returns it.
    pub fn choose_heir(&mut self, primary: usize) -> usize {
        let heir = match &self.topology {
            Topology::Cluster(rig) => rig.replica_of(primary),
            _ => 1 - primary,
        };
        // A full copy would change its keys unseen, so the tap comes after.
        self.nodes()[heir].await_copy_of(&self.nodes()[primary]);
        if let Topology::Sentinel(rig) = &self.topology {
            rig.await_agreement();
        }
        self.tap(heir);
        heir
    }

    pub fn fail_over(&mut self, primary: usize, heir: usize) {
        // It may hold slots that have moved since.
        self.delete_snapshot(primary);
        self.nodes()[heir].run::<()>(&["CONFIG", "SET", "replica-priority", "100"]);
        match &mut self.topology {
            Topology::Standalone(_) => unreachable!("it has no replica"),
            Topology::Sentinel(rig) => assert_eq!(rig.fail_over(), heir),
            Topology::Cluster(rig) => assert_eq!(rig.fail_over(primary), heir),
        }
        self.nodes()[heir].run::<()>(&["CONFIG", "SET", "replica-priority", "0"]);
        *self.primaries.iter_mut().find(|node| **node == primary).unwrap() = heir;
    }

    /// Stops the servers, and waits until the taps have checked all that they received.
    pub fn finish(mut self) {
        self.nodes_mut().iter_mut().for_each(Redis::stop);
        self.taps.drain(..).for_each(|tap| tap.join().unwrap());
    }
}
