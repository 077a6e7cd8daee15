//! The memory backend behind a network that can fail. [`crate::simulation`] describes the behaviour.

mod checkpoint;
mod connection;
mod network;
mod server;
mod watermark;

pub(crate) use self::checkpoint::SimulatedLease;
pub(crate) use self::connection::{Connection, ProcessState};
pub use self::network::Faults;
pub(crate) use self::network::Network;
pub use self::server::{ChangeCause, DirectWrites, KeyChange};
