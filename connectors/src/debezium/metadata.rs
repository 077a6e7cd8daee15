//! Recognises Debezium's heartbeats, transaction boundaries and schema changes, which change no row.

use super::source::names_connector;
use crate::Record;
use crate::json::{self, Members};

const BOUNDARY_MEMBERS: [&str; 9] = [
    "status",
    "id",
    "event_count",
    "data_collections",
    "ts_ms",
    "ts_us",
    "ts_ns",
    "transaction_epoch",
    "transaction_rank",
];

/// Whether the record is such metadata. If `is_declared_row`, its shape alone is not enough, and
/// its topic or its key must show it too.
pub(super) fn is_metadata(
    record: &Record<'_>,
    members: &Members<'_>,
    is_declared_row: bool,
) -> bool {
    let has = |name| json::find(members, name).is_some();
    let key_has = |name: &[u8]| match record.key {
        Some(key) if memchr::memmem::find(key, name).is_some() => true,
        // A binary key does not show its names, so it may have this one.
        key => !is_declared_row && key.is_none_or(|key| !key.starts_with(b"{")),
    };
    if members.len() == 1 && has("ts_ms") {
        return key_has(b"serverName") || record.topic.starts_with("__debezium-heartbeat");
    }
    if is_like_a_boundary(members) {
        let has_no_other = members.iter().all(|(name, _)| BOUNDARY_MEMBERS.contains(&&**name));
        return record.topic.ends_with(".transaction") || has_no_other && !is_declared_row;
    }
    let is_like_a_schema_change = has("ddl")
        && has("databaseName")
        && json::find(members, "source").is_some_and(names_connector);
    is_like_a_schema_change && (key_has(b"databaseName") || has("tableChanges"))
}

fn is_like_a_boundary(members: &Members<'_>) -> bool {
    let get = |name| json::find(members, name);
    let Some(collections) = get("data_collections") else { return false };
    let is_complete = match get("status") {
        Some(r#""BEGIN""#) => true,
        Some(r#""END""#) => collections.starts_with('['),
        _ => false,
    };
    is_complete && get("id").is_some() && get("event_count").is_some()
}
