//! Tells the loaders of a keyspace whether their numbers can share its keys.

use std::sync::Mutex;

use anyhow::Result;
use foldhash::HashSet;
use ifnewer_store::{Keyspace, Store};

use super::{Batch, Fate};
use crate::lock;
use crate::outage::persist;

/// The keyspaces that have been noted.
#[derive(Default)]
pub(super) struct Schemes(Mutex<HashSet<Keyspace>>);

impl Schemes {
    /// Only a write that Redis has taken counts, as a refused one may be of the wrong scheme.
    pub(super) async fn note(
        &self,
        store: &Store,
        batch: &Batch<'_>,
        keyspaces: &[&Keyspace],
    ) -> Result<()> {
        for &keyspace in keyspaces {
            let mut written = batch.steps.iter().filter(|step| step.fate == Some(Fate::Written));
            if !lock(&self.0).contains(keyspace)
                && let Some(step) = written.find(|step| std::ptr::eq(step.keyspace(), keyspace))
            {
                persist(None, || store.note_scheme(keyspace, &step.item.version)).await?;
                lock(&self.0).insert(keyspace.clone());
            }
        }
        Ok(())
    }
}
