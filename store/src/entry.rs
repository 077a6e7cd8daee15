//! The stored text of a key: `{"version":"…","value":…}`.

use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::{ChangeVersion, Conflict, Version, Write};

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
}

/// A cache's note that the source never had the row. It has no version.
pub(crate) const NEGATIVE: &str = r#"{"absent":true}"#;

/// How an entry ends while a load holds a lease on it. After `{` it is a whole entry.
pub(crate) fn lease_tail(token: u64) -> String {
    format!(r#""lease":"{token:016x}"}}"#)
}

fn is_unversioned(text: &[u8]) -> bool {
    text == NEGATIVE.as_bytes() || text.len() == 28 && text.starts_with(br#"{"lease":""#)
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
    pub(crate) fn parse(text: &[u8]) -> Result<Option<Self>, Conflict> {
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
        }))
    }
}

/// The version comes first, at a fixed place, so that the script reads it without parsing.
pub(crate) fn write_text(write: &Write<'_>, out: &mut Vec<u8>) {
    out.extend_from_slice(br#"{"version":""#);
    write.version.write_text(out);
    if let (Version::Number(_), Some(origin)) = (&write.version, write.origin) {
        out.extend_from_slice(br#"","origin":""#);
        Version::Change(*origin).write_text(out);
    }
    out.push(b'"');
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
