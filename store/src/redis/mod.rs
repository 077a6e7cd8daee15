//! The Redis backend. It routes commands itself, because the client library can neither pipeline
//! across slots nor be kept from resending a command in silence.

mod attempts;
mod bulk;
mod channel;
mod checkpoint;
mod dialer;
mod discovery;
mod eviction;
mod guard;
mod info;
mod node;
mod options;
mod read;
mod reading;
mod route;
mod scan;
mod script;
mod slot;
mod topology;
mod upkeep;

pub(crate) use self::channel::Subscriber;
pub(crate) use self::checkpoint::Hold;
use self::dialer::Dialer;
use self::discovery::Discovery;
pub use self::eviction::Eviction;
pub use self::options::{RedisOptions, SentinelOptions};
pub(crate) use self::scan::Cursor;
pub(crate) use self::slot::sibling_of;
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
