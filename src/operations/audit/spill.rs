//! Keeps a topic's changes in temporary files, divided into shares by the hash of their key.

use std::collections::hash_map::Entry;
use std::fs::File;
use std::io::{BufRead as _, BufReader, BufWriter, Read as _, Seek as _, Write as _};
use std::num::NonZero;
use std::sync::{Arc, Mutex};

use anyhow::{Context as _, Result};
use foldhash::HashMap;
use ifnewer_connectors::Merge;
use ifnewer_store::{ChangeVersion, Log, Version};
use serde::{Deserialize, Serialize};

use crate::pipeline::decode::chunk::{Item, Kind};
use crate::pipeline::feed::PendingChunks;
use crate::pipeline::resolve::batch::Batch;
use crate::pipeline::write::schema_check::check_schemas;
use crate::runtime::lock;
use crate::view::View;
use crate::view::metadata::truncate::Truncate;
use crate::view::partition::Partition;

const SHARES: u64 = 128;
const KINDS: [Kind; 5] = [
    Kind::Put,
    Kind::Delete,
    Kind::Merge(Merge::Columns),
    Kind::Merge(Merge::Patch),
    Kind::Merge(Merge::Fold),
];

#[derive(Default)]
pub(crate) struct Spill {
    files: ShareWriter,
    pub partitions: HashMap<Log, Arc<Partition>>,
    /// Each TRUNCATE, with its partition and the index of its keyspace.
    pub truncates: Vec<(Arc<Partition>, usize, Truncate)>,
    /// The bad records of each record key, by its hash.
    pub missed: HashMap<u64, Vec<ChangeVersion>>,
    pub records: u64,
    pub bad_records: u64,
    pub has_merges: bool,
    /// The changes' versions are numbers.
    pub is_by_number: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Spilled<'a> {
    pub key: &'a str,
    pub value: &'a str,
    pub key_hash: Option<u64>,
    version: &'a str,
    /// The origin is empty if it equals the version.
    origin: &'a str,
    kind: usize,
    keyspace: usize,
    expires_at_ms: Option<i64>,
    table: Option<NonZero<u32>>,
    needs_predecessor: bool,
}

impl Spilled<'_> {
    pub(crate) fn item(&self) -> Option<Item> {
        let version = Version::parse(self.version)?;
        let Version::Change(origin) = Version::parse(self.origin).unwrap_or(version) else {
            return None;
        };
        let Self { keyspace, expires_at_ms, table, needs_predecessor, .. } = *self;
        Some(Item {
            follows_row: false,
            home: None,
            kind: *KINDS.get(self.kind)?,
            keyspace,
            version,
            origin,
            expires_at_ms,
            table,
            follows_origin: false,
            needs_free_id: false,
            keeps_row: false,
            needs_predecessor,
        })
    }
}

pub(crate) fn hash(key: &str) -> u64 {
    xxhash_rust::xxh3::xxh3_64(key.as_bytes())
}

impl Spill {
    pub(crate) async fn fill(
        view: View,
        spill: Arc<Mutex<Self>>,
        mut pending_chunks: PendingChunks,
    ) -> Result<()> {
        while let Some((chunk, _window)) = pending_chunks.recv().await {
            let mut batch = Batch::admit(std::iter::once(&chunk));
            check_schemas(&view, &mut batch).await?;
            batch.drop_bad_records();
            lock(&spill).add(&batch).context("cannot write to the temporary folder (TMPDIR)")?;
        }
        Ok(())
    }

    fn add(&mut self, batch: &Batch<'_>) -> Result<()> {
        self.records += batch.summary.records;
        for fault in &batch.faults {
            self.bad_records += 1;
            if let Some(hash) = fault.record.key_hash {
                self.missed.entry(hash).or_default().push(fault.place());
            }
        }
        for step in &batch.steps {
            let item = step.item;
            self.partitions.entry(step.partition.log).or_insert_with(|| step.partition.clone());
            if let Some(truncate) = item.truncate() {
                self.truncates.push((step.partition.clone(), item.keyspace, truncate));
            }
            let Some(kind) = KINDS.iter().position(|&kind| kind == item.kind) else { continue };
            self.has_merges |= item.is_merge();
            self.is_by_number = matches!(item.version, Version::Number(_));
            let origin = Version::Change(item.origin);
            let version = item.version.to_string();
            let origin = if origin == item.version { String::new() } else { origin.to_string() };
            let Item { keyspace, expires_at_ms, table, needs_predecessor, .. } = *item;
            let spilled = Spilled {
                key: step.key,
                value: step.value,
                key_hash: step.record.key_hash,
                version: &version,
                origin: &origin,
                kind,
                keyspace,
                expires_at_ms,
                table,
                needs_predecessor,
            };
            self.files.add(step.key, &spilled)?;
        }
        Ok(())
    }

    pub(crate) fn take_shares(&mut self) -> Result<Vec<Option<Share>>> {
        std::mem::take(&mut self.files).finish()
    }
}

/// Distributes items over temporary files by the hash of their keys.
#[derive(Default)]
pub(crate) struct ShareWriter {
    files: HashMap<u64, BufWriter<File>>,
    bytes: Vec<u8>,
}

impl ShareWriter {
    pub(crate) fn add(&mut self, key: &str, item: &impl Serialize) -> Result<()> {
        self.bytes.clear();
        self.bytes = postcard::to_extend(item, std::mem::take(&mut self.bytes))?;
        let file = match self.files.entry(hash(key) % SHARES) {
            Entry::Occupied(file) => file.into_mut(),
            Entry::Vacant(place) => {
                place.insert(BufWriter::with_capacity(1 << 15, tempfile::tempfile()?))
            }
        };
        file.write_all(&u32::try_from(self.bytes.len())?.to_le_bytes())?;
        Ok(file.write_all(&self.bytes)?)
    }

    /// Returns every share in order, with `None` for an empty one.
    pub(crate) fn finish(mut self) -> Result<Vec<Option<Share>>> {
        let files = (0..SHARES).map(|number| self.files.remove(&number));
        files.map(|file| Ok(file.map(BufWriter::into_inner).transpose()?.map(Share))).collect()
    }
}

/// The changes of some keys, each key's in order.
pub(crate) struct Share(File);

impl Share {
    /// Calls `each` for every change. If `each` returns false, this stops early and returns false.
    pub(crate) fn read(&self, mut each: impl FnMut(Spilled<'_>) -> Result<bool>) -> Result<bool> {
        self.read_bytes(|bytes| each(postcard::from_bytes(bytes)?))
    }

    /// Like [`Self::read`], for the bytes of items of any type.
    pub(crate) fn read_bytes(&self, mut each: impl FnMut(&[u8]) -> Result<bool>) -> Result<bool> {
        let mut input = BufReader::with_capacity(1 << 16, &self.0);
        let mut bytes = Vec::new();
        let mut len = [0; 4];
        input.rewind()?;
        while !input.fill_buf()?.is_empty() {
            input.read_exact(&mut len)?;
            bytes.resize(u32::from_le_bytes(len) as usize, 0);
            input.read_exact(&mut bytes)?;
            if !each(&bytes)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
