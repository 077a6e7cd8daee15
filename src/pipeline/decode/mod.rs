//! Runs the connector and the mapping over records, on several cores if there are several.

pub(crate) mod attribute;
pub(crate) mod chunk;
pub(crate) mod dead_letter_headers;
pub(crate) mod home;
mod limits;
pub(crate) mod owned_record;
mod shaping;

use std::sync::Arc;

use anyhow::{Result, anyhow};
use ifnewer_connectors::{Action, Connector, DecodeError, Mapping, Record};
use rayon::prelude::*;

use self::chunk::{BadRecord, Chunk, Decoded, Role};
use self::home::Homes;
use self::owned_record::OwnedRecord;
use self::shaping::Shaping;
use crate::config::projection::OnError;
use crate::projection::Projection;
use crate::view::metadata::known_schema::{KnownSchema, SchemaNews};
use crate::view::partition::{Partition, Pass};
use crate::view::topic::Topic;

/// Fewer records than this are not worth another thread.
const MIN_SHARE: usize = 64;

/// A chunk ends at this weight.
const CHUNK_BYTES: usize = 1 << 20;
/// What a merge adds to that weight, for the reading and writing that it needs.
const MERGE_BYTES: usize = 1 << 10;
/// A small record can decode to much text. After this many bytes, a thread leaves its other records
/// for the next round.
const ROUND_TEXT: usize = 16 << 20;

/// A record that a source holds.
pub(crate) trait Incoming: Send {
    fn record<'a>(&'a self, partition: &'a Partition) -> Record<'a>;
}

impl<M: Incoming + ?Sized> Incoming for Box<M> {
    fn record<'a>(&'a self, partition: &'a Partition) -> Record<'a> {
        (**self).record(partition)
    }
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

    pub(crate) fn threads(&self) -> usize {
        self.0.len()
    }

    /// Decodes the first few records. Returns their chunks in order, and the number of records. An
    /// error names the service that is unavailable.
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
        let mut chunks = Vec::new();
        let mut count = 0;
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
        let mut chunks = Vec::new();
        let mut count = 0;
        let mut text = 0;
        while count < records.len() && text < ROUND_TEXT {
            let chunk = self.fill_chunk(&records[count..])?;
            count += chunk.records.len();
            text += chunk.text.len();
            chunks.push(chunk);
        }
        Ok((chunks, count))
    }

    fn fill_chunk<M: Incoming>(
        &mut self,
        records: &[(Arc<Partition>, M)],
    ) -> Result<Chunk, String> {
        let mut chunk = Chunk::default();
        let mut topic: Option<&Arc<Topic>> = None;
        let mut schemas = Vec::new();
        let mut homes = Homes::default();
        for (partition, incoming) in records {
            if topic.is_none_or(|topic| !Arc::ptr_eq(topic, &partition.topic)) {
                topic = Some(&partition.topic);
                homes = Homes::of(&partition.topic, self.connector.key_is_id());
                schemas.clear();
                schemas.extend(partition.topic.outputs.iter().map(|output| output.schema.get()));
            }
            let record = incoming.record(partition);
            let decoded = self.decode_one(partition, &schemas, &homes, &record, &mut chunk)?;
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
        schemas: &[Arc<KnownSchema>],
        homes: &Homes,
        record: &Record<'_>,
        chunk: &mut Chunk,
    ) -> Result<Decoded, String> {
        let Self { projection, connector, mappings } = self;
        let mut shaping =
            Shaping { projection, partition, record, schemas, homes, news: Vec::new() };
        let first = chunk.items.len();
        let text_len = chunk.text.len();
        let mut role = Role::Other;
        let mut refusal = None;
        let mut refused_id = None;
        let result = limits::check_record(record).and_then(|()| {
            connector.decode(record, &mut |change| {
                match change.action {
                    Action::Delete => role = Role::Delete,
                    Action::Null => role = Role::Null,
                    Action::Truncate { .. } => role = Role::Truncate,
                    _ => {}
                }
                if let Err(error) = shaping.push(&change, mappings, chunk) {
                    refusal = Some(error);
                    refused_id = Some(change.id.to_owned());
                }
            })
        });
        let fault = match result.err().or(refusal) {
            None => None,
            Some(DecodeError::Unavailable(what)) => return Err(what),
            Some(DecodeError::Bad(cause)) => {
                shaping.news.clear();
                chunk.items.truncate(first);
                chunk.text.truncate(text_len);
                role = match role {
                    Role::Truncate => role,
                    _ if record.value.is_none() => Role::Null,
                    _ => Role::Other,
                };
                // The other passes leave a bad record to the pass of whole records.
                (partition.pass == Pass::Whole).then(|| {
                    let id = refused_id.or_else(|| id_of_key(&mut **connector, record));
                    Box::new(BadRecord { cause, id: id.filter(|id| limits::is_usable_id(id)) })
                })
            }
        };
        // Only the reading that keeps the records' order can judge what is new.
        if matches!(partition.pass, Pass::Ahead { .. }) && !shaping.news.is_empty() {
            shaping.news.clear();
            chunk.items.truncate(first);
        }
        let schema_news = shaping.news.into_boxed_slice();
        let may_be_bad = fault.is_some()
            || !schema_news.is_empty()
            || chunk.items[first..].iter().any(|placed| !placed.item.is_simple());
        let is_kept = may_be_bad && projection.settings.on_error == OnError::DeadLetter;
        let original = is_kept.then(|| Box::new(OwnedRecord::copy_of(record)));
        chunk.other_bytes += schema_news.iter().map(SchemaNews::size).sum::<usize>();
        chunk.other_bytes += MERGE_BYTES
            * chunk.items[first..].iter().filter(|placed| placed.item.is_merge()).count();
        chunk.other_bytes += original.as_ref().map_or(0, |original| original.size())
            + fault
                .as_ref()
                .map_or(0, |bad| bad.cause.len() + bad.id.as_ref().map_or(0, String::len));
        Ok(Decoded {
            offset: record.offset,
            timestamp_ms: record.timestamp_ms,
            items: first..chunk.items.len(),
            role,
            key_hash: record.key.map(xxhash_rust::xxh3::xxh3_64),
            fault,
            original,
            schema_news,
        })
    }
}

/// The id that the key of `record` gives by itself, as it does in a Kafka tombstone.
fn id_of_key(connector: &mut dyn Connector, record: &Record<'_>) -> Option<String> {
    let mut id = None;
    if connector.key_is_id() {
        let tombstone = Record { value: None, ..*record };
        connector.decode(&tombstone, &mut |change| id = Some(change.id.to_owned())).ok()?;
    }
    id
}
