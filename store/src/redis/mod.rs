//! The Redis backend. It routes commands itself, because the client library can neither pipeline
//! across slots nor be kept from resending a command in silence.

mod guard;
mod node;
mod route;
mod scan;
mod topology;

use std::time::Duration;

use redis::Value;

use self::route::Request;
pub(crate) use self::scan::Cursor;
use self::topology::Discovery;
use crate::{Conflict, Entry, Error};

pub(crate) struct Redis {
    discovery: Discovery,
}

impl Redis {
    pub(crate) fn new(url: &str) -> Result<Self, Error> {
        Ok(Self { discovery: Discovery::new(url)? })
    }

    pub(crate) async fn ping(&self) -> Result<(), Error> {
        let topology = self.discovery.current().await?;
        for node in topology.primaries() {
            let reply = node.query::<()>(&redis::cmd("PING")).await;
            reply.inspect_err(|_| self.discovery.forget(&topology))?;
        }
        Ok(())
    }

    pub(crate) async fn read(
        &self,
        keys: &[&str],
    ) -> Result<Vec<Result<Option<Entry>, Conflict>>, Error> {
        let mut entries = vec![Ok(None); keys.len()];
        let absorb = |indexes: &[usize], reply: Value| {
            for (&index, value) in indexes.iter().zip(reply.as_sequence().unwrap_or_default()) {
                if let Value::BulkString(text) = value {
                    entries[index] = Entry::parse(text).map(Some);
                }
            }
        };
        self.route(&Plain { command: "MGET", keys }, absorb).await?;
        Ok(entries)
    }

    pub(crate) async fn time_to_live(&self, key: &str) -> Result<Option<Duration>, Error> {
        let mut left = None;
        let absorb = |_: &[usize], reply| {
            if let Value::Int(ms) = reply {
                left = u64::try_from(ms).ok().map(Duration::from_millis);
            }
        };
        self.route(&Plain { command: "PTTL", keys: &[key] }, absorb).await?;
        Ok(left)
    }
}

/// A command whose arguments are its keys.
struct Plain<'a> {
    command: &'static str,
    keys: &'a [&'a str],
}

impl Request for Plain<'_> {
    fn len(&self) -> usize {
        self.keys.len()
    }

    fn key(&self, index: usize) -> &str {
        self.keys[index]
    }

    fn take(&self, waiting: &mut [usize]) -> (usize, redis::Cmd) {
        let taken = waiting.len().min(256);
        let mut command = redis::cmd(self.command);
        for &index in &waiting[..taken] {
            command.arg(self.keys[index]);
        }
        (taken, command)
    }
}
