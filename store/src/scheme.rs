//! The consumer's note of which scheme of version its keys have. A key that exists says so itself,
//! but a loader must also keep its numbers out of those that the consumer is yet to write.

use std::time::SystemTime;

use crate::{Error, Keyspace, Layout, Store, Version, Write};

const CHANGE: &str = r#""change""#;
const NUMBER: &str = r#""number""#;

impl Store {
    /// Notes that the keys of `keyspace` have versions of the same scheme as `version`.
    pub async fn note_scheme(&self, keyspace: &Keyspace, version: &Version) -> Result<(), Error> {
        let now_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
        let (key, scheme) = (key(keyspace), version.number().map_or(CHANGE, |_| NUMBER));
        let notes = self.with_layout(Layout::Entry).silent();
        notes.write(&[Write::put(&key, scheme, now_ms.into())]).await.map(drop)
    }

    pub(crate) async fn has_change_versions(&self, keyspace: &Keyspace) -> Result<bool, Error> {
        let notes = self.get_versioned(&[&key(keyspace)]).await?;
        Ok(matches!(&notes[0], Ok(Some(note)) if note.value == CHANGE))
    }
}

fn key(keyspace: &Keyspace) -> String {
    keyspace.bookkeeping_key("scheme")
}
