//! Runs the connector and the mapping over records, on several cores if there are several.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use ifnewer_connectors::{Action, Change, Connector, DecodeError, Mapped, Mapping, Record};
use ifnewer_store::Version;
use rayon::prelude::*;

use super::chunk::{Chunk, Decoded, Item, Kind, Placed, Role, Run};
use super::{Owned, Partition, Pass};
use crate::config::OnError;
use crate::lifetime::now_ms;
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
        let mapping = &mut mappings[partition.topic.mapping];
        let (first, text_len) = (chunk.items.len(), chunk.text.len());
        let (mut role, mut refusal) = (Role::Other, None);
        let result = limits::check_record(record).and_then(|()| {
            connector.decode(record, &mut |change| {
                match change.action {
                    Action::Delete => role = Role::Delete,
                    Action::Null => role = Role::Null,
                    _ => {}
                }
                let unmapped = Mapped { action: change.action, expires_at_ms: None };
                let mapped =
                    mapping.as_mut().map_or(Ok(unmapped), |mapping| mapping.apply(change.action));
                if let Err(error) = mapped
                    .and_then(|mapped| push(projection, partition, record, &change, mapped, chunk))
                {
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

fn push(
    projection: &Projection,
    partition: &Partition,
    record: &Record<'_>,
    change: &Change<'_>,
    mapped: Mapped<'_>,
    chunk: &mut Chunk,
) -> Result<(), DecodeError> {
    let (kind, value) = match mapped.action {
        Action::Put(value) => (Kind::Put, value),
        Action::Delete | Action::Null => (Kind::Delete, ""),
        Action::Merge(merge, partial) => (Kind::Merge(merge), partial),
        Action::Truncate { .. } if projection.merges_topics() => {
            return Err(DecodeError::bad(
                "a TRUNCATE, where several topics can share an entity; stored rows do not say which \
                 table they came from",
            ));
        }
        Action::Truncate { sent_us } => (Kind::Truncate { sent_us }, ""),
        Action::Snapshot(edge) => (Kind::Snapshot(edge), ""),
    };
    limits::check_change(change.id, value)?;
    let origin = match change.version {
        Version::Change(place) => place,
        Version::Number(_) => change.origin.unwrap_or_else(|| record.place()),
    };
    let follows_origin = change.origin.is_some() && change.action == Action::Delete;
    let expires_at_ms =
        mapped.expires_at_ms.or_else(|| projection.settings.expiry_ms(change.id, &origin));
    let (kind, value) = match (partition.pass, kind) {
        (pass, Kind::Truncate { .. }) if pass.is_ahead(record.offset) => return Ok(()),
        (Pass::Whole, _) | (_, Kind::Delete | Kind::Truncate { .. }) => (kind, value),
        (_, Kind::Put | Kind::Merge(_))
            if expires_at_ms.is_some_and(|expiry| expiry <= now_ms()) =>
        {
            (Kind::Delete, "")
        }
        _ => return Ok(()),
    };

    let value_start = chunk.text.len();
    chunk.text.push_str(value);
    let value = value_start..chunk.text.len();
    for (index, keyspace) in partition.topic.keyspaces.iter().enumerate() {
        let key_start = chunk.text.len();
        if matches!(kind, Kind::Put | Kind::Delete | Kind::Merge(_)) {
            projection.push_key(keyspace, change.id, &mut chunk.text)?;
        }
        let Change { version, needs_predecessor, .. } = *change;
        let item = Item {
            kind,
            keyspace: index,
            version,
            origin,
            expires_at_ms,
            follows_origin,
            needs_predecessor,
        };
        chunk.items.push(Placed { item, key: key_start..chunk.text.len(), value: value.clone() });
    }
    Ok(())
}
