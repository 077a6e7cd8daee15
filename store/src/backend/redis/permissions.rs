//! Compares the user's ACL with the permissions that docs/redis.md lists for the consumer.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use super::Redis;
use super::connection::node::Node;
use crate::protocol::script::Script;
use crate::{Error, Layout};
use ifnewer_core::escape_pattern;

static PERMISSIONS: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("../../protocol/lua/permissions.lua").into()));

// Each is an ACL's name for a command, and arguments that it takes. `KEY` stands for a key.
const ALWAYS: &[&str] = &[
    "ping",
    "info",
    "script|load text",
    "scan 0",
    "get KEY",
    "getrange KEY 0 0",
    "mget KEY",
    "exists KEY",
    "type KEY",
    "pttl KEY",
    "set KEY value",
    "mset KEY value",
    "del KEY",
    "pexpire KEY 1",
    "hget KEY field",
    "hmget KEY field",
    "hgetall KEY",
    "hset KEY field value",
];
const FOR_CLUSTERS: &[&str] = &["cluster|slots", "cluster|nodes", "cluster|info", "asking"];
const FOR_REPLICAS: &[&str] = &["wait 0 0"];
const OPTIONAL: &[&str] =
    &["dbsize", "memory|usage KEY", "unlink KEY", "watch KEY", "multi", "exec"];

/// A permission that the consumer needs, and that its Redis user lacks.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct MissingPermission {
    /// The rule of `ACL SETUSER` that grants it, such as `+hlen` or `~shop:order:v1:*`.
    pub rule: String,
    /// Only direct writes, counting keys and retiring a key version need it.
    pub is_optional: bool,
}

impl MissingPermission {
    fn required(rule: String) -> Self {
        Self { rule, is_optional: false }
    }
}

/// What is missing on any primary, as each has an ACL of its own. `keys` are samples, each with
/// the ACL pattern that covers it.
pub(crate) async fn missing_permissions(
    redis: &Redis,
    layout: Layout,
    keys: &[(String, String)],
    channel: Option<&str>,
) -> Result<Vec<MissingPermission>, Error> {
    let topology = redis.discovery.current().await?;
    let groups = [
        (ALWAYS, true),
        (OPTIONAL, true),
        (layout.format().extra_commands(), true),
        (FOR_CLUSTERS, topology.is_cluster()),
        (FOR_REPLICAS, redis.discovery.dialer.options.wait_replicas > 0),
    ];
    let needed = groups.into_iter().filter(|(_, is_needed)| *is_needed);
    let commands: Vec<_> = needed.flat_map(|(commands, _)| commands).copied().collect();

    let mut missing = BTreeSet::new();
    for node in topology.primaries() {
        for (key, pattern) in keys {
            missing.extend(missing_for_key(node, &commands, key, pattern).await?);
        }
        if let Some(channel) = channel
            && permitted(node, &["publish KEY message"], channel).await? == [false]
        {
            let rules = format!("+publish &{}", escape_pattern(channel));
            missing.insert(MissingPermission::required(rules));
        }
    }
    Ok(missing.into_iter().collect())
}

async fn missing_for_key(
    node: &Node,
    commands: &[&str],
    key: &str,
    pattern: &str,
) -> Result<Vec<MissingPermission>, Error> {
    let answers = commands.iter().zip(permitted(node, commands, key).await?);
    let mut denied: Vec<_> =
        answers.filter(|(_, is_permitted)| !is_permitted).map(|(it, _)| *it).collect();
    let mut missing = Vec::new();
    // If no command may write the key, then the ACL may lack the key and not the commands.
    if ["set KEY value", "mset KEY value", "del KEY"].iter().all(|write| denied.contains(write)) {
        missing.push(MissingPermission::required(format!("~{pattern}")));
        if commands.iter().all(|command| denied.contains(command) || !command.contains("KEY")) {
            denied.retain(|command| !command.contains("KEY"));
        }
    }
    for command in denied {
        let name = command.split(' ').next().unwrap_or_default();
        let is_optional = OPTIONAL.contains(&command);
        missing.push(MissingPermission { rule: format!("+{name}"), is_optional });
    }
    Ok(missing)
}

async fn permitted(node: &Node, commands: &[&str], key: &str) -> Result<Vec<bool>, Error> {
    let mut call = redis::cmd("EVALSHA");
    call.arg(&PERMISSIONS.sha).arg(0);
    for command in commands {
        let words = command.split([' ', '|']).map(|word| if word == "KEY" { key } else { word });
        call.arg(serde_json::Value::from_iter(words).to_string());
    }
    let reply = node.invoke(&PERMISSIONS, &call).await?;
    redis::from_redis_value(reply).map_err(|error| node.refused(error.to_string()))
}
