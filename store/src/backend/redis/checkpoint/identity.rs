//! Whether a primary still has every write that it has taken.

use std::fmt;

use xxhash_rust::xxh3::xxh3_64;

use crate::Error;
use crate::backend::redis::connection::info::Info;
use crate::backend::redis::connection::node::Node;

const FLUSHES: [&str; 2] = ["cmdstat_flushall", "cmdstat_flushdb"];
/// These commands give a primary slots without their keys, as in the repair of a broken Cluster.
const TAKINGS: [&str; 2] = ["cmdstat_cluster|addslots", "cmdstat_cluster|addslotsrange"];

/// What a primary says about its past.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Identity {
    /// Changes with a restart and a failover, and in a Cluster with a flush. It also changes when
    /// the primary gets its first replica, which a node that has given up its slots becomes.
    pub server: u64,
    /// Changes with a restart, and in a Cluster with a flush and when it takes slots without keys.
    run: u64,
    /// How many bytes it has received as a replica. `None` if it is a promoted replica.
    replicated: Option<u64>,
}

impl Identity {
    /// `calls` are the command statistics of a Cluster's member.
    pub(super) fn of(node: &Node, info: &Info, calls: Option<&Info>) -> Self {
        let run_id = info.get("run_id").unwrap_or_default();
        let replication_id = info.get("master_replid").unwrap_or_default();
        // A flush must be noticed even just after the checkpoints' slot has left the node.
        let flushes = calls.map(|calls| counts(calls, FLUSHES) + &node.address.to_string());
        let flushes = flushes.unwrap_or_default();
        let takings = calls.map(|calls| counts(calls, TAKINGS)).unwrap_or_default();
        let is_promoted = info.get("second_repl_offset") != Some("-1");
        let replicated = info.get("total_net_repl_input_bytes").and_then(|it| it.parse().ok());
        Self {
            server: xxh3_64(format!("{run_id}{replication_id}{flushes}").as_bytes()),
            run: xxh3_64(format!("{run_id}{flushes} {takings}").as_bytes()),
            replicated: replicated.filter(|_| !is_promoted),
        }
    }

    /// Whether this is the primary that `earlier` was, and has been no replica in between.
    pub(super) fn continues(&self, earlier: &Self) -> bool {
        let has_copied_nothing = self.replicated.is_some() && self.replicated == earlier.replicated;
        self.run == earlier.run && (self.server == earlier.server || has_copied_nothing)
    }

    /// Whether this member of a Cluster has joined it since it started, and has got all its slots
    /// and keys by migration. Then it cannot have lost any.
    pub(super) async fn is_untouched(&self, node: &Node) -> Result<bool, Error> {
        let loaded = node.info(Some("persistence")).await?;
        let calls = node.info(Some("commandstats")).await?;
        let cluster = Info(node.query(redis::cmd("CLUSTER").arg("INFO")).await?);
        // A member that restarts knows the others, so it is introduced to none.
        let meetings = ["cluster_stats_messages_meet_sent", "cluster_stats_messages_meet_received"];
        Ok(self.replicated == Some(0)
            && loaded.get("rdb_last_load_keys_loaded") == Some("0")
            && FLUSHES.iter().chain(&TAKINGS).all(|command| calls.get(command).is_none())
            && meetings.iter().any(|count| cluster.get(count).is_some()))
    }

    /// Reads the text that `Display` writes.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let [server, run, replicated] = text.split('/').collect::<Vec<_>>()[..] else {
            return None;
        };
        let (server, run) = (server.parse().ok()?, run.parse().ok()?);
        Some(Self { server, run, replicated: replicated.parse().ok() })
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}/", self.server, self.run)?;
        self.replicated.map_or(Ok(()), |bytes| write!(formatter, "{bytes}"))
    }
}

/// How often each of these commands was called.
fn counts(calls: &Info, commands: [&str; 2]) -> String {
    commands.into_iter().filter_map(|command| calls.get(command)?.split(',').next()).collect()
}
