//! Recognises the envelopes of other change-data-capture tools, which must not be stored as rows.

use serde_json::value::RawValue;

use crate::json::{self, Members};

pub(crate) const COCKROACH: &str = "a CockroachDB changefeed";
pub(crate) const MONGO: &str = "MongoDB's own Kafka connector";
const CANAL: &str = "Canal";
const GOLDEN_GATE: &str = "Oracle GoldenGate";
const WAL2JSON: &str = "wal2json";

/// The members in which tools keep a row.
const ROW_MEMBERS: [&str; 8] =
    ["data", "after", "before", "payload", "row", "record", "new", "columns"];

/// Returns the name of the tool whose envelope has these members.
pub(crate) fn tool(members: &Members<'_>) -> Option<&'static str> {
    unmistakable_tool(members).or_else(|| probable_tool(members))
}

/// Recognises an envelope by members that no ordinary table has. The record's key cannot overrule
/// this, because some tools put the row's columns, or an `id` of their own, beside these members.
pub(crate) fn unmistakable_tool(members: &Members<'_>) -> Option<&'static str> {
    members.iter().find_map(|(name, value)| match &**name {
        "isDdl" if has(members, "database") => Some(CANAL),
        "pkNames" | "mysqlType" | "es" if has_canal_rows(members) => Some(CANAL),
        "op_ts" if has(members, "op_type") => oracle_tool(members),
        "action" if has_wal2json_columns(members) => Some(WAL2JSON),
        "change" if is_wal2json_transaction(value) => Some(WAL2JSON),
        "dynamodb" if has_member(value, "Keys") => Some("a DynamoDB stream"),
        "beforeData" if member_has(members, "headers", "operation") => Some("Qlik Replicate"),
        "source_metadata" if is_datastream(members, value) => Some("Google Datastream"),
        _ => None,
    })
}

/// Recognises an envelope by members that a table could also have.
pub(crate) fn probable_tool(members: &Members<'_>) -> Option<&'static str> {
    let mut found = None;
    for (name, value) in members {
        found = found.or(match &**name {
            "type" if is_canal(members) => Some(CANAL),
            "action" | "change" if is_bare_wal2json(members) => Some(WAL2JSON),
            "type" if is_maxwell(members) => Some("Maxwell"),
            "metadata" if is_dms(value) => Some("AWS DMS"),
            "op_type" if is_golden_gate(members) => Some(GOLDEN_GATE),
            "after" | "resolved" | "__crdb__" if is_cockroach(members) => Some(COCKROACH),
            "operationType" if is_mongo(members) => Some(MONGO),
            _ => None,
        });
    }
    found
}

/// Whether one member names a kind of change and another holds a row, as in any tool's envelope.
pub(crate) fn is_like_an_envelope(members: &Members<'_>) -> bool {
    const NAMES: [&str; 7] =
        ["op", "operation", "type", "action", "kind", "op_type", "change_type"];
    const CHANGES: [&str; 11] =
        ["c", "r", "i", "u", "d", "create", "read", "insert", "update", "upsert", "delete"];
    let has_row = members.iter().any(|(name, value)| {
        (value.starts_with('{') || value.starts_with("[{")) && ROW_MEMBERS.contains(&&**name)
    });
    let is_change = |word: &str| CHANGES.iter().any(|change| change.eq_ignore_ascii_case(word));
    has_row && NAMES.iter().any(|name| text(members, name).is_some_and(is_change))
}

/// Whether the key is the resume token that MongoDB's own connector gives its records.
pub(crate) fn is_resume_token(key: &str) -> bool {
    if !key.contains("_data") {
        return false;
    }
    let Ok(key) = json::unquoted(key) else { return false };
    matches!(json::member(&key, "_id"), Ok(Some(id)) if has_member(id, "_data"))
}

fn text<'a>(members: &Members<'a>, name: &str) -> Option<&'a str> {
    json::find(members, name)?.strip_prefix('"')?.strip_suffix('"')
}

fn has(members: &Members<'_>, name: &str) -> bool {
    json::find(members, name).is_some()
}

fn begins(members: &Members<'_>, name: &str, first: char) -> bool {
    json::find(members, name).is_some_and(|value| value.starts_with(first))
}

fn has_member(object: &str, name: &str) -> bool {
    object.starts_with('{') && matches!(json::member(object, name), Ok(Some(_)))
}

fn member_has(members: &Members<'_>, name: &str, inner: &str) -> bool {
    json::find(members, name).is_some_and(|object| has_member(object, inner))
}

fn has_canal_rows(members: &Members<'_>) -> bool {
    begins(members, "data", '[')
        && matches!(text(members, "type"), Some("INSERT" | "UPDATE" | "DELETE" | "INIT"))
}

fn is_canal(members: &Members<'_>) -> bool {
    has_canal_rows(members) && (has(members, "table") || has(members, "old"))
}

fn is_maxwell(members: &Members<'_>) -> bool {
    let Some(kind) = text(members, "type").filter(|_| has(members, "database")) else {
        return false;
    };
    let is_row = matches!(kind, "insert" | "update" | "delete") || kind.starts_with("bootstrap-");
    let is_ddl = kind.starts_with("table-") || kind.starts_with("database-");
    is_row && begins(members, "data", '{') || is_ddl && has(members, "sql")
}

fn is_dms(metadata: &str) -> bool {
    has_member(metadata, "record-type") && has_member(metadata, "operation")
}

fn is_golden_gate(members: &Members<'_>) -> bool {
    begins(members, "after", '{') || begins(members, "before", '{')
}

/// Names the tool that sends `op_type` and `op_ts`, by the member that holds its position.
fn oracle_tool(members: &Members<'_>) -> Option<&'static str> {
    if has(members, "scn") && !has(members, "pos") {
        return Some("Confluent's Oracle CDC connector");
    }
    (has(members, "pos") || has(members, "current_ts")).then_some(GOLDEN_GATE)
}

/// Whether this is a change of a row in wal2json's second format.
fn has_wal2json_columns(members: &Members<'_>) -> bool {
    matches!(text(members, "action"), Some("I" | "U" | "D"))
        && has(members, "table")
        && (begins(members, "columns", '[') || begins(members, "identity", '['))
}

/// Whether `changes` lists a transaction's changes in wal2json's first format.
fn is_wal2json_transaction(changes: &str) -> bool {
    let Some(rest) = changes.strip_prefix('[') else { return false };
    let first = serde_json::Deserializer::from_str(rest).into_iter::<&RawValue>().next();
    let Some(Ok(first)) = first else { return false };
    has_member(first.get(), "kind")
        && (has_member(first.get(), "table") || has_member(first.get(), "prefix"))
}

/// Whether this is a record of wal2json without a row, such as a commit or a TRUNCATE.
fn is_bare_wal2json(members: &Members<'_>) -> bool {
    const MEMBERS: [&str; 12] = [
        "action",
        "change",
        "xid",
        "timestamp",
        "origin",
        "lsn",
        "nextlsn",
        "schema",
        "table",
        "transactional",
        "prefix",
        "content",
    ];
    let has_no_row = matches!(text(members, "action"), Some("B" | "C" | "T" | "M"))
        || begins(members, "change", '[');
    has_no_row && members.iter().all(|(name, _)| MEMBERS.contains(&&**name))
}

fn is_datastream(members: &Members<'_>, metadata: &str) -> bool {
    begins(members, "payload", '{')
        && (has_member(metadata, "change_type") || has_member(metadata, "is_deleted"))
}

fn is_cockroach(members: &Members<'_>) -> bool {
    const MEMBERS: [&str; 6] = ["after", "before", "updated", "mvcc_timestamp", "key", "topic"];
    let is_wrapped = (begins(members, "after", '{') || begins(members, "after", 'n'))
        && members.iter().all(|(name, _)| MEMBERS.contains(&&**name));
    let is_resolved = members.len() == 1 && text(members, "resolved").is_some();
    is_wrapped || is_resolved || has(members, "__crdb__")
}

fn is_mongo(members: &Members<'_>) -> bool {
    ["documentKey", "ns", "fullDocument", "clusterTime"].iter().any(|name| has(members, name))
        || json::find(members, "_id").is_some_and(|id| has_member(id, "_data"))
}
