//! Schemas from a registry.

mod access;
mod lookups;
mod outages;
mod server;

use ifnewer_connectors::{Debezium, DecodeError};

use crate::support::fixtures::{self, BASIC, Framing};

#[track_caller]
fn assert_works(connector: &mut Debezium) {
    fixtures::assert_same_as_json(BASIC, Framing::Prefix(4), connector);
}

/// Returns the cause.
#[track_caller]
fn assert_unavailable(connector: &mut Debezium) -> String {
    match fixtures::records(BASIC, Framing::Prefix(4))[0].decode(connector) {
        Err(DecodeError::Unavailable(cause)) => cause,
        other => panic!("no outage: {other:?}"),
    }
}
