//! Requests that the consumers compare an entity's rows with its topic, and repair them.

use anyhow::Result;
use ifnewer_store::Keyspace;
use ifnewer_store::metadata::Kind;
use serde::{Deserialize, Serialize};

use super::Metadata;

/// If both apply, the one that is declared last counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RepairCause {
    /// A replay has written old states, onto which a consumer may have merged a new change.
    Replayed,
    /// A key's record came after a later one from another partition, which may have needed it.
    #[default]
    Overtaken,
    /// Something else has removed rows from Redis.
    Vanished,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RepairRequest {
    pub cause: RepairCause,
    /// How often a repair was asked for. `done` is the last request that was completed.
    requested: u64,
    done: u64,
}

impl RepairRequest {
    pub(crate) fn is_due(&self) -> bool {
        self.done < self.requested
    }

    /// Says what is being repaired, if anything is.
    pub(crate) fn why(&self) -> Option<&'static str> {
        self.is_due().then_some(match self.cause {
            RepairCause::Replayed => {
                "a replay has written rows, which are being checked against the topic"
            }
            RepairCause::Overtaken => {
                "keys have moved between partitions, so their rows are being checked against the topic"
            }
            RepairCause::Vanished => "rows have vanished from Redis, and are being restored",
        })
    }
}

impl Metadata {
    pub(crate) async fn request_repair(
        &self,
        keyspace: &Keyspace,
        cause: RepairCause,
    ) -> Result<()> {
        let request = |stored: &mut RepairRequest| {
            stored.cause = if stored.is_due() { stored.cause.max(cause) } else { cause };
            stored.requested += 1;
        };
        self.update(&Kind::Repair.key(keyspace), request).await.map(drop)
    }

    /// Records that a repair which began after `request` has ended.
    pub(crate) async fn finish_repair(
        &self,
        keyspace: &Keyspace,
        request: RepairRequest,
    ) -> Result<()> {
        let finish = |stored: &mut RepairRequest| {
            if stored.requested >= request.requested {
                stored.done = stored.done.max(request.requested);
            }
        };
        self.update(&Kind::Repair.key(keyspace), finish).await.map(drop)
    }
}
