//! Reads and changes the hashes of a [`HoldTable`].

use std::collections::BTreeMap;
use std::sync::LazyLock;

use redis::Value;

use super::Redis;
use super::bulk::Bulk;
use crate::metadata::{FieldSwap, HoldTable};
use crate::protocol::script::Script;
use crate::{Error, Version};

static SWAP: LazyLock<Script> = LazyLock::new(|| {
    let text = concat!(
        include_str!("../../protocol/lua/need.lua"),
        include_str!("../../protocol/lua/swap.lua")
    );
    Script::new(text.into())
});

const SWAPS_IN_A_CALL: usize = 256;

pub(crate) async fn read(
    redis: &Redis,
    table: &HoldTable,
    fields: &[&str],
) -> Result<Vec<Option<String>>, Error> {
    let mut by_bucket = BTreeMap::<u8, Vec<usize>>::new();
    for (index, field) in fields.iter().enumerate() {
        by_bucket.entry(HoldTable::bucket_of(field)).or_default().push(index);
    }
    let keys: Vec<_> = by_bucket.keys().map(|&bucket| table.bucket_key(bucket)).collect();
    let members: Vec<_> = by_bucket.into_values().collect();
    let command = |taken: &[usize]| {
        let mut command = redis::cmd("HMGET");
        command.arg(&keys[taken[0]]);
        for &index in &members[taken[0]] {
            command.arg(fields[index]);
        }
        command
    };
    let mut values = vec![None; fields.len()];
    let absorb = |taken: &[usize], reply: Value| {
        let found: Vec<Option<String>> = redis::from_redis_value(reply).unwrap_or_default();
        for (&index, value) in members[taken[0]].iter().zip(found) {
            values[index] = value.filter(|value| !value.is_empty());
        }
    };
    redis.route(&Bulk { keys: &keys, most: 1, script: None, command }, absorb).await?;
    Ok(values)
}

pub(crate) async fn read_bucket(
    redis: &Redis,
    table: &HoldTable,
    bucket: u8,
) -> Result<Vec<(String, String)>, Error> {
    let key = table.bucket_key(bucket);
    let reply = redis.call(&key, redis::cmd("HGETALL").arg(&key)).await?;
    let mut fields: Vec<(String, String)> = redis::from_redis_value(reply).unwrap_or_default();
    fields.retain(|(_, value)| !value.is_empty());
    Ok(fields)
}

pub(crate) async fn swap(
    redis: &Redis,
    table: &HoldTable,
    swaps: &[FieldSwap],
) -> Result<Vec<bool>, Error> {
    let counts_key = table.counts_key();
    let command = |taken: &[usize]| {
        let bucket = |index: usize| HoldTable::bucket_of(&swaps[index].field);
        let mut command = redis::cmd("EVALSHA");
        command.arg(&SWAP.sha).arg(1 + taken.len()).arg(&counts_key);
        for &index in taken {
            command.arg(table.bucket_key(bucket(index)));
        }
        command.arg(Version::from(0).to_string());
        for &index in taken {
            let FieldSwap { field, old, new } = &swaps[index];
            let [old, new] = [old, new].map(|value| value.as_deref().unwrap_or_default());
            command.arg(bucket(index)).arg(field).arg(old).arg(new);
        }
        command
    };
    let mut are_made = vec![false; swaps.len()];
    let absorb = |taken: &[usize], reply: Value| {
        let answers: Vec<bool> = redis::from_redis_value(reply).unwrap_or_default();
        for (&index, is_made) in taken.iter().zip(answers) {
            are_made[index] = is_made;
        }
    };
    let keys = &vec![counts_key.as_str(); swaps.len()];
    redis
        .route(&Bulk { keys, most: SWAPS_IN_A_CALL, script: Some(&SWAP), command }, absorb)
        .await?;
    Ok(are_made)
}
