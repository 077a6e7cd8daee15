//! The format of a dead letter: the bad record's own bytes and headers, and Kafka Connect's error
//! headers.

use std::hash::Hash;

use ifnewer_connectors::Record;
use serde_bytes::ByteBuf;
use xxhash_rust::xxh3::Xxh3;

use crate::pipeline::decode::dead_letter_headers::{LETTER_TOPIC, LETTER_TOPIC_ID};
use crate::pipeline::decode::owned_record::OwnedRecord;
use crate::view::partition::Partition;

const PARTITION: &str = "__connect.errors.partition";
const OFFSET: &str = "__connect.errors.offset";
const CONNECTOR: &str = "__connect.errors.connector.name";
const CAUSE: &str = "__connect.errors.exception.message";
/// The header with the original record's timestamp. The letter itself has the time of its writing,
/// because its topic's retention might otherwise remove it at once.
const TIMESTAMP: &str = "__ifnewer.errors.timestamp";

/// A bad record, with its original topic, partition and offset.
pub(crate) struct DeadLetter {
    pub record: OwnedRecord,
    pub topic_id: String,
    pub cause: String,
}

impl DeadLetter {
    /// Returns a digest that identifies the original record. The offset is not enough: without
    /// topic ids, a topic that was created again has the same partitions and offsets.
    pub(crate) fn record_digest(&self) -> u128 {
        let OwnedRecord { partition, offset, ts, key, payload, .. } = &self.record;
        let mut hasher = Xxh3::new();
        (&self.topic_id, partition, offset, ts, key, payload).hash(&mut hasher);
        hasher.digest128()
    }
}

/// The headers that are added to the record's own.
pub(crate) fn error_headers(
    projection: &str,
    partition: &Partition,
    original: &OwnedRecord,
    cause: String,
) -> [(&'static str, String); 11] {
    [
        (LETTER_TOPIC, original.topic.clone()),
        (PARTITION, original.partition.to_string()),
        (OFFSET, original.offset.to_string()),
        (CONNECTOR, projection.to_owned()),
        ("__connect.errors.task.id", "0".into()),
        ("__connect.errors.stage", "VALUE_CONVERTER".into()),
        ("__connect.errors.class.name", "ifnewer".into()),
        ("__connect.errors.exception.class.name", "BadRecord".into()),
        (CAUSE, cause),
        (LETTER_TOPIC_ID, partition.topic.id.clone()),
        (TIMESTAMP, original.ts.unwrap_or(-1).to_string()),
    ]
}

/// Reads a dead letter. Returns `None` for a letter of another projection, or of another program.
pub(crate) fn open_letter(letter: &Record<'_>, projection: &str) -> Option<DeadLetter> {
    let text = |name| str::from_utf8(letter.header(name)?).ok();
    text(CONNECTOR).filter(|name| *name == projection)?;
    let mut record = OwnedRecord::copy_of(letter);
    let added =
        record.headers.iter().rposition(|(name, _)| *name == ByteBuf::from(LETTER_TOPIC))?;
    record.headers.truncate(added);
    record.topic = text(LETTER_TOPIC)?.into();
    record.partition = text(PARTITION)?.parse().ok()?;
    record.offset = text(OFFSET)?.parse().ok()?;
    record.ts = text(TIMESTAMP)?.parse().ok();
    Some(DeadLetter { record, topic_id: text(LETTER_TOPIC_ID)?.into(), cause: text(CAUSE)?.into() })
}
