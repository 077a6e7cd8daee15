//! Small JSON documents in Redis that several processes change.

use serde::de::DeserializeOwned;

use crate::{Conflict, Entry};

/// The document in an entry. It is the default if the key is missing or unreadable.
pub(crate) fn parse<T: DeserializeOwned + Default>(entry: &Result<Option<Entry>, Conflict>) -> T {
    let Ok(Some(Entry { value: Some(text), .. })) = entry else { return T::default() };
    serde_json::from_str(text).unwrap_or_default()
}
