//! A Redis Cluster of one test. Nodes are named by their index in `nodes`.

use std::collections::BTreeMap;

use super::{Flavour, Redis, free_port, wait_for};

const SLOTS: usize = 16384;

/// Roles change only when a test says so, however busy the machine is.
const OPTIONS: &str = "--cluster-enabled yes --cluster-node-timeout 2000 \
    --cluster-replica-no-failover yes --cluster-allow-replica-migration no";

pub struct Shards {
    /// The first primaries, then their replicas in the same order, then those added.
    pub nodes: Vec<Redis>,
    ids: Vec<String>,
    flavour: Flavour,
    options: Vec<String>,
}

impl Shards {
    pub fn start(primaries: usize) -> Self {
        Self::start_as(Flavour::Debian, primaries, false, &[])
    }

    /// The primaries share the slots evenly, in order.
    pub fn start_as(flavour: Flavour, primaries: usize, replicas: bool, options: &[&str]) -> Self {
        let options = OPTIONS.split(' ').chain(options.iter().copied()).map(Into::into).collect();
        let mut shards = Self { nodes: Vec::new(), ids: Vec::new(), flavour, options };
        for index in 0..primaries * (1 + usize::from(replicas)) {
            shards.add_node();
            if index < primaries {
                let (first, end) = (index * SLOTS / primaries, (index + 1) * SLOTS / primaries);
                let (first, last) = (first.to_string(), (end - 1).to_string());
                shards.nodes[index].run::<()>(&["CLUSTER", "ADDSLOTSRANGE", &first, &last]);
            }
        }
        for (replica, id) in shards.nodes[primaries..].iter().zip(&shards.ids) {
            wait_for("the replica to know its primary", || {
                replica.try_run::<()>(&["CLUSTER", "REPLICATE", id]).is_ok()
            });
        }
        for (replica, primary) in shards.nodes[primaries..].iter().zip(&shards.nodes) {
            replica.await_copy_of(primary);
        }
        shards.await_agreement();
        shards
    }

    /// Adds a primary without slots.
    pub fn add_primary(&mut self) -> usize {
        self.add_node();
        self.await_agreement();
        self.nodes.len() - 1
    }

    /// Moves the slots of the node that was added last to `heir`, and takes it out of the Cluster.
    pub fn remove_last(&mut self, heir: usize) {
        self.await_agreement();
        for range in &Self::own_line(self.nodes.last().unwrap())[8..] {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            for slot in first.parse::<u16>().unwrap()..=last.parse().unwrap() {
                self.move_slot(slot, heir);
            }
        }
        self.await_agreement();
        let (_node, id) = (self.nodes.pop(), self.ids.pop().unwrap());
        for (_, other) in self.running() {
            // Newer servers pass the command on to each other.
            let _ = other.try_run::<()>(&["CLUSTER", "FORGET", &id]);
        }
        self.await_agreement();
    }

    fn add_node(&mut self) {
        let bus = free_port().to_string();
        let options = self.options.iter().map(String::as_str).chain(["--cluster-port", &bus]);
        let node = Redis::start_as(self.flavour, &options.collect::<Vec<_>>());
        node.run::<()>(&["CLUSTER", "SET-CONFIG-EPOCH", &(self.nodes.len() + 1).to_string()]);
        for (_, other) in self.running() {
            other.run::<()>(&["CLUSTER", "MEET", "127.0.0.1", &node.port.to_string(), &bus]);
        }
        self.ids.push(node.run(&["CLUSTER", "MYID"]));
        self.nodes.push(node);
    }

    fn running(&self) -> impl Iterator<Item = (usize, &Redis)> {
        self.nodes.iter().enumerate().filter(|(_, node)| node.process.is_some())
    }

    /// Waits until every running node serves, and all have the same view of roles and slots.
    pub fn await_agreement(&self) {
        let view = |node: &Redis| {
            let nodes: String = node.try_run(&["CLUSTER", "NODES"]).ok()?;
            let role = |line: &str| {
                let fields: Vec<_> =
                    line.split(' ').filter(|field| !field.starts_with('[')).collect();
                [&[fields[0], fields[3]], &fields[8..]].concat().join(" ")
            };
            let mut roles: Vec<_> = nodes.lines().map(role).collect();
            roles.sort();
            let info: String = node.try_run(&["CLUSTER", "INFO"]).ok()?;
            (info.contains("cluster_state:ok") && roles.len() == self.nodes.len()).then_some(roles)
        };
        wait_for("the cluster to agree", || {
            let views: Vec<_> = self.running().map(|(_, node)| view(node)).collect();
            views.iter().all(|view| view.is_some() && *view == views[0])
        });
    }

    /// Puts each node behind a proxy, and waits until no node tells clients of a way round one.
    pub fn hide_behind_proxies(&mut self) {
        self.nodes.iter_mut().filter(|it| it.proxy.is_none()).for_each(Redis::hide_behind_proxy);
        let knows_all = |node: &Redis| {
            let known: String = node.run(&["CLUSTER", "NODES"]);
            self.nodes.iter().all(|other| known.contains(&format!(":{}@", other.public_port())))
        };
        wait_for("the proxies to be known", || self.nodes.iter().all(knows_all));
    }

    pub fn url(&self) -> String {
        self.nodes[0].url()
    }

