//! The Redis backend. It routes commands itself, because the client library can neither pipeline
//! across slots nor be kept from resending a command in silence.

mod guard;
mod node;
mod read;
mod route;
mod scan;
mod script;
mod slot;
mod topology;

pub(crate) use self::scan::Cursor;
use self::topology::Discovery;
use crate::Error;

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
}
