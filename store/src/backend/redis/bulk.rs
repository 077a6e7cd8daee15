//! Plain commands over many keys: counters, sizes and removal.

use std::sync::LazyLock;
use std::time::Duration;

use redis::{Cmd, Value};

use super::Redis;
use super::route::Request;
use crate::backend::redis::read::fieldless_rows;
use crate::protocol::script::Script;
use crate::{Error, Footprint, Layout};
use ifnewer_core::Keyspace;
use ifnewer_core::write::millis;

static FOOTPRINT: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("../../protocol/lua/footprint.lua").into()));
static COUNTS: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        concat!(
            include_str!("../../protocol/lua/need.lua"),
            include_str!("../../protocol/lua/counts.lua")
        )
        .into(),
    )
});

/// One command for every `most` keys of a slot, which `command` makes from their indexes.
pub(super) struct Bulk<'a, K, F> {
    pub keys: &'a [K],
    pub most: usize,
    pub script: Option<&'static Script>,
    pub command: F,
}

impl<K: AsRef<str> + Sync, F: Fn(&[usize]) -> Cmd + Sync> Request for Bulk<'_, K, F> {
    fn len(&self) -> usize {
        self.keys.len()
    }

    fn key(&self, index: usize) -> &str {
        self.keys[index].as_ref()
    }

    fn take(&self, waiting: &mut [usize]) -> (usize, Cmd) {
        let taken = waiting.len().min(self.most);
        (taken, (self.command)(&waiting[..taken]))
    }

    fn script(&self) -> Option<&'static Script> {
        self.script
    }
}

pub(crate) async fn key_count(redis: &Redis) -> Result<u64, Error> {
    let (topology, mut count) = (redis.discovery.current().await?, 0);
    for node in topology.primaries() {
        let own = node.query::<u64>(&redis::cmd("DBSIZE")).await;
        count += own.inspect_err(|_| redis.discovery.forget(&topology))?;
    }
    Ok(count)
}

pub(crate) async fn footprints(
    redis: &Redis,
    keys: &[&str],
) -> Result<Vec<Option<Footprint>>, Error> {
    let command = |taken: &[usize]| {
        let mut command = redis::cmd("EVALSHA");
        command.arg(&FOOTPRINT.sha).arg(taken.len());
        taken.iter().for_each(|&at| _ = command.arg(keys[at]));
        command
    };
    let mut footprints = vec![None; keys.len()];
    let absorb = |indexes: &[usize], reply| {
        let sizes: Vec<i64> = redis::from_redis_value(reply).unwrap_or_default();
        for (&at, size) in indexes.iter().zip(sizes).filter(|(_, size)| *size != 0) {
            footprints[at] = Some(Footprint {
                bytes: size.unsigned_abs(),
                has_value: size > 0,
                is_whole_row: false,
            });
        }
    };
    redis.route(&Bulk { keys, most: 128, script: Some(&FOOTPRINT), command }, absorb).await?;

    let mut siblings = Vec::new();
    for (key, footprint) in keys.iter().zip(&mut footprints) {
        if let (Some(row), Some(footprint @ Footprint { has_value: true, .. })) =
            (Keyspace::sibling_of(key), footprint)
        {
            siblings.push((row, footprint));
        }
    }
    let rows: Vec<_> = siblings.iter().map(|(row, _)| *row).collect();
    for &layout in Layout::ALL.iter().filter(|layout| layout.format().has_rows_without_keys()) {
        let lives = fieldless_rows(redis, layout, &rows).await?;
        for ((_, footprint), life) in siblings.iter_mut().zip(lives) {
            footprint.is_whole_row |= life.is_some();
        }
    }
    Ok(footprints)
}

pub(crate) async fn discard(
    redis: &Redis,
    keys: &[&str],
    after: Option<Duration>,
) -> Result<u64, Error> {
    let command = |taken: &[usize]| {
        let mut command = redis::cmd(if after.is_some() { "PEXPIRE" } else { "UNLINK" });
        taken.iter().for_each(|&at| _ = command.arg(keys[at]));
        command.arg(after.map(|after| (millis(after), "LT")));
        command
    };
    let (most, mut count) = (if after.is_some() { 1 } else { 256 }, 0);
    let absorb = |_: &[usize], reply| count += redis::from_redis_value(reply).unwrap_or(0_u64);
    redis.route(&Bulk { keys, most, script: None, command }, absorb).await?;
    Ok(count)
}

/// The fields of all these hashes.
pub(crate) async fn counts(redis: &Redis, keys: &[String]) -> Result<Vec<(String, u64)>, Error> {
    let command = |taken: &[usize]| redis::cmd("HGETALL").arg(&keys[taken[0]]).clone();
    let mut counts = Vec::new();
    let absorb = |_: &[usize], reply: Value| {
        counts.extend(redis::from_redis_value::<Vec<(String, u64)>>(reply).unwrap_or_default());
    };
    redis.route(&Bulk { keys, most: 1, script: None, command }, absorb).await?;
    Ok(counts)
}

pub(crate) async fn add_counts(
    redis: &Redis,
    key: &str,
    counts: &[(String, u64)],
    ttl: Duration,
) -> Result<(), Error> {
    let command = |_: &[usize]| {
        let mut command = redis::cmd("EVALSHA");
        command.arg(&COUNTS.sha).arg(1).arg(key).arg(millis(ttl)).arg(counts);
        command
    };
    redis.route(&Bulk { keys: &[key], most: 1, script: Some(&COUNTS), command }, |_, _| {}).await
}

/// The string at `key`.
pub(crate) async fn text(redis: &Redis, key: &str) -> Result<Option<Vec<u8>>, Error> {
    let reply = redis.call(key, redis::cmd("GET").arg(key)).await?;
    Ok(redis::from_redis_value(reply).unwrap_or_default())
}

/// Replaces each key with its text, which expires after `ttl`.
pub(crate) async fn set_texts(
    redis: &Redis,
    keys: &[String],
    texts: &[String],
    ttl: Duration,
) -> Result<(), Error> {
    let command = |taken: &[usize]| {
        let mut command = redis::cmd("SET");
        command.arg(&keys[taken[0]]).arg(&texts[taken[0]]).arg("PX").arg(millis(ttl));
        command
    };
    redis.route(&Bulk { keys, most: 1, script: None, command }, |_, _| {}).await
}
