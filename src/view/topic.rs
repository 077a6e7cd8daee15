//! What a source and the writer share about a topic.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use ifnewer_store::{Keyspace, Log};

use super::View;
use super::key_versions::KeyVersionRole;
use super::metadata::cut::Cut;
use super::metadata::floor::Floor;
use super::metadata::hold::HoldReason;
use super::metadata::known_schema::SharedSchema;
use crate::runtime::clock::{DAY, millis};
use crate::runtime::lock;

pub(crate) struct Topic {
    pub name: String,
    /// The id distinguishes this topic from an earlier one of the same name.
    pub id: String,
    /// One keyspace for each key version, oldest first.
    pub keyspaces: Vec<Keyspace>,
    /// One output for each keyspace, in the same order.
    pub outputs: Vec<KeyVersionOutput>,
    tombstone_ttl_ms: AtomicI64,
    /// The floor of each key version that is written, as a consumer last read it.
    floors: Mutex<Vec<Floor>>,
    /// Clones for some key versions share this.
    partitioning: Arc<Mutex<Partitioning>>,
    /// Why its last large batch could not skip the guard.
    why_not_direct: Mutex<Option<String>>,
    /// Stored rows may hold a column that the mapping hides.
    needs_masks: AtomicBool,
    /// Some rows were written with another mapping.
    has_other_mapping: AtomicBool,
}

/// What Kafka last said about a topic's partitions.
#[derive(Default)]
struct Partitioning {
    ends: Cut,
    count: i32,
    is_compacted: bool,
    /// The number of partitions with which every row's last record was written. If the topic has
    /// more now, a key can have records in two of them.
    settled: Option<i32>,
}

/// The time to live of a tombstone that must not expire.
const LASTING: Duration = DAY.saturating_mul(36_500);

#[derive(Clone)]
pub(crate) struct KeyVersionOutput {
    pub key_version: Arc<KeyVersionRole>,
    /// Which of the projection's mappings applies.
    pub mapping: usize,
    pub schema: SharedSchema,
}

impl Topic {
    /// `kept` is the longest that the topic keeps a record, if there is a limit and it is known.
    pub(crate) fn new(
        view: &View,
        name: &str,
        id: String,
        kept: Option<Duration>,
    ) -> Result<Arc<Self>> {
        view.claim(name)?;
        let tombstone_ttl_ms = millis(view.projection.settings.tombstone_ttl(kept)).into();
        Ok(Arc::new(Self { id, tombstone_ttl_ms, ..Self::former(view, name)? }))
    }

    /// A topic that is no longer read. It does not claim its keys, so another may feed them.
    pub(crate) fn former(view: &View, name: &str) -> Result<Self> {
        let (keyspaces, outputs) = view.outputs(name)?;
        let tombstone_ttl_ms = millis(view.projection.settings.tombstone_ttl(None)).into();
        Ok(Self { keyspaces, outputs, tombstone_ttl_ms, ..Self::unprojected(name.to_owned()) })
    }

    /// A topic that is read, but feeds no keys.
    pub(crate) fn unprojected(name: String) -> Self {
        Self {
            id: name.clone(),
            name,
            keyspaces: Vec::new(),
            outputs: Vec::new(),
            tombstone_ttl_ms: 0.into(),
            floors: Mutex::default(),
            partitioning: Arc::default(),
            why_not_direct: Mutex::default(),
            needs_masks: false.into(),
            has_other_mapping: false.into(),
        }
    }

    /// The same topic, feeding only these key versions.
    pub(crate) fn only(&self, versions: &BTreeSet<u32>) -> Arc<Self> {
        let both = self.keyspaces.iter().cloned().zip(self.outputs.iter().cloned());
        let (keyspaces, outputs) = both.filter(|(it, _)| versions.contains(&it.version())).unzip();
        let id = self.id.clone();
        let tombstone_ttl_ms = self.tombstone_ttl_ms.load(Relaxed).into();
        Arc::new(Self {
            id,
            keyspaces,
            outputs,
            tombstone_ttl_ms,
            partitioning: self.partitioning.clone(),
            ..Self::unprojected(self.name.clone())
        })
    }

    /// The key versions that are written, oldest first.
    pub(crate) fn written(&self) -> impl Iterator<Item = (&Keyspace, &KeyVersionOutput)> {
        self.keyspaces
            .iter()
            .zip(&self.outputs)
            .filter(|(_, output)| output.key_version.takes_rows())
    }

    /// The keyspace of the newest key version that is written.
    pub(crate) fn newest(&self) -> &Keyspace {
        self.written().last().map_or(&self.keyspaces[0], |(keyspace, _)| keyspace)
    }

