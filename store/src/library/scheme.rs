//! Whether a consumer writes these keys with change versions. A number in a key that it is yet to
//! write would stop it.

use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

use crate::{Error, Keyspace, Store, lock};

/// How long the consumer's note is believed.
const AGE: Duration = Duration::from_secs(5);

/// The last answer, and when it was read.
#[derive(Default)]
pub(super) struct Scheme(Mutex<Option<(bool, Instant)>>);

impl Scheme {
    pub(super) fn was_of_changes(&self) -> bool {
        lock(&self.0).is_some_and(|(is_of_changes, _)| is_of_changes)
    }

    pub(super) async fn is_of_changes(
        &self,
        store: &Store,
        keyspace: &Keyspace,
    ) -> Result<bool, Error> {
        if lock(&self.0).is_none_or(|(_, since)| since.elapsed() >= AGE) {
            let is_of_changes = store.has_change_versions(keyspace).await?;
            *lock(&self.0) = Some((is_of_changes, Instant::now()));
        }
        Ok(self.was_of_changes())
    }
}
