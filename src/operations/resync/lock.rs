//! Lets one process at a time send signals to a source connector.
//!
//! The lock only avoids wasted snapshots. Redis can lose it, so a resync detects overlapping
//! signals by itself.

use std::time::Duration;

use anyhow::Result;
use ifnewer_store::metadata::Kind;
use ifnewer_store::{Condition, Outcome, Version, Write};

use crate::runtime::clock::random_seed;
use crate::runtime::task::Task;
use crate::view::metadata::Metadata;

/// The lock of a process that was killed is free after this time.
const TTL: Duration = Duration::from_secs(4);
const RENEWAL: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(200);

/// If it is dropped without being released, it expires.
pub(super) struct SignalLock {
    holder: Holder,
    renewing: Task<()>,
}

#[derive(Clone)]
struct Holder {
    metadata: Metadata,
    key: String,
    token: Version,
}

impl SignalLock {
    /// Waits until no other process holds the lock of `source`. It calls `waiting` meanwhile.
    pub(super) async fn take(
        metadata: &Metadata,
        source: &str,
        waiting: impl Fn(),
    ) -> Result<Self> {
        let holder = Holder {
            metadata: metadata.clone(),
            key: format!("{}{source}", Kind::Signal.prefix()),
            token: random_seed().cast_signed().into(),
        };
        while !holder.claim().await? {
            waiting();
            tokio::time::sleep(RETRY).await;
        }
        let renewer = holder.clone();
        let renewing = Task::spawn(async move {
            loop {
                tokio::time::sleep(RENEWAL).await;
                renewer.claim().await?;
            }
        });
        Ok(Self { holder, renewing })
    }

    pub(super) async fn release(self) -> Result<()> {
        self.renewing.stop().await?;
        self.holder.write(Some(&self.holder.token), Duration::from_millis(1)).await.map(drop)
    }
}

impl Holder {
    /// Renews the lock, or takes it if it is free. Returns whether this holder now has it.
    async fn claim(&self) -> Result<bool> {
        Ok(self.write(Some(&self.token), TTL).await? || self.write(None, TTL).await?)
    }

    async fn write(&self, stored: Option<&Version>, ttl: Duration) -> Result<bool> {
        let write = Write {
            ttl: Some(ttl),
            condition: Condition::Unchanged(stored),
            ..Write::put(&self.key, "true", self.token)
        };
        Ok(self.metadata.write(&[write]).await?[0] == Outcome::Written)
    }
}
