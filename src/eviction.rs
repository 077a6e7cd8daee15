//! Whether a projection can live with what Redis may evict.

use std::time::Duration;

use anyhow::{Result, bail};
use ifnewer_store::{Error, Eviction};

use crate::config::{Kind, Layout};
use crate::job::Job;
use crate::outage::persist;

pub(crate) async fn check_eviction(job: &Job, patience: Option<Duration>) -> Result<()> {
    let projection = &job.projection;
    let (kind, is_entry) = (projection.settings.kind, projection.settings.layout == Layout::Entry);
    if kind == Kind::Cache && is_entry {
        return Ok(());
    }
    match persist(patience, || job.store.eviction()).await {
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
