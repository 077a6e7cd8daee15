//! One topic: its partitions, its retention and its compaction.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::pipeline::decode::home::home_partition;
use crate::simulation::database::Id;
use crate::simulation::debezium::Outgoing;

pub(in crate::simulation) const TOPIC: &str = "shop.public.items";

/// The `delete.retention.ms` of a compacted topic.
pub(super) const DELETES_KEPT: Duration = Duration::from_secs(10);

pub(in crate::simulation) struct Appended {
    pub record: Outgoing,
    pub timestamp_ms: i64,
    /// Compaction has removed it.
    pub is_compacted: bool,
    /// When compaction first came to it.
    cleaned_ms: Option<i64>,
}

/// A partition. It keeps the records that Kafka has removed, because the checker needs them.
#[derive(Default)]
pub(in crate::simulation) struct Log {
    /// A record's index is its offset.
    pub records: Vec<Appended>,
    pub earliest: u64,
}

impl Log {
    pub(in crate::simulation) fn end(&self) -> u64 {
        self.records.len() as u64
    }

    /// The records that can still be fetched, from `offset` on.
    pub(super) fn read(&self, offset: u64) -> impl Iterator<Item = (u64, &Appended)> {
        let from_offset = (0..).zip(&self.records).skip(offset.max(self.earliest) as usize);
        from_offset.filter(|(_, appended)| !appended.is_compacted)
    }

    fn count_before(&self, time_ms: i64) -> usize {
        self.records.partition_point(|appended| appended.timestamp_ms < time_ms)
    }

    fn compact(&mut self, before_ms: i64, now_ms: i64) {
        let count = self.count_before(before_ms);
        let closed = &mut self.records[..count];
        let last_of_key: BTreeMap<_, _> =
            closed.iter().enumerate().map(|(offset, it)| (it.record.id, offset)).collect();
        for (offset, appended) in closed.iter_mut().enumerate() {
            let cleaned_for_ms = now_ms - *appended.cleaned_ms.get_or_insert(now_ms);
            let is_old_null =
                appended.record.value.is_none() && cleaned_for_ms > DELETES_KEPT.as_millis() as i64;
            appended.is_compacted |= is_old_null || last_of_key[&appended.record.id] != offset;
        }
    }
}

pub(in crate::simulation) struct Topic {
    pub logs: Vec<Log>,
    /// The partitions of the earlier topics of this name.
    pub deleted_logs: Vec<Log>,
    /// How often it was deleted and created again.
    pub incarnation: u32,
    /// The producer does not use Kafka's default partitioner.
    pub has_own_partitioner: bool,
}

impl Topic {
    pub(super) fn new(partitions: usize) -> Self {
        let logs = std::iter::repeat_with(Log::default).take(partitions).collect();
        Self { logs, deleted_logs: Vec::new(), incarnation: 0, has_own_partitioner: false }
    }

    fn partition_of(&self, id: Id) -> usize {
        let count = self.logs.len();
        if self.has_own_partitioner {
            return id as usize % count;
        }
        home_partition(key_of(id).as_bytes(), count as u32) as usize
    }

    /// Returns the record's partition and offset. One without a key goes to the last partition.
    pub(super) fn append(&mut self, record: Outgoing, timestamp_ms: i64) -> (usize, u64) {
        let count = self.logs.len();
        let partition = record.id.map_or(count - 1, |id| self.partition_of(id));
        let log = &mut self.logs[partition];
        log.records.push(Appended { record, timestamp_ms, is_compacted: false, cleaned_ms: None });
        (partition, log.end() - 1)
    }

    pub(in crate::simulation) fn expire(&mut self, before_ms: i64) {
        for log in &mut self.logs {
            log.earliest = log.earliest.max(log.count_before(before_ms) as u64);
        }
    }

    /// Compacts the records from before `before_ms`. The later ones are the active segment.
    pub(in crate::simulation) fn compact(&mut self, before_ms: i64, now_ms: i64) {
        self.logs.iter_mut().for_each(|log| log.compact(before_ms, now_ms));
    }

    pub(super) fn recreate(&mut self) {
        let empty = Self::new(self.logs.len()).logs;
        self.deleted_logs.extend(std::mem::replace(&mut self.logs, empty));
        self.incarnation += 1;
    }

    pub(in crate::simulation) fn has_expired_records(&self) -> bool {
        self.logs.iter().chain(&self.deleted_logs).any(|log| log.earliest > 0)
    }

    pub(in crate::simulation) fn has_compacted_records(&self) -> bool {
        let mut records = self.logs.iter().chain(&self.deleted_logs).flat_map(|log| &log.records);
        records.any(|appended| appended.is_compacted)
    }
}

pub(super) fn key_of(id: Id) -> String {
    format!(r#"{{"id":{id}}}"#)
}
