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
    #[serde(default, borrow, deserialize_with = "even_if_null")]
    value: Option<&'a RawValue>,
}

fn even_if_null<'de, D: Deserializer<'de>>(input: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(input).map(Some)
}

impl Entry {
    pub(crate) fn parse(text: &[u8]) -> Result<Self, Conflict> {
        let members: Members = serde_json::from_slice(text).map_err(|_| Conflict::Foreign)?;
        let version = Version::parse(members.version).ok_or(Conflict::Foreign)?;
        let origin = match members.origin.and_then(Version::parse).unwrap_or(version) {
            Version::Change(change) => Some(change),
            Version::Number(_) => None,
        };
        Ok(Self { version, origin, value: members.value.map(|value| value.get().to_owned()) })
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
    if let Some(value) = write.value {
        out.extend_from_slice(br#","value":"#);
        out.extend_from_slice(value.as_bytes());
    }
    out.push(b'}');
}
