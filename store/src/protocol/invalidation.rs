//! The messages that invalidate local copies: `{"from":…,"keys":[…]}`, on a channel for each
//! namespace.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// The channel on which a store publishes invalidations, and the number that identifies it there.
pub(crate) struct Publisher {
    pub channel: String,
    pub sender: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Invalidation<'a> {
    pub from: u64,
    #[serde(borrow)]
    pub keys: Vec<Key<'a>>,
}

/// Serde borrows a `Cow` only if it is a field itself.
#[derive(Serialize, Deserialize)]
pub(crate) struct Key<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl Publisher {
    /// Only the first segment counts, as one key can be split into namespace and entity in two ways.
    pub(crate) fn new(namespace: &str) -> Self {
        let first = namespace.split(':').next().unwrap_or_default();
        Self { channel: format!("ifnewer:changes:{first}"), sender: rand::random() }
    }

    pub(crate) fn message<'a>(&self, keys: impl IntoIterator<Item = &'a str>) -> String {
        let keys = keys.into_iter().map(|key| Key(key.into())).collect();
        serde_json::to_string(&Invalidation { from: self.sender, keys }).unwrap_or_default()
    }
}
