//! Carries a row from its former primary key to its new one.
//!
//! Debezium sends such a change as a delete and a create, perhaps to two partitions, and the create
//! lacks the unchanged large columns. Both have the same position, which names the row here.

use std::time::Duration;

use anyhow::Result;
use ifnewer_store::metadata::Kind;
use ifnewer_store::{ChangeVersion, Condition, Keyspace, Position, Write};

use super::Metadata;
use crate::view::rows::next_page;

/// The key of the row that `change` moves. Only PostgreSQL gives each row's change its own position.
pub(crate) fn former_row_key(keyspace: &Keyspace, change: &ChangeVersion) -> Option<String> {
    let Position::Wal { lsn, .. } = change.position() else { return None };
    Some(Kind::FormerRow.key_with(keyspace, format_args!("{lsn}:{}", change.source_time_us())))
}

impl Metadata {
    /// Stores each row under its [`former_row_key`].
    pub(crate) async fn keep_former_rows(&self, rows: &[(String, String)]) -> Result<()> {
        let writes = rows.iter().map(|(key, row)| Write {
            ttl: Kind::FormerRow.ttl(),
            condition: Condition::Takeover,
            ..Write::put(key, row, 0.into())
        });
        self.write(&writes.collect::<Vec<_>>()).await.map(drop)
    }

    pub(crate) async fn drop_former_rows(&self, keys: &[String]) -> Result<()> {
        let writes = keys.iter().map(|key| Write {
            condition: Condition::Takeover,
            ..Write::delete(key, 0.into(), Duration::ZERO)
        });
        self.write(&writes.collect::<Vec<_>>()).await.map(drop)
    }

    /// Drops all former rows of `keyspace`, as they may show what a new mask hides.
    pub(crate) async fn drop_all_former_rows(&self, keyspace: &Keyspace) -> Result<()> {
        let prefix = Kind::FormerRow.key_with(keyspace, "");
        let mut scan = self.store.scan(&prefix);
        while let Some(page) = next_page(&mut scan).await? {
            self.drop_former_rows(&page).await?;
        }
        Ok(())
    }
}
