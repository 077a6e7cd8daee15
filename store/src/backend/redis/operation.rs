//! The calls of `operation.lua`, and purging.

use std::sync::LazyLock;
use std::time::Duration;

use redis::{Cmd, Value};

use super::Redis;
use super::cache_read::reading;
use super::route::Request;
use crate::error::Each;
use crate::metadata::sibling;
use crate::protocol::operation::{CacheOperation, Done, Reading};
use crate::protocol::script::Script;
use crate::{Conflict, Layout};
use ifnewer_core::entry::lease_tail;
use ifnewer_core::write::millis;

static OPERATION: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        concat!(
            include_str!("../../protocol/lua/order.lua"),
            include_str!("../../protocol/lua/operation.lua")
        )
        .into(),
    )
});

pub(crate) async fn operate(
    redis: &Redis,
    layout: Layout,
    operation: CacheOperation,
    keys: &[&str],
) -> Each<Done> {
    let mut answers: Vec<_> = keys.iter().map(|_| Err(Conflict::Foreign)).collect();
    let absorb = |indexes: &[usize], reply: Value| {
        answers[indexes[0]] = match (&reply, reply.as_sequence()) {
            (Value::Int(count), _) => Ok((*count > 0, Reading::default())),
            (_, Some([is_done, text, left])) => {
                reading(text, left).map(|before| (*is_done == Value::Int(1), before))
            }
            _ => Err(Conflict::Foreign),
        };
    };
    redis.route(&Calls { layout, operation, keys }, absorb).await?;
    Ok(answers)
}

struct Calls<'a> {
    layout: Layout,
    operation: CacheOperation,
    keys: &'a [&'a str],
}

impl Request for Calls<'_> {
    fn len(&self) -> usize {
        self.keys.len()
    }

    fn key(&self, index: usize) -> &str {
        self.keys[index]
    }

    fn take(&self, waiting: &mut [usize]) -> (usize, Cmd) {
        let (key, none, mut command) = (self.keys[waiting[0]], Duration::ZERO, Cmd::new());
        let (action, token, ttl, window) = match self.operation {
            CacheOperation::Lease { token, ttl, window } => ("lease", token, ttl, window),
            CacheOperation::Release { token } => ("release", token, none, none),
            CacheOperation::Deny { token, ttl } => ("deny", token, ttl, none),
            CacheOperation::Evict { ttl } => ("evict", 0, ttl, none),
            CacheOperation::Purge => {
                command.arg("DEL").arg(key).arg(self.layout.has_sibling().then(|| sibling(key)));
                return (1, command);
            }
        };
        command
            .arg("EVALSHA")
            .arg(&OPERATION.sha)
            .arg(1)
            .arg(key)
            .arg(action)
            .arg(lease_tail(token));
        command.arg(millis(ttl)).arg(window.as_millis() as u64);
        (1, command)
    }

    fn script(&self) -> Option<&'static Script> {
        (!matches!(self.operation, CacheOperation::Purge)).then(|| &*OPERATION)
    }

    fn is_write(&self) -> bool {
        self.operation.is_removal()
    }
}
