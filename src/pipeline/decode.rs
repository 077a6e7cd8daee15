//! Runs the connector and the mapping over records, on several cores if there are several.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use ifnewer_connectors::{Action, Connector, DecodeError, Mapping, Record};
use rayon::prelude::*;

use super::chunk::{Chunk, Decoded, Role, Run};
use super::shaping::Shaping;
use super::{Owned, Partition, Pass};
use crate::config::OnError;
use crate::limits;
use crate::projection::Projection;

/// Fewer records than this are not worth another thread.
const MIN_SHARE: usize = 64;

/// A small change can be merged onto a large value, which keeps batches of merges short.
const STORED_GUESS: usize = 1 << 10;

/// A record that a source holds.
pub(crate) trait Incoming: Send {
    fn record<'a>(&'a self, partition: &'a Partition) -> Record<'a>;
}

pub(crate) struct Decoder(Vec<Worker>);

struct Worker {
    projection: Arc<Projection>,
    connector: Box<dyn Connector>,
    mappings: Vec<Option<Mapping>>,
}

impl Decoder {
    pub(crate) fn new(projection: &Arc<Projection>, threads: usize) -> Result<Self> {
        let worker = |_| {
            let mappings: Result<_, _> = projection.mappings.all.iter().map(Mapping::new).collect();
            Ok(Worker {
                projection: projection.clone(),
                connector: (projection.connector)()?,
                mappings: mappings.map_err(|problem| anyhow!(problem))?,
            })
        };
        (0..threads).map(worker).collect::<Result<_>>().map(Self)
    }

    pub(super) fn threads(&self) -> usize {
        self.0.len()
    }

    /// The chunks are in the order of the records. An error says what is unavailable.
    pub(crate) fn decode<M: Incoming>(
        &mut self,
        records: &mut [(Arc<Partition>, M)],
    ) -> Result<Vec<Chunk>, String> {
        let share = records.len().div_ceil(self.0.len()).max(MIN_SHARE);
        if records.len() <= share {
            return Ok(vec![self.0[0].decode(records)?]);
        }
        records
            .par_chunks_mut(share)
            .zip(&mut self.0)
            .map(|(records, worker)| worker.decode(records))
            .collect()
    }
}

impl Worker {
    fn decode<M: Incoming>(&mut self, records: &[(Arc<Partition>, M)]) -> Result<Chunk, String> {
        let mut chunk = Chunk::default();
        chunk.records.reserve(records.len());
        for run in records.chunk_by(|a, b| Arc::ptr_eq(&a.0, &b.0)) {
            let (partition, first) = (&run[0].0, chunk.records.len());
            let mut next_offset = 0;
            for (_, incoming) in run {
                let record = incoming.record(partition);
                let decoded = self.decode_one(partition, &record, &mut chunk)?;
                chunk.records.push(decoded);
                next_offset = record.offset.saturating_add(1);
                if chunk.records.len() == 1 {
                    chunk.items.reserve(chunk.items.len().min(4) * records.len());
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
        &mut self,
        partition: &Partition,
        record: &Record<'_>,
        chunk: &mut Chunk,
    ) -> Result<Decoded, String> {
        let Self { projection, connector, mappings } = self;
        let shaping = Shaping { projection, partition, record };
        let (first, text_len) = (chunk.items.len(), chunk.text.len());
        let (mut role, mut refusal) = (Role::Other, None);
        let result = limits::check_record(record).and_then(|()| {
            connector.decode(record, &mut |change| {
                match change.action {
                    Action::Delete => role = Role::Delete,
                    Action::Null => role = Role::Null,
                    _ => {}
                }
                if let Err(error) = shaping.push(&change, mappings, chunk) {
                    refusal = Some(error);
                }
            })
        });
        let fault: Option<Box<str>> = match result.err().or(refusal) {
            None => None,
            Some(DecodeError::Unavailable(what)) => return Err(what),
            Some(DecodeError::Bad(cause)) => {
                chunk.items.truncate(first);
                chunk.text.truncate(text_len);
                role = if record.value.is_none() { Role::Null } else { Role::Other };
                // The pass that follows will deal with it.
                (partition.pass == Pass::Whole).then(|| cause.into())
            }
        };
        let may_be_bad =
            fault.is_some() || chunk.items[first..].iter().any(|placed| !placed.item.is_simple());
        let key = record.key.filter(|_| may_be_bad || role != Role::Other);
        let is_kept = may_be_bad && projection.settings.on_error == OnError::DeadLetter;
        let original = is_kept.then(|| Box::new(Owned::copy_of(record)));
        chunk.other_bytes += STORED_GUESS
            * chunk.items[first..].iter().filter(|placed| placed.item.is_merge()).count();
        chunk.other_bytes += original.as_ref().map_or(0, |original| original.size())
            + fault.as_deref().map_or(0, str::len);
        let (offset, timestamp_ms, items) =
            (record.offset, record.timestamp_ms, first..chunk.items.len());
        Ok(Decoded {
            offset,
            timestamp_ms,
            items,
            role,
            key_hash: key.map(xxhash_rust::xxh3::xxh3_64),
            fault,
            original,
        })
    }
}
