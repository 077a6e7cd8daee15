//! Why a projection has failed in a process that goes on running. The note is for `ifnewer status`,
//! and it expires soon after that process has stopped renewing it.

use std::time::Duration;

use anyhow::Result;
use ifnewer_store::metadata::Kind;

use crate::view::View;

pub(crate) const RENEWAL: Duration = Duration::from_secs(1);
const TTL: Duration = Duration::from_secs(3);

pub(crate) async fn store(view: &View, cause: &str) -> Result<()> {
    let key = Kind::Failed.key(&view.own_keyspace()?);
    view.metadata().set(&key, &serde_json::to_string(cause)?, Some(TTL)).await
}

pub(crate) async fn read(view: &View) -> Result<Option<String>> {
    let key = Kind::Failed.key(&view.own_keyspace()?);
    Ok(view.metadata().read_json(&[key]).await?.remove(0))
}
