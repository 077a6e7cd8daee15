//! A row's key in Kafka and in Redis, and the partition to which Debezium's producer sends it.

use std::io::Write as _;

use rand::{Rng, SeedableRng, rngs::SmallRng};

use super::{avro, encoder::KEY_SCHEMA};
use crate::workload::{Format, Shape, Table};

/// What every contender puts before a row's id to make its Redis key.
pub const KEY_PREFIX: &str = "shop:item:v1:";

pub fn redis_key(shape: &Shape, id: u32) -> String {
    match shape.table {
        Table::UuidKeys => format!("{KEY_PREFIX}{}", uuid(id)),
        _ => format!("{KEY_PREFIX}{id}"),
    }
}

fn uuid(id: u32) -> String {
    let hex = format!("{:032x}", SmallRng::seed_from_u64(id.into()).random::<u128>());
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

pub fn write_kafka_key(out: &mut Vec<u8>, shape: &Shape, id: u32) {
    out.clear();
    let written = match (shape.format, shape.table) {
        (Format::Avro, _) => return avro::write_key(out, id),
        (Format::Inline, _) => write!(out, r#"{{"schema":{KEY_SCHEMA},"payload":{{"id":{id}}}}}"#),
        (_, Table::UuidKeys) => write!(out, r#"{{"id":"{}"}}"#, uuid(id)),
        _ => write!(out, r#"{{"id":{id}}}"#),
    };
    written.expect("a Vec takes any bytes");
}

/// The partition of each id in turn, counted over all topics as [`Shape::place`] does.
pub fn partitions(shape: &Shape) -> impl Iterator<Item = u32> {
    let mut key = Vec::new();
    (0..).map(move |id| {
        write_kafka_key(&mut key, shape, id);
        let hash = murmur2::murmur2(&key, murmur2::KAFKA_SEED) & 0x7fff_ffff;
        hash % (shape.partitions / shape.topics) * shape.topics + id % shape.topics
    })
}

/// The id of each partition's marker row, which is the lowest id there.
pub fn marker_ids(shape: &Shape) -> Vec<u32> {
    let mut markers = vec![None; shape.partitions as usize];
    let mut missing = markers.len();
    for (id, partition) in (0..).zip(partitions(shape)) {
        if missing == 0 {
            break;
        }
        markers[partition as usize].get_or_insert_with(|| {
            missing -= 1;
            id
        });
    }
    markers.into_iter().flatten().collect()
}
