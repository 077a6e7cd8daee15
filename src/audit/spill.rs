//! A topic's changes in temporary files, shared out by the hash of their key.

use std::fs::File;
use std::io::{BufRead as _, BufReader, BufWriter, Read as _, Seek as _, Write as _};
use std::sync::{Arc, Mutex};

use anyhow::{Context as _, Result};
use foldhash::HashMap;
use ifnewer_connectors::Merge;
use ifnewer_store::{ChangeVersion, Log, Version};
use serde::{Deserialize, Serialize};

use crate::lock;
use crate::pipeline::{Batch, Item, Kind, Parcels, Partition};

const SHARES: u64 = 128;
const KINDS: [Kind; 5] = [
    Kind::Put,
    Kind::Delete,
    Kind::Merge(Merge::Columns),
    Kind::Merge(Merge::Patch),
    Kind::Merge(Merge::Fold),
];

#[derive(Default)]
pub(super) struct Spill {
    files: HashMap<u64, BufWriter<File>>,
    pub partitions: HashMap<Log, Arc<Partition>>,
    /// Each TRUNCATE's partition, keyspace, place and time of sending.
    pub truncates: Vec<(Arc<Partition>, usize, ChangeVersion, i64)>,
    /// The bad records of each record key, by its hash.
    pub missed: HashMap<u64, Vec<ChangeVersion>>,
    pub bad_records: u64,
    /// The changes' versions are numbers.
    pub is_by_number: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Spilled<'a> {
    pub key: &'a str,
    pub value: &'a str,
    pub key_hash: Option<u64>,
    version: &'a str,
    /// Empty if it is the version.
    origin: &'a str,
    kind: usize,
    keyspace: usize,
    expires_at_ms: Option<i64>,
    needs_predecessor: bool,
}

impl Spilled<'_> {
    pub(super) fn item(&self) -> Option<Item> {
        let version = Version::parse(self.version)?;
        let Version::Change(origin) = Version::parse(self.origin).unwrap_or(version) else {
            return None;
        };
        let Self { keyspace, expires_at_ms, needs_predecessor, .. } = *self;
        Some(Item {
            follows_row: false,
            kind: *KINDS.get(self.kind)?,
            keyspace,
            version,
            origin,
            expires_at_ms,
            follows_origin: false,
            needs_predecessor,
        })
    }
}

pub(super) fn hash(key: &str) -> u64 {
    xxhash_rust::xxh3::xxh3_64(key.as_bytes())
}

impl Spill {
    pub(super) async fn fill(spill: Arc<Mutex<Self>>, mut parcels: Parcels) -> Result<()> {
        while let Some((chunk, _window)) = parcels.recv().await {
            lock(&spill)
                .add(&Batch::admit(std::iter::once(&chunk)))
                .context("cannot write to the temporary folder (TMPDIR)")?;
        }
        Ok(())
    }

    fn add(&mut self, batch: &Batch<'_>) -> Result<()> {
        for fault in &batch.faults {
            self.bad_records += 1;
            if let Some(hash) = fault.record.key_hash {
                self.missed.entry(hash).or_default().push(fault.place());
            }
        }
        let mut bytes = Vec::new();
        for step in &batch.steps {
            let item = step.item;
            self.partitions.entry(step.partition.log).or_insert_with(|| step.partition.clone());
            if let Kind::Truncate { sent_us } = item.kind {
                self.truncates.push((step.partition.clone(), item.keyspace, item.origin, sent_us));
            }
            let Some(kind) = KINDS.iter().position(|&kind| kind == item.kind) else { continue };
            self.is_by_number = matches!(item.version, Version::Number(_));
            let origin = Version::Change(item.origin);
            let (version, origin) = (
                item.version.to_string(),
                if origin == item.version { String::new() } else { origin.to_string() },
            );
            let Item { keyspace, expires_at_ms, needs_predecessor, .. } = *item;
            let (key, value, key_hash) = (step.key, step.value, step.record.key_hash);
            let spilled = Spilled {
                key,
                value,
                key_hash,
                version: &version,
                origin: &origin,
                kind,
                keyspace,
                expires_at_ms,
                needs_predecessor,
            };
            bytes.clear();
            bytes = postcard::to_extend(&spilled, bytes)?;

            let file = match self.files.entry(hash(key) % SHARES) {
                std::collections::hash_map::Entry::Occupied(file) => file.into_mut(),
                std::collections::hash_map::Entry::Vacant(place) => {
                    place.insert(BufWriter::with_capacity(1 << 15, tempfile::tempfile()?))
                }
            };
            file.write_all(&u32::try_from(bytes.len())?.to_le_bytes())?;
            file.write_all(&bytes)?;
        }
        Ok(())
    }

    pub(super) fn take_shares(&mut self) -> Result<Vec<Share>> {
        self.files.drain().map(|(_, file)| Ok(Share(file.into_inner()?))).collect()
    }
}

/// The changes of some keys, each key's in order.
pub(super) struct Share(File);

impl Share {
    /// Stops early, and says so, when `each` returns false.
    pub(super) fn read(&self, mut each: impl FnMut(Spilled<'_>) -> Result<bool>) -> Result<bool> {
        let (mut input, mut bytes, mut len) =
            (BufReader::with_capacity(1 << 16, &self.0), Vec::new(), [0; 4]);
        input.rewind()?;
        while !input.fill_buf()?.is_empty() {
            input.read_exact(&mut len)?;
            bytes.resize(u32::from_le_bytes(len) as usize, 0);
            input.read_exact(&mut bytes)?;
            if !each(postcard::from_bytes(&bytes)?)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
