//! Checks that Redis's eviction policy is safe for a projection.

use std::time::Duration;

use anyhow::{Result, bail};
use ifnewer_store::consumer::Eviction;
use ifnewer_store::{Error, Layout};

use super::View;
use crate::config::projection::Kind;
use crate::runtime::retry::retry_while_unavailable;

pub(crate) async fn check_eviction(view: &View, patience: Option<Duration>) -> Result<()> {
    let projection = &view.projection;
    let kind = projection.settings.kind;
    let is_entry = projection.settings.layout == Layout::Entry;
    if kind == Kind::Cache && is_entry {
        return Ok(());
    }
    match retry_while_unavailable(patience, || view.store.eviction()).await {
        Ok(Eviction::Nothing) => {}
        Ok(Eviction::ExpiringKeys) if !projection.rows_expire() => {}
        Ok(Eviction::ExpiringKeys) if is_entry => tracing::warn!(
            "Redis has a volatile maxmemory-policy, so it may evict rows before their time; they \
             are then missing until the topic has been read again"
        ),
        Err(error) if kind == Kind::Store || !matches!(error, Error::Evicts { .. }) => {
            return Err(error.into());
        }
        _ => bail!(
            "Redis may evict a row or its version, which this layout keeps apart; set \
             maxmemory-policy to noeviction, or use the entry layout"
        ),
    }
    Ok(())
}