    pub(crate) fn why_not_direct(&self) -> Option<String> {
        lock(&self.why_not_direct).clone()
    }

    pub(crate) fn set_why_not_direct(&self, why: Option<String>) {
        *lock(&self.why_not_direct) = why;
    }

    pub(crate) fn needs_masks(&self) -> bool {
        self.needs_masks.load(Relaxed)
    }

    pub(crate) fn set_needs_masks(&self, needs_masks: bool) {
        self.needs_masks.store(needs_masks, Relaxed);
    }

    pub(crate) fn has_other_mapping(&self) -> bool {
        self.has_other_mapping.load(Relaxed)
    }

    /// Sets the flag, and returns its previous value.
    pub(crate) fn set_has_other_mapping(&self, has_other_mapping: bool) -> bool {
        self.has_other_mapping.swap(has_other_mapping, Relaxed)
    }

    pub(crate) fn log(&self, partition: i32) -> Log {
        Log::new(self.id.as_bytes(), partition.cast_unsigned())
    }

    pub(crate) fn floors(&self) -> Vec<Floor> {
        lock(&self.floors).clone()
    }

    /// Whether some floor of the topic, as it was last read, passes `test`.
    pub(crate) fn has_floor(&self, test: impl Fn(&Floor) -> bool) -> bool {
        lock(&self.floors).iter().any(test)
    }

    /// Whether those floors show something that a resync can mend.
    pub(crate) fn needs_resync(&self) -> bool {
        self.has_floor(|floor| floor.loss.is_some() || floor.holds.mendable() > 0)
    }

    pub(crate) fn has_waiting_keys(&self) -> bool {
        self.has_floor(|floor| floor.holds.of(HoldReason::Waiting) > 0)
    }

    /// Stores the floors, and returns the previous ones.
    pub(crate) fn set_floors(&self, floors: Vec<Floor>) -> Vec<Floor> {
        std::mem::replace(&mut lock(&self.floors), floors)
    }

    /// Recent end offsets of its partitions. It is empty unless Kafka has been asked.
    pub(crate) fn ends(&self) -> Cut {
        lock(&self.partitioning).ends.clone()
    }

    /// Takes the numbers of some partitions, each with its end offset.
    pub(crate) fn learn_ends(&self, ends: impl Iterator<Item = (i32, u64)>) {
        let mut partitioning = lock(&self.partitioning);
        let ends: Cut = ends.map(|(number, end)| (self.log(number), end)).collect();
        partitioning.ends = partitioning.ends.joined(&ends);
        let count = partitioning.ends.logs().map(|log| log.partition().cast_signed() + 1).max();
        partitioning.count = count.unwrap_or(0);
    }

    /// Takes the number of settled partitions that the group's commits give. Call it after
    /// [`Self::learn_ends`].
    pub(crate) fn learn_settled_partitions(&self, committed: Option<i32>, is_compacted: bool) {
        let mut partitioning = lock(&self.partitioning);
        partitioning.is_compacted = is_compacted;
        partitioning.settled = partitioning.settled.or(committed).or(Some(partitioning.count));
    }

    /// It is 0 unless Kafka has been asked.
    pub(crate) fn partition_count(&self) -> i32 {
        lock(&self.partitioning).count
    }

    pub(crate) fn settled_partitions(&self) -> Option<i32> {
        lock(&self.partitioning).settled
    }

    /// Counts all partitions as settled if the producer was already using the last one at `cut`.
    pub(crate) fn settle_partitions(&self, cut: &Cut) {
        let mut partitioning = lock(&self.partitioning);
        if cut.offset(self.log(partitioning.count - 1)).is_some_and(|offset| offset > 0) {
            partitioning.settled = Some(partitioning.count);
        }
    }

    /// Whether a row can stay in its former partition for ever, while compaction removes its delete
    /// from its new one.
    pub(crate) fn keeps_moved_rows(&self) -> bool {
        let partitioning = lock(&self.partitioning);
        partitioning.is_compacted && partitioning.settled.is_some_and(|it| it < partitioning.count)
    }

    /// Where the topic keeps moved rows, only its tombstone refuses a deleted row, so it must last.
    pub(crate) fn tombstone_ttl(&self) -> Duration {
        if self.keeps_moved_rows() {
            return LASTING;
        }
        Duration::from_millis(self.tombstone_ttl_ms.load(Relaxed).cast_unsigned())
    }

    pub(crate) fn set_tombstone_ttl(&self, ttl: Duration) {
        self.tombstone_ttl_ms.store(millis(ttl), Relaxed);
    }
}
