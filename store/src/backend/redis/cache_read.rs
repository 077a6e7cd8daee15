//! Reads entries with their times to live, for local copies.

use std::time::Duration;

use redis::{Cmd, Value};

use super::Redis;
use super::route::Request;
use crate::protocol::operation::Reading;
use crate::protocol::script::Script;
use crate::{Conflict, Error, RefusalReason};

pub(crate) async fn readings(
    redis: &Redis,
    keys: &[&str],
    with_ttl: bool,
) -> Vec<Result<Result<Reading, Conflict>, Error>> {
    let gets = Gets { keys, each: 1 + usize::from(with_ttl) };
    let mut replies = vec![None; gets.len()];
    let routed = redis.route(&gets, |indexes, reply| replies[indexes[0]] = Some(reply)).await;
    let answer = |replies: &[Option<Value>]| match (replies, &routed) {
        ([Some(text)], _) => Ok(reading(text, &Value::Int(-1))),
        ([Some(text), Some(left)], _) => Ok(reading(text, left)),
        (_, Err(Error::Refused { reason: RefusalReason::WrongType, .. })) => {
            Ok(Err(Conflict::Foreign))
        }
        _ => routed.clone().map(|()| Err(Conflict::Foreign)),
    };
    replies.chunks(gets.each).map(answer).collect()
}

/// Builds a reading from the replies to GET and PTTL.
pub(crate) fn reading(text: &Value, left: &Value) -> Result<Reading, Conflict> {
    let ttl = match left {
        Value::Int(-1) => None,
        Value::Int(ms @ 0..) => Some(Duration::from_millis(ms.unsigned_abs())),
        _ => Some(Duration::ZERO),
    };
    match text {
        Value::Nil => Reading::of(None, ttl),
        Value::BulkString(text) => Reading::of(Some(text), ttl),
        _ => Err(Conflict::Foreign),
    }
}

/// A GET for each key, as MGET would call a key of another type missing, and perhaps a PTTL.
struct Gets<'a> {
    keys: &'a [&'a str],
    each: usize,
}

impl Request for Gets<'_> {
    fn len(&self) -> usize {
        self.keys.len() * self.each
    }

    fn key(&self, index: usize) -> &str {
        self.keys[index / self.each]
    }

    fn take(&self, waiting: &mut [usize]) -> (usize, Cmd) {
        let key = self.key(waiting[0]);
        let mut command = Cmd::with_capacity(2, 4 + key.len());
        command.arg(["GET", "PTTL"][waiting[0] % self.each]).arg(key);
        (1, command)
    }

    fn script(&self) -> Option<&'static Script> {
        None
    }
}
