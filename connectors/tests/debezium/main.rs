//! The Debezium connector, through the crate's public API.

mod avro;
mod declaration;
mod envelopes;
mod keys;
mod limits;
mod mongodb;
mod placeholders;
mod positions;
mod registry;
mod shapes;
mod support;
mod types;
mod version_column;
