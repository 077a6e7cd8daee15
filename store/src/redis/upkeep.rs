//! The calls of `upkeep.lua`, and purging.

use std::sync::LazyLock;
use std::time::Duration;

use redis::{Cmd, Value};

use super::Redis;
use super::reading::reading;
use super::route::Request;
use super::script::Script;
use super::slot::sibling;
use crate::entry::lease_tail;
use crate::store::Each;
use crate::upkeep::{Done, Reading, Upkeep};
use crate::write::millis;
use crate::{Conflict, Layout};

static UPKEEP: LazyLock<Script> = LazyLock::new(|| {
    Script::new(concat!(include_str!("order.lua"), include_str!("upkeep.lua")).into())
});

impl Redis {
    pub(crate) async fn upkeep(&self, layout: Layout, upkeep: Upkeep, keys: &[&str]) -> Each<Done> {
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
        self.route(&Calls { layout, upkeep, keys }, absorb).await?;
        Ok(answers)
    }
}

struct Calls<'a> {
    layout: Layout,
    upkeep: Upkeep,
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
        let (action, token, ttl, window) = match self.upkeep {
            Upkeep::Lease { token, ttl, window } => ("lease", token, ttl, window),
            Upkeep::Release { token } => ("release", token, none, none),
            Upkeep::Deny { token, ttl } => ("deny", token, ttl, none),
            Upkeep::Evict { ttl } => ("evict", 0, ttl, none),
            Upkeep::Purge => {
                command
                    .arg("DEL")
                    .arg(key)
                    .arg((self.layout != Layout::Entry).then(|| sibling(key)));
                return (1, command);
            }
        };
        command.arg("EVALSHA").arg(&UPKEEP.sha).arg(1).arg(key).arg(action).arg(lease_tail(token));
        command.arg(millis(ttl)).arg(window.as_millis() as u64);
        (1, command)
    }

    fn script(&self) -> Option<&'static Script> {
        (!matches!(self.upkeep, Upkeep::Purge)).then(|| &*UPKEEP)
    }

    fn is_write(&self) -> bool {
        matches!(self.upkeep, Upkeep::Evict { .. } | Upkeep::Purge)
    }
}
