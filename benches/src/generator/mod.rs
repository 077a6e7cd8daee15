//! Seeded records, shaped like those of Debezium's PostgreSQL connector.

mod avro;
mod changes;
mod encoder;
mod keys;
mod rows;

pub use avro::avro_schemas;
pub use changes::{Change, Op, Plan, generate};
pub use encoder::Encoder;
pub use keys::{KEY_PREFIX, marker_ids, redis_key};
pub use rows::{Columns, Row, is_text};
