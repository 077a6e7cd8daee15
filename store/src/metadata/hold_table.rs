//! Where the held keys of one keyspace are stored.
//!
//! They are the fields of up to 256 hashes, so that one `HGETALL` stays short. An entry in the same
//! slot counts them, and says which hashes exist. So a writer learns from one read that it has
//! nothing to look up.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::Kind;
use crate::Keyspace;
use crate::slot::{slot, tag};

/// The keys of one keyspace's table.
#[derive(Debug, Clone)]
pub struct HoldTable {
    prefix: String,
}

/// Changes one field, if it still has the value that was read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FieldSwap {
    /// The field's name.
    pub field: String,
    /// The value that was read.
    pub old: Option<String>,
    /// The new value, whose first byte names the class in which it is counted. `None` removes it.
    pub new: Option<String>,
}

/// The value of [`HoldTable::counts_key`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableCounts {
    /// How many values begin with each character.
    pub classes: BTreeMap<char, u64>,
    /// How many fields each hash has.
    pub buckets: BTreeMap<u8, u64>,
}

impl HoldTable {
    /// The table of `keyspace`.
    pub fn of(keyspace: &Keyspace) -> Self {
        let name = Kind::Holds.key(keyspace);
        Self { prefix: format!("{name}:{{{}}}:", tag(slot(&name))) }
    }

    /// The key of the entry that holds the [`TableCounts`]. It exists only while there are fields.
    pub fn counts_key(&self) -> String {
        format!("{}counts", self.prefix)
    }

    /// The number of the hash that holds `field`.
    pub fn bucket_of(field: &str) -> u8 {
        xxh3_64(field.as_bytes()).to_le_bytes()[0]
    }

    pub(crate) fn bucket_key(&self, bucket: u8) -> String {
        format!("{}{bucket}", self.prefix)
    }
}
