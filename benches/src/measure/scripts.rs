//! How long script calls hold Redis, from its slow log and command statistics.
//!
//! Both count wall time, so a call during which Redis lost its core counts in full.

use anyhow::Result;
use redis::{Value, cmd, from_redis_value_ref};

use crate::{results::Scripts, servers::redis::Redis};

const COMMANDS: [&str; 3] = ["evalsha", "eval", "fcall"];
/// Shorter calls are not logged, so that logging costs nothing to speak of.
pub const LOGGED_FROM_MS: f64 = 1.0;
pub const LONG_MS: f64 = 2.0;

pub fn reset(redis: &mut Redis) -> Result<()> {
    redis.configure("slowlog-log-slower-than", &(LOGGED_FROM_MS * 1e3).to_string())?;
    redis.configure("slowlog-max-len", "100000")?;
    redis.each::<()>(cmd("SLOWLOG").arg("RESET"))?;
    redis.each::<()>(cmd("CONFIG").arg("RESETSTAT")).map(drop)
}

/// The calls since [`reset`], if there were any.
pub fn read(redis: &mut Redis) -> Result<Option<Scripts>> {
    let (mut calls, mut micros) = (0.0, 0.0);
    for node in redis.info("commandstats")? {
        for stats in
            COMMANDS.iter().filter_map(|name| node.get::<String>(&format!("cmdstat_{name}")))
        {
            let field =
                |name| stats.split(',').find_map(|field| field.strip_prefix(name)?.parse().ok());
            calls += field("calls=").unwrap_or(0.0);
            micros += field("usec=").unwrap_or(0.0);
        }
    }
    let mut logged_ms = Vec::new();
    for entry in redis.each::<Vec<Vec<Value>>>(cmd("SLOWLOG").arg("GET").arg(-1))?.concat() {
        let [_, _, micros, Value::Array(arguments), ..] = &entry[..] else { continue };
        if COMMANDS
            .contains(&from_redis_value_ref::<String>(&arguments[0])?.to_lowercase().as_str())
        {
            logged_ms.push(from_redis_value_ref::<f64>(micros)? / 1e3);
        }
    }
    Ok((calls > 0.0).then(|| Scripts {
        calls: calls as u64,
        mean_ms: micros / calls / 1e3,
        long_calls: logged_ms.iter().filter(|&&ms| ms > LONG_MS).count() as u64,
        longest_ms: logged_ms.into_iter().reduce(f64::max),
    }))
}
