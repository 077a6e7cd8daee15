//! The stored text of a key: `{"version":"…","value":…}`.

use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::{ChangeVersion, Condition, Conflict, Version, Write};

/// What a key holds: a value or a tombstone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    /// The version of the last write.
    pub version: Version,
    /// The value as JSON. A tombstone has none.
    pub value: Option<String>,
    /// The Kafka record that wrote the entry, if one did.
    pub origin: Option<ChangeVersion>,
    /// The application that wrote the entry, if one said so.
    pub writer: Option<String>,
    /// A cache has dropped the value and kept its version. The row may well exist.
    pub is_evicted: bool,
    /// A cache has loaded it, or a migration has copied it from the older key version. If its version
    /// is a number, it gives way to a write whose version is a place in a change log.
    pub is_provisional: bool,
}

/// An [`Entry`] without its value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct EntryHead {
    /// The version of the last write.
    pub version: Version,
    /// The Kafka record that wrote the entry, if one did.
    pub origin: Option<ChangeVersion>,
    /// It is false for a tombstone, and for a row that has expired or was evicted.
    pub has_value: bool,
    /// A cache has dropped the value and kept its version.
    pub is_evicted: bool,
}

/// A cache's note that the source never had the row. It has no version.
pub const NEGATIVE: &str = r#"{"absent":true}"#;

/// How an entry ends while a load holds a lease on it. After `{` it is a whole entry.
pub fn lease_tail(token: u64) -> String {
    format!(r#""lease":"{token:016x}"}}"#)
}

fn is_unversioned(text: &[u8]) -> bool {
    text == NEGATIVE.as_bytes() || text.len() == 28 && text.starts_with(br#"{"lease":""#)
}

const LOADED: &[u8] = br#","loaded":true"#;
const COPIED: &[u8] = br#","copied":true"#;

/// Whether `mark` is the member that follows the version of the entry `text`.
fn has_mark(text: &[u8], mark: &[u8]) -> bool {
    let Some(rest) = text.strip_prefix(br#"{"version":""#) else { return false };
    let version_end = rest.iter().position(|&byte| byte == b'"');
    version_end.is_some_and(|end| rest[end + 1..].starts_with(mark))
}

/// Whether a cache's load wrote the entry `text`.
pub fn is_loaded(text: &[u8]) -> bool {
    has_mark(text, LOADED)
}

/// Whether a migration copied the entry `text` from an older key version.
pub fn is_copied(text: &[u8]) -> bool {
    has_mark(text, COPIED)
}

/// Whether `text` is a cache's lease, negative entry or load.
pub fn is_cache_content(text: &[u8]) -> bool {
    is_unversioned(text) || is_loaded(text)
}

/// A live value and its version.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Versioned<T> {
    /// The value.
    pub value: T,
    /// Its version.
    pub version: Version,
}

/// Members that it does not name are ignored, which leaves room for more.
#[derive(Deserialize)]
struct Members<'a> {
    version: &'a str,
    origin: Option<&'a str>,
    writer: Option<String>,
    #[serde(default)]
    evicted: bool,
    #[serde(default, borrow, deserialize_with = "even_if_null")]
    value: Option<&'a RawValue>,
}

fn even_if_null<'de, D: Deserializer<'de>>(input: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(input).map(Some)
}

impl Entry {
    /// The entry without its value.
    pub fn head(&self) -> EntryHead {
        let Self { version, origin, is_evicted, .. } = *self;
        EntryHead { version, origin, has_value: self.value.is_some(), is_evicted }
    }

    /// The write that copies it to `key` for good, if it is newer there.
    pub fn write_to<'a>(&'a self, key: &'a str) -> Write<'a> {
        Write {
            value: self.value.as_deref(),
            origin: self.origin.as_ref(),
            writer: self.writer.as_deref(),
            evicts: self.is_evicted,
            ..Write::put(key, "", self.version)
        }
    }

    /// A lease and a negative entry are no entry.
    pub fn parse(text: &[u8]) -> Result<Option<Self>, Conflict> {
        if is_unversioned(text) {
            return Ok(None);
        }
        let members: Members = serde_json::from_slice(text).map_err(|_| Conflict::Foreign)?;
        let version = Version::parse(members.version).ok_or(Conflict::Foreign)?;
        let origin = match members.origin.and_then(Version::parse).unwrap_or(version) {
            Version::Change(change) => Some(change),
            Version::Number(_) => None,
        };
        let value = members.value.map(|value| value.get().to_owned());
        Ok(Some(Self {
            version,
            origin,
            value,
            writer: members.writer,
            is_evicted: members.evicted,
            is_provisional: is_loaded(text) || is_copied(text),
        }))
    }
}

/// Appends the entry that `write` stores.
pub fn write_text(write: &Write<'_>, out: &mut Vec<u8>) {
    write_text_with(write, "", out);
}

/// The version and the mark of a load or a copy come first, at fixed places, so that the script reads
/// them without parsing. Each of the further `members` begins with its comma.
pub fn write_text_with(write: &Write<'_>, members: &str, out: &mut Vec<u8>) {
    out.extend_from_slice(br#"{"version":""#);
    write.version.write_text(out);
    out.push(b'"');
    match write.condition {
        Condition::Leased(_) => out.extend_from_slice(LOADED),
        Condition::Copied if write.value.is_some() => out.extend_from_slice(COPIED),
        _ => {}
    }
    if let (Version::Number(_), Some(origin)) = (&write.version, write.origin) {
        out.extend_from_slice(br#","origin":""#);
        Version::Change(*origin).write_text(out);
        out.push(b'"');
    }
    out.extend_from_slice(members.as_bytes());
    if write.evicts && write.value.is_none() {
        out.extend_from_slice(br#","evicted":true"#);
    }
    if let Some(writer) = write.writer {
        out.extend_from_slice(br#","writer":"#);
        let _ = serde_json::to_writer(&mut *out, writer);
    }
    if let Some(value) = write.value {
        out.extend_from_slice(br#","value":"#);
        out.extend_from_slice(value.as_bytes());
    }
    out.push(b'}');
}
