//! The key versions that an entity has had.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What is known of each key version of an entity, by its number.
pub type KeyVersions = BTreeMap<u32, KeyVersion>;

/// What is known of one key version.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct KeyVersion {
    /// The consumer group that writes it, or last did.
    pub writer: Option<String>,
    /// A digest of its layout and of what its entries' versions are. Those of two key versions can
    /// be compared only if this is the same.
    pub form: Option<u64>,
    /// If it is retired, when its last keys are gone, in milliseconds since the epoch.
    pub retired_ms: Option<i64>,
    /// Its retirement has begun, and has not yet reached all its keys.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_retiring: bool,
}
