//! Plain commands over many keys: counters, sizes and removal.

use std::sync::LazyLock;
use std::time::Duration;

use redis::{Cmd, Value};

use super::Redis;
use super::route::Request;
use super::script::Script;
use crate::write::millis;
use crate::{Error, Footprint};

static FOOTPRINT: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("footprint.lua").into()));

/// One command for every `most` keys of a slot, which `command` makes from their indexes.
struct Bulk<'a, K, F> {
    keys: &'a [K],
    most: usize,
    script: Option<&'static Script>,
    command: F,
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

impl Redis {
    pub(crate) async fn key_count(&self) -> Result<u64, Error> {
        let (topology, mut count) = (self.discovery.current().await?, 0);
        for node in topology.primaries() {
            let own = node.query::<u64>(&redis::cmd("DBSIZE")).await;
            count += own.inspect_err(|_| self.discovery.forget(&topology))?;
        }
        Ok(count)
    }

    pub(crate) async fn footprints(&self, keys: &[&str]) -> Result<Vec<Option<Footprint>>, Error> {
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
                footprints[at] =
                    Some(Footprint { bytes: size.unsigned_abs(), has_value: size > 0 });
            }
        };
        self.route(&Bulk { keys, most: 128, script: Some(&FOOTPRINT), command }, absorb).await?;
        Ok(footprints)
    }

    pub(crate) async fn discard(
        &self,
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
        self.route(&Bulk { keys, most, script: None, command }, absorb).await?;
        Ok(count)
    }

    /// The fields of all these hashes.
    pub(crate) async fn counts(&self, keys: &[String]) -> Result<Vec<(String, u64)>, Error> {
        let command = |taken: &[usize]| redis::cmd("HGETALL").arg(&keys[taken[0]]).clone();
        let mut counts = Vec::new();
        let absorb = |_: &[usize], reply: Value| {
            counts.extend(redis::from_redis_value::<Vec<(String, u64)>>(reply).unwrap_or_default());
        };
        self.route(&Bulk { keys, most: 1, script: None, command }, absorb).await?;
        Ok(counts)
    }

    pub(crate) async fn add_counts(
        &self,
        key: &str,
        counts: &[(String, u64)],
        ttl: Duration,
    ) -> Result<(), Error> {
        let command = |taken: &[usize]| match counts.get(taken[0]) {
            Some(count) => redis::cmd("HINCRBY").arg(key).arg(count).clone(),
            None => redis::cmd("PEXPIRE").arg(key).arg(millis(ttl)).clone(),
        };
        let keys = &vec![key; counts.len() + 1];
        self.route(&Bulk { keys, most: 1, script: None, command }, |_, _| {}).await
    }
}