    /// The running primaries, with or without slots.
    pub fn primaries(&self) -> Vec<usize> {
        let is_primary = |node: &Redis| node.info("role").is_some_and(|role| role == "master");
        self.running().filter(|(_, node)| is_primary(node)).map(|(index, _)| index).collect()
    }

    /// What a running node says of itself in `CLUSTER NODES`.
    fn own_line(node: &Redis) -> Vec<String> {
        let nodes: String = node.run(&["CLUSTER", "NODES"]);
        let line = nodes.lines().find(|line| line.contains("myself")).unwrap();
        line.split(' ').map(Into::into).collect()
    }

    pub fn replica_of(&self, primary: usize) -> usize {
        let follows = |node| Self::own_line(node)[3] == self.ids[primary];
        self.running().find(|(_, node)| follows(node)).expect("the primary has a replica").0
    }

    pub fn slot_of(&self, key: &str) -> u16 {
        self.running().next().unwrap().1.run(&["CLUSTER", "KEYSLOT", key])
    }

    pub fn owner(&self, slot: u16) -> usize {
        let covers = |range: &String| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            matches!((first.parse(), last.parse()), (Ok(first), Ok(last)) if (first..=last).contains(&slot))
        };
        let owns = |node| Self::own_line(node)[8..].iter().any(covers);
        self.running().find(|(_, node)| owns(node)).expect("the slot's owner runs").0
    }

    /// The string keys of all primaries that match a pattern, with their values.
    pub fn strings(&self, pattern: &str) -> BTreeMap<String, String> {
        let mut strings = BTreeMap::new();
        for node in self.primaries().into_iter().map(|index| &self.nodes[index]) {
            let keys: Vec<String> = node.run(&["KEYS", pattern]);
            let mut gets = redis::pipe();
            for key in &keys {
                gets.cmd("ASKING").ignore().get(key);
            }
            if !keys.is_empty() {
                let values: Vec<Option<String>> = gets.query(&mut node.connect().unwrap()).unwrap();
                strings.extend(
                    keys.into_iter().zip(values).filter_map(|(key, value)| Some((key, value?))),
                );
            }
        }
        strings
    }

    /// Makes a primary without slots a replica, as a Cluster does by default.
    pub fn make_replica(&self, node: usize, of: usize) {
        self.nodes[node].run::<()>(&["CLUSTER", "REPLICATE", &self.ids[of]]);
        self.nodes[node].await_copy_of(&self.nodes[of]);
        self.await_agreement();
    }

    /// Moves a slot with its keys.
    pub fn move_slot(&self, slot: u16, to: usize) {
        let from = self.begin_move(slot, to);
        while self.move_keys(slot, from, to, 100) > 0 {}
        self.finish_move(slot, to);
    }

    /// Marks a slot as on its way, and returns its owner.
    pub fn begin_move(&self, slot: u16, to: usize) -> usize {
        let from = self.owner(slot);
        self.set_slot(to, slot, "IMPORTING", from);
        self.set_slot(from, slot, "MIGRATING", to);
        from
    }

    /// Moves up to `count` keys of a slot that is on its way, and returns how many it found.
    pub fn move_keys(&self, slot: u16, from: usize, to: usize, count: usize) -> usize {
        let (from, port) = (&self.nodes[from], self.nodes[to].port.to_string());
        let keys: Vec<String> =
            from.run(&["CLUSTER", "GETKEYSINSLOT", &slot.to_string(), &count.to_string()]);
        if !keys.is_empty() {
            let mut migrate = vec!["MIGRATE", "127.0.0.1", &port, "", "0", "60000", "KEYS"];
            migrate.extend(keys.iter().map(String::as_str));
            from.run::<()>(&migrate);
        }
        keys.len()
    }

    /// Hands over a slot whose keys have all moved.
    pub fn finish_move(&self, slot: u16, to: usize) {
        let others = self.primaries().into_iter().filter(|&primary| primary != to);
        for primary in [to].into_iter().chain(others) {
            self.set_slot(primary, slot, "NODE", to);
        }
    }

    fn set_slot(&self, on: usize, slot: u16, state: &str, node: usize) {
        self.nodes[on].run::<()>(&[
            "CLUSTER",
            "SETSLOT",
            &slot.to_string(),
            state,
            &self.ids[node],
        ]);
    }

    /// The replica gets what the primary has now and nothing later, so `fail_over` loses the rest.
    pub fn hold_back(&self, primary: usize) {
        let replica = &self.nodes[self.replica_of(primary)];
        replica.await_copy_of(&self.nodes[primary]);
        replica.stop_replicating();
    }

    /// Kills a primary, promotes its replica, which it returns, and brings the old one back as a replica.
    pub fn fail_over(&mut self, primary: usize) -> usize {
        let heir = self.promote_replica_of(primary);
        self.nodes[primary].restart();
        self.nodes[primary].await_copy_of(&self.nodes[heir]);
        self.await_agreement();
        heir
    }

    /// The first half of `fail_over`: the old primary stays down.
    pub fn promote_replica_of(&mut self, primary: usize) -> usize {
        let heir = self.replica_of(primary);
        // An heir that has not heard of a moved slot would claim it back, or not claim it.
        if self.nodes[primary].process.is_some() {
            self.await_agreement();
        }
        self.nodes[primary].stop();
        self.nodes[heir].run::<()>(&["CLUSTER", "FAILOVER", "TAKEOVER"]);
        self.nodes[heir].resume_replicating();
        self.await_agreement();
        heir
    }
}
