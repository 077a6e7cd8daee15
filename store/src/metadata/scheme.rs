//! What the consumer records about how it writes a keyspace: the scheme of its versions, its layout
//! and its key template. The library reads this, so that it finds the same keys and guards them in
//! the same way, and keeps its numbers out of keys that hold places in a change log.

use std::collections::BTreeMap;
use std::sync::Mutex;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::Kind;
use crate::Keyspace;

/// The kind of version that the keys of a keyspace have.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scheme {
    /// See [`crate::Version::Number`].
    Number,
    /// See [`crate::Version::Change`].
    Change,
}

/// The schemes that this process has written or read, so that it can note them again. Each is
/// under the key of its note and its key template.
pub(crate) type KnownSchemes = Mutex<HashMap<(String, String), Scheme>>;

/// How one projection writes its keys.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct KeyForm {
    /// The name of the layout's format.
    pub layout: String,
    pub scheme: Option<Scheme>,
}

/// The projections of one namespace, entity and key version, by their [`template_text`].
pub(crate) type KeyForms = BTreeMap<String, KeyForm>;

/// What the consumers have noted about one namespace, entity and key version.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct SchemeMetadata {
    pub scheme: Option<Scheme>,
    pub forms: KeyForms,
}

/// It is empty for the usual keys.
pub(crate) fn template_text(keyspace: &Keyspace) -> String {
    keyspace.template().map(|template| template.text("")).unwrap_or_default()
}

pub(crate) fn identity(keyspace: &Keyspace) -> (String, String) {
    (Kind::Scheme.key(keyspace), template_text(keyspace))
}
