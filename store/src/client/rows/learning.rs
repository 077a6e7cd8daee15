//! When a store or a cache reads the consumer's metadata, which may come long after it was built.

use std::time::Duration;

use crate::client::Core;
use crate::client::local::channel::Listener as _;
use crate::{Error, Scheme};

/// How long a call waits for the notes. If Redis is slower, the call goes by what is known.
const PATIENCE: Duration = Duration::from_millis(250);

impl<K, V: Send + Sync> Core<K, V> {
    pub(crate) fn has_change_versions(&self) -> bool {
        self.rows.placements.read().scheme == Some(Scheme::Change)
    }

    pub(crate) async fn learn(&self) -> Result<(), Error> {
        if self.rows.placements.learn(&self.rows.store).await? {
            self.local.clear(false);
        }
        Ok(())
    }

    /// Asks whether a consumer has begun to write the keys, unless that is known or was just asked.
    pub(crate) async fn recheck(&self) {
        if self.rows.placements.is_recheck_due() {
            // If Redis fails, the call itself finds that out and reports it.
            let _ = Box::pin(tokio::time::timeout(PATIENCE, self.learn())).await;
        }
    }
}
