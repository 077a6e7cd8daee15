//! One Redis node or the primaries of a cluster, behind the few operations that we need.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, bail};
use redis::{Client, Cmd, Connection, ConnectionAddr, FromRedisValue, InfoDict, Value, cmd};

const SLOTS: u16 = 16_384;

pub struct Redis {
    pub url: String,
    /// Each primary's `host:port`.
    pub addresses: Vec<String>,
    /// Rows are hashes.
    pub has_hashes: bool,
    connections: Vec<Connection>,
    slots: Vec<(RangeInclusive<u16>, usize)>,
}

impl Redis {
    pub fn connect(url: &str) -> Result<Self> {
        let client = Client::open(url)?;
        let ConnectionAddr::Tcp(host, port) = client.get_connection_info().addr() else {
            bail!("{url} is not a plain redis:// URL");
        };
        let mut seed = client.get_connection().with_context(|| format!("connecting to {url}"))?;
        let mut ranges = vec![(0..=SLOTS - 1, format!("{host}:{port}"))];
        if cmd("INFO").query::<InfoDict>(&mut seed)?.get("cluster_enabled") == Some(1) {
            let reply: Vec<Vec<Value>> = cmd("CLUSTER").arg("SLOTS").query(&mut seed)?;
            ranges = reply.into_iter().map(slot_range).collect::<Result<_>>()?;
        }
        let mut this = Self {
            url: url.into(),
            addresses: vec![],
            has_hashes: false,
            connections: vec![],
            slots: vec![],
        };
        for (range, address) in ranges {
            let known = this.addresses.iter().position(|known| *known == address);
            this.slots.push((range, known.unwrap_or(this.addresses.len())));
            if known.is_none() {
                this.connections
                    .push(Client::open(format!("redis://{address}"))?.get_connection()?);
                this.addresses.push(address);
            }
        }
        Ok(this)
    }

    /// The index of the primary that holds a key without a hash tag.
    pub fn node_of(&self, key: &str) -> usize {
        let slot = crc16::State::<crc16::XMODEM>::calculate(key.as_bytes()) % SLOTS;
        self.slots.iter().find(|(range, _)| range.contains(&slot)).map_or(0, |&(_, node)| node)
    }

    /// Runs a command on every primary.
    pub fn each<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<Vec<T>> {
        self.connections.iter_mut().map(|node| Ok(command.query(node)?)).collect()
    }

    pub fn get(&mut self, keys: &[String]) -> Result<Vec<Option<String>>> {
        if let [node] = &mut self.connections[..] {
            return Ok(cmd("MGET").arg(keys).query(node)?);
        }
        let mut values = vec![None; keys.len()];
        for node in 0..self.connections.len() {
            let held: Vec<_> =
                (0..keys.len()).filter(|&i| self.node_of(&keys[i]) == node).collect();
            if held.is_empty() {
                continue;
            }
            let mut pipeline = redis::pipe();
            for &i in &held {
                pipeline.get(&keys[i]);
            }
            let replies: Vec<Option<String>> = pipeline.query(&mut self.connections[node])?;
            held.into_iter().zip(replies).for_each(|(i, reply)| values[i] = reply);
        }
        Ok(values)
    }

    /// The fields of each hash, on a single node.
    pub fn get_hashes(&mut self, keys: &[String]) -> Result<Vec<Vec<(String, String)>>> {
        let mut pipeline = redis::pipe();
        Ok(keys
            .iter()
            .fold(&mut pipeline, |pipeline, key| pipeline.hgetall(key))
            .query(&mut self.connections[0])?)
    }

    /// Deletes some keys without hash tags, and all that match a pattern.
    pub fn delete(&mut self, keys: &[String], pattern: &str) -> Result<()> {
        let mut doomed: Vec<Vec<String>> = self.each(cmd("KEYS").arg(pattern))?;
        keys.iter().for_each(|key| doomed[self.node_of(key)].push(key.clone()));
        for (node, keys) in self.connections.iter_mut().zip(doomed) {
            keys.iter().try_for_each(|key| cmd("DEL").arg(key).exec(node))?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        self.each::<()>(cmd("FLUSHALL").arg("SYNC")).map(drop)
    }

    pub fn configure(&mut self, name: &str, value: &str) -> Result<()> {
        self.each::<()>(cmd("CONFIG").arg("SET").arg(name).arg(value)).map(drop)
    }

    pub fn info(&mut self, section: &str) -> Result<Vec<InfoDict>> {
        self.each(cmd("INFO").arg(section))
    }

    pub fn cpu_seconds(&mut self) -> Result<f64> {
        let of =
            |node: &InfoDict| ["used_cpu_user", "used_cpu_sys"].map(|name| node.get::<f64>(name));
        Ok(self.info("cpu")?.iter().flat_map(of).flatten().sum())
    }
}

/// Reads `[first, last, [host, port, ...], replica...]` of a `CLUSTER SLOTS` reply.
fn slot_range(mut reply: Vec<Value>) -> Result<(RangeInclusive<u16>, String)> {
    reply.truncate(3);
    let (first, last, mut primary): (u16, u16, Vec<Value>) =
        redis::from_redis_value(Value::Array(reply))?;
    primary.truncate(2);
    let (host, port): (String, u16) = redis::from_redis_value(Value::Array(primary))?;
    Ok((first..=last, format!("{host}:{port}")))
}
