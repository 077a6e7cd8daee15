//! Runs the connector and the mapping over records, on several cores if there are several.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use ifnewer_connectors::{Action, Connector, DecodeError, Mapping, Record};
use rayon::prelude::*;

use super::chunk::{Chunk, Decoded, Role};
use super::shaping::Shaping;
use super::{Owned, Partition, Pass};
use crate::config::OnError;
use crate::limits;
use crate::projection::Projection;

/// Fewer records than this are not worth another thread.
const MIN_SHARE: usize = 64;

/// A chunk ends at this weight, which keeps batches of merges onto large values short.
const CHUNK_BYTES: usize = 1 << 20;
/// A small record can stand for much text. A thread leaves its other records for later after this.
const ROUND_TEXT: usize = 16 << 20;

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

    /// The chunks of the first few records, in order, and how many those are. An error says what is
    /// unavailable.
    pub(crate) fn decode<M: Incoming>(
        &mut self,
        records: &mut [(Arc<Partition>, M)],
    ) -> Result<(Vec<Chunk>, usize), String> {
        let share = records.len().div_ceil(self.0.len()).max(MIN_SHARE);
        if records.len() <= share {
            return self.0[0].decode(records);
        }
        let shares = records.par_chunks_mut(share).zip(&mut self.0);
        let shares = shares.map(|(records, worker)| worker.decode(records));
        let (mut chunks, mut count) = (Vec::new(), 0);
        for (own, done) in shares.collect::<Result<Vec<_>, _>>()? {
            chunks.extend(own);
            count += done;
            if done < share {
                break;
            }
        }
        Ok((chunks, count))
    }
}

impl Worker {
    fn decode<M: Incoming>(
        &mut self,
        records: &[(Arc<Partition>, M)],
    ) -> Result<(Vec<Chunk>, usize), String> {
        let (mut chunks, mut count, mut text) = (Vec::new(), 0, 0);
        while count < records.len() && text < ROUND_TEXT {
            let chunk = self.fill_chunk(&records[count..])?;
            (count, text) = (count + chunk.records.len(), text + chunk.text.len());
            chunks.push(chunk);
        }
        Ok((chunks, count))
    }

    fn fill_chunk<M: Incoming>(
        &mut self,
        records: &[(Arc<Partition>, M)],
    ) -> Result<Chunk, String> {
        let mut chunk = Chunk::default();
        for (partition, incoming) in records {
            let record = incoming.record(partition);
            let decoded = self.decode_one(partition, &record, &mut chunk)?;
            chunk.push(partition, decoded);
            if chunk.weight() >= CHUNK_BYTES {
                break;
            }
            if chunk.records.len() == 1 {
                chunk.expect_alike(records.len().min(CHUNK_BYTES / chunk.weight()));
            }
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
        // Batches of merges go one at a time, so each can take a larger share of the memory.
        chunk.other_bytes += (projection.value_size.bytes() / 4).max(1 << 10)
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
