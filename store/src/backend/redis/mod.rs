//! The Redis backend. It routes commands itself, because the client library can neither pipeline
//! across slots nor be kept from resending a command in silence.
//!
//! [`Redis`] is only that router. Each kind of request is a module of functions that use it.

pub(crate) mod bounded;
pub(crate) mod bulk;
pub(crate) mod cache_read;
pub(crate) mod channel;
pub(crate) mod checkpoint;
mod connection;
pub(crate) mod eviction;
pub(crate) mod guard;
pub(crate) mod hold_table;
pub(crate) mod operation;
pub(crate) mod permissions;
pub(crate) mod read;
mod route;
pub(crate) mod scan;
pub(crate) mod transaction;

pub(crate) use self::channel::Subscriber;
pub(crate) use self::checkpoint::CheckpointLease;
use self::connection::dialer::Dialer;
use self::connection::discovery::Discovery;
pub use self::connection::options::{RedisOptions, SentinelOptions};
pub use self::eviction::Eviction;
pub use self::permissions::MissingPermission;
pub(crate) use self::scan::Cursor;
use crate::Error;

pub(crate) struct Redis {
    discovery: Discovery,
}

impl Redis {
    pub(crate) fn new(options: &RedisOptions) -> Result<Self, Error> {
        Ok(Self { discovery: Discovery::new(Dialer::new(options)?)? })
    }

    pub(crate) async fn ping(&self) -> Result<(), Error> {
        let topology = self.discovery.confirmed().await?;
        for node in topology.primaries() {
            let reply = node.query::<()>(&redis::cmd("PING")).await;
            reply.inspect_err(|_| self.discovery.forget(&topology))?;
        }
        Ok(())
    }
}
