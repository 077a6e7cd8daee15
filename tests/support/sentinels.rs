//! A primary, its replica and their sentinels, for one test. Nodes are named by their index in `nodes`.

use std::collections::HashMap;

use super::{Flavour, Redis, eventually, wait_for};

/// In milliseconds. With the defaults, a failover takes many seconds.
const PERIODS: &str =
    "info-period 200 ping-period 100 publish-period 200 ask-period 100 tilt-period 500";

pub struct Sentinels {
    pub nodes: [Redis; 2],
    pub sentinels: Vec<Redis>,
}

impl Sentinels {
    /// The name under which the sentinels know the primary.
    pub const NAME: &str = "shop";

    pub fn start() -> Self {
        Self::start_as(Flavour::Debian, 3, &[])
    }

    /// The first node is the primary. `options` are for both nodes.
    pub fn start_as(flavour: Flavour, sentinels: usize, options: &[&str]) -> Self {
        Self::over([(); 2].map(|()| Redis::start_as(flavour, options)), flavour, sentinels)
    }

    pub fn over(nodes: [Redis; 2], flavour: Flavour, sentinels: usize) -> Self {
        let (name, port, quorum) = (Self::NAME, nodes[0].public_port(), sentinels / 2 + 1);
        nodes[1].run::<()>(&["REPLICAOF", "127.0.0.1", &port.to_string()]);
        nodes[1].await_copy_of(&nodes[0]);
        let configuration = format!(
            "sentinel monitor {name} 127.0.0.1 {port} {quorum}\n\
             sentinel down-after-milliseconds {name} 1000\n\
             sentinel failover-timeout {name} 1500\n"
        );
        let sentinels = (0..sentinels).map(|_| Redis::sentinel(flavour, &configuration)).collect();
        let rig = Self { nodes, sentinels };
        rig.hurry();
        rig
    }

    pub fn restart_sentinel(&mut self, index: usize) {
        self.sentinels[index].restart();
        self.hurry();
    }

    fn hurry(&self) {
        let debug: Vec<_> = ["SENTINEL", "DEBUG"].into_iter().chain(PERIODS.split(' ')).collect();
        self.running().for_each(|sentinel| sentinel.run(&debug));
        self.await_agreement();
    }

    /// The first sentinel's.
    pub fn url(&self) -> String {
        self.sentinels[0].url()
    }

    /// The body of the product's `[redis]` table.
    pub fn settings(&self) -> String {
        let others: Vec<_> = self.sentinels[1..].iter().map(Redis::address).collect();
        format!(
            "url = '{}'\nsentinel = {{ primary = '{}', nodes = {others:?} }}\n",
            self.url(),
            Self::NAME
        )
    }

    fn running(&self) -> impl Iterator<Item = &Redis> {
        self.sentinels.iter().filter(|sentinel| sentinel.process.is_some())
    }

    /// The node that all running sentinels name, once they name the same.
    pub fn primary(&self) -> usize {
        let ask = ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", Self::NAME];
        eventually(|| {
            let ports: Vec<_> =
                self.running().map(|one| one.run::<(String, u16)>(&ask).1).collect();
            let named = self
                .nodes
                .iter()
                .position(|node| ports.iter().all(|&port| port == node.public_port()));
            named.ok_or(format!("the sentinels name {ports:?}"))
        })
    }

    /// Waits until the sentinels know each other and a healthy replica, and so could fail over.
    pub fn await_agreement(&self) {
        type Fields = HashMap<String, String>;
        let is_ready = |sentinel: &Redis| {
            let primary: Fields = sentinel.run(&["SENTINEL", "MASTER", Self::NAME]);
            let replicas: Vec<Fields> = sentinel.run(&["SENTINEL", "REPLICAS", Self::NAME]);
            primary["flags"] == "master"
                && primary["num-other-sentinels"] == (self.sentinels.len() - 1).to_string()
                && replicas
                    .iter()
                    .any(|one| one["flags"] == "slave" && one["master-link-status"] == "ok")
        };
        wait_for("the sentinels to agree", || self.running().all(is_ready));
    }

    /// The replica gets what the primary has now and nothing later, so `fail_over` loses the rest.
    pub fn hold_back(&self) {
        let primary = self.primary();
        self.nodes[1 - primary].await_copy_of(&self.nodes[primary]);
        self.nodes[1 - primary].stop_replicating();
    }

    /// Kills the primary, awaits its heir, which it returns, and brings the old one back as a replica.
    pub fn fail_over(&mut self) -> usize {
        let heir = self.promote_replica();
        let port = self.nodes[heir].public_port().to_string();
        self.nodes[1 - heir].restart_with(&["--replicaof", "127.0.0.1", &port]);
        self.nodes[1 - heir].await_copy_of(&self.nodes[heir]);
        self.await_agreement();
        heir
    }

    /// The first half of `fail_over`: the old primary stays down.
    pub fn promote_replica(&mut self) -> usize {
        let old = self.primary();
        self.nodes[old].stop();
        // Sentinels pass over a replica whose link has long been down. This resets that clock.
        let mut reset = redis::pipe();
        reset.atomic().cmd("REPLICAOF").arg(&["NO", "ONE"]);
        reset.cmd("REPLICAOF").arg("127.0.0.1").arg(self.nodes[old].public_port());
        reset.exec(&mut self.nodes[1 - old].connect().unwrap()).unwrap();
        self.nodes[1 - old].resume_replicating();
        self.await_failover(old)
    }

    /// Waits until the sentinels have replaced the primary `old`, and returns its heir.
    pub fn await_failover(&self, old: usize) -> usize {
        wait_for("the failover", || self.primary() != old);
        1 - old
    }
}
