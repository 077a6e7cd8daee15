//! Seeded records, shaped like those of Debezium's PostgreSQL connector.

mod avro;
mod changes;
mod encoder;
mod rows;

pub use avro::avro_schemas;
pub use changes::{Change, Op, Plan, generate, marker_id};
pub use encoder::Encoder;
pub use rows::{Columns, Row, is_text};

/// What every contender puts before a row's id to make its Redis key.
pub const KEY_PREFIX: &str = "shop:item:v1:";

pub fn redis_key(id: u32) -> String {
    format!("{KEY_PREFIX}{id}")
}
