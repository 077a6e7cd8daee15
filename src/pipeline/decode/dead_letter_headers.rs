//! Recognises dead letters among the records that a projection reads.

use ifnewer_connectors::Record;

use crate::projection::topics::Selector;

/// The header of a dead letter that names the topic of its record.
pub(crate) const LETTER_TOPIC: &str = "__connect.errors.topic";
/// The header with that topic's id. Only ifnewer writes it.
pub(crate) const LETTER_TOPIC_ID: &str = "__ifnewer.errors.topic.id";

/// Whether `record` is a dead letter of any ifnewer. One that somebody has sent back to its
/// original topic is an ordinary record again, although it still has the headers.
pub(crate) fn is_letter(record: &Record<'_>) -> bool {
    record.header(LETTER_TOPIC_ID).is_some()
        && record.header(LETTER_TOPIC) != Some(record.topic.as_bytes())
}

/// Whether `record` is a dead letter that only a pattern has brought in. Its topic belongs to
/// another configuration, so its name is not known here.
pub(crate) fn is_stray_letter(topics: &Selector, record: &Record<'_>) -> bool {
    !topics.is_named(record.topic) && is_letter(record)
}
