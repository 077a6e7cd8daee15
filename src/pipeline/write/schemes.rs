//! Tells the applications how a keyspace is written, so that they can share its keys.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use foldhash::HashSet;
use ifnewer_store::Keyspace;
use ifnewer_store::Store;

use crate::pipeline::resolve::batch::Batch;
use crate::pipeline::resolve::key_state::ChangeOutcome;
use crate::runtime::lock;
use crate::runtime::retry::retry_while_unavailable;
use crate::view::View;
use crate::view::partition::Partition;

/// The keyspaces whose version scheme has been stored.
#[derive(Default)]
pub(crate) struct Schemes(Mutex<HashSet<Keyspace>>);

impl Schemes {
    /// Stores the version scheme of each keyspace that the batch is the first to write. Only a
    /// write that Redis has accepted counts, because a refused one may be of the wrong scheme.
    pub(crate) async fn note(
        &self,
        store: &Store,
        batch: &Batch<'_>,
        keyspaces: &[&Keyspace],
    ) -> Result<()> {
        for &keyspace in keyspaces {
            let mut written = batch.steps.iter().filter(|step| {
                matches!(step.outcome, Some(ChangeOutcome::Written | ChangeOutcome::Deleted))
            });
            if !lock(&self.0).contains(keyspace)
                && let Some(step) = written.find(|step| std::ptr::eq(step.keyspace(), keyspace))
            {
                retry_while_unavailable(None, || store.record_scheme(keyspace, &step.item.version))
                    .await?;
                lock(&self.0).insert(keyspace.clone());
            }
        }
        Ok(())
    }
}

/// Stores the version schemes that Redis lacks: before the first record, and after a flush or a
/// failover.
pub(crate) async fn restore(view: &View, partitions: &[Arc<Partition>]) -> Result<()> {
    let mut keyspaces = HashSet::default();
    for topic in partitions.iter().map(|partition| &partition.topic) {
        for (keyspace, output) in topic.keyspaces.iter().zip(&topic.outputs) {
            if output.key_version.takes_rows() {
                keyspaces.insert(keyspace);
            }
        }
    }
    let keyspaces = Vec::from_iter(keyspaces);
    let configured = view.projection.configured_scheme();
    Ok(retry_while_unavailable(None, || view.store.restore_schemes(&keyspaces, configured)).await?)
}
