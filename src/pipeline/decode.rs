//! Runs the connector over records, on several cores if there are several.

use std::hash::BuildHasher as _;
use std::sync::Arc;

use anyhow::Result;
use ifnewer_connectors::{Action, Change, Connector, DecodeError, Record};
use ifnewer_store::Version;
use rayon::prelude::*;

use super::Partition;
use super::chunk::{Chunk, Decoded, Item, Kind, Role, Run};
use crate::projection::Projection;

/// Fewer records than this are not worth another thread.
const MIN_SHARE: usize = 64;

/// A record that a source holds.
pub(crate) trait Incoming: Send {
    fn record<'a>(&'a self, partition: &'a Partition) -> Record<'a>;
}

pub(crate) struct Decoder {
    projection: Arc<Projection>,
    connectors: Vec<Box<dyn Connector>>,
}

impl Decoder {
    pub(crate) fn new(projection: Arc<Projection>, threads: usize) -> Result<Self> {
        let connectors = (0..threads).map(|_| (projection.connector)()).collect::<Result<_>>()?;
        Ok(Self { projection, connectors })
    }

    pub(super) fn threads(&self) -> usize {
        self.connectors.len()
    }

    /// The chunks are in the order of the records. An error says what is unavailable.
    pub(super) fn decode<M: Incoming>(
        &mut self,
        records: &mut [(Arc<Partition>, M)],
    ) -> Result<Vec<Chunk>, String> {
        let projection = &*self.projection;
        let share = records.len().div_ceil(self.connectors.len()).max(MIN_SHARE);
        if records.len() <= share {
            return Ok(vec![decode(projection, &mut *self.connectors[0], records)?]);
        }
        let shares = records.par_chunks_mut(share).zip(&mut self.connectors);
        shares.map(|(records, connector)| decode(projection, &mut **connector, records)).collect()
    }
}

fn decode<M: Incoming>(
    projection: &Projection,
    connector: &mut dyn Connector,
    records: &[(Arc<Partition>, M)],
) -> Result<Chunk, String> {
    let mut chunk = Chunk::default();
    chunk.items.reserve(records.len());
    chunk.records.reserve(records.len());
    for run in records.chunk_by(|a, b| Arc::ptr_eq(&a.0, &b.0)) {
        let (partition, first) = (&run[0].0, chunk.records.len());
        let mut next_offset = 0;
        for (_, incoming) in run {
            let record = incoming.record(partition);
            let decoded = decode_one(projection, connector, partition, &record, &mut chunk)?;
            chunk.records.push(decoded);
            next_offset = record.offset + 1;
            if chunk.records.len() == 1 {
                chunk.text.reserve(chunk.text.len().min(4096) * records.len() * 9 / 8);
            }
        }
        chunk.runs.push(Run {
            partition: partition.clone(),
            records: first..chunk.records.len(),
            next_offset,
        });
    }
    Ok(chunk)
}

fn decode_one(
    projection: &Projection,
    connector: &mut dyn Connector,
    partition: &Partition,
    record: &Record<'_>,
    chunk: &mut Chunk,
) -> Result<Decoded, String> {
    let first = chunk.items.len();
    let key_hash = || foldhash::quality::FixedState::default().hash_one(record.key);
    let mut role = Role::Other;
    let mut refusal = None;
    let result = connector.decode(record, &mut |change| {
        match change.action {
            Action::Delete => role = Role::Delete(key_hash()),
            Action::Null => role = Role::Null(key_hash()),
            _ => {}
        }
        if let Err(error) = push(projection, partition, record, &change, chunk) {
            refusal = Some(error);
        }
    });
    let fault = match result.err().or(refusal) {
        None => None,
        Some(DecodeError::Unavailable(what)) => return Err(what),
        Some(DecodeError::Bad(cause)) => {
            chunk.items.truncate(first);
            role = if record.value.is_none() { Role::Null(key_hash()) } else { Role::Other };
            Some(cause.into())
        }
    };
    Ok(Decoded { offset: record.offset, items: first..chunk.items.len(), role, fault })
}

fn push(
    projection: &Projection,
    partition: &Partition,
    record: &Record<'_>,
    change: &Change<'_>,
    chunk: &mut Chunk,
) -> Result<(), DecodeError> {
    let (kind, value) = match change.action {
        Action::Put(value) => (Kind::Put, value),
        Action::Delete | Action::Null => (Kind::Delete, ""),
        Action::Merge(merge, partial) => (Kind::Merge(merge), partial),
        Action::Truncate { .. } if projection.merges_topics() => {
            return Err(DecodeError::bad(
                "a TRUNCATE in one of several topics that share an entity; stored rows do not say \
                 which table they came from",
            ));
        }
        Action::Truncate { sent_us } => (Kind::Truncate { sent_us }, ""),
        Action::Snapshot(edge) => (Kind::Snapshot(edge), ""),
    };
    let origin = match change.version {
        Version::Change(place) => place,
        Version::Number(_) => change.origin.unwrap_or_else(|| record.place()),
    };
    let value = chunk.push_text([value, ""]);
    for (index, keyspace) in partition.topic.keyspaces.iter().enumerate() {
        let key = chunk.push_text([keyspace.prefix(), change.id]);
        let (version, follows_origin) = (change.version, change.origin.is_some());
        chunk.items.push(Item {
            kind,
            keyspace: index,
            key,
            value: value.clone(),
            version,
            origin,
            follows_origin,
        });
    }
    Ok(())
}
