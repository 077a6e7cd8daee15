//! Reads what a key's partial changes depend on, besides its stored row.

use anyhow::Result;
use foldhash::HashMap;
use ifnewer_store::{ChangeVersion, Keyspace};

use crate::pipeline::resolve::batch::{Batch, Chain, Step};
use crate::view::View;
use crate::view::metadata::former_row::former_row_key;
use crate::view::metadata::hold::Hold;
use crate::view::metadata::holds::record_key_name;

/// What is known about the keys of some chains. Each is found by the index of a step.
#[derive(Default)]
pub(super) struct Bases {
    /// By the first step of the chain.
    holds: HashMap<usize, Hold>,
    /// The skipped records that are known only by their record key, by the first step of the chain.
    missed: HashMap<usize, Vec<ChangeVersion>>,
    /// By the step that needs the row.
    former_rows: HashMap<usize, String>,
}

impl Bases {
    pub(super) async fn read(view: &View, batch: &Batch<'_>, chains: &[Chain]) -> Result<Self> {
        let mut bases = Self::default();
        let mut dependent = Vec::new();
        let mut movers = Vec::new();
        for chain in chains.iter().filter(|chain| chain.needs_base) {
            let indexes = batch.steps_of(chain);
            dependent.push((chain.first, &batch.steps[chain.last]));
            movers
                .extend(indexes.into_iter().filter(|&at| batch.steps[at].item.needs_former_row()));
        }
        if dependent.is_empty() {
            return Ok(bases);
        }
        let record_keys =
            dependent.iter().map(|(_, step)| (step.keyspace(), step.record.key_hash.unwrap_or(0)));
        let (marks, ()) = tokio::try_join!(biased; view.metadata().missed(record_keys), async {
            for keyspace in batch.keyspaces() {
                bases.read_holds(view, keyspace, &dependent).await?;
            }
            Ok(())
        })?;
        for ((first, _), mark) in dependent.iter().zip(marks) {
            if let Some(mark) = mark {
                bases.missed.entry(*first).or_default().push(mark);
            }
        }
        bases.read_former_rows(view, batch, movers).await?;
        Ok(bases)
    }

    async fn read_holds(
        &mut self,
        view: &View,
        keyspace: &Keyspace,
        dependent: &[(usize, &Step<'_>)],
    ) -> Result<()> {
        let own = dependent.iter().filter(|(_, step)| std::ptr::eq(step.keyspace(), keyspace));
        let own: Vec<_> = own.collect();
        if own.is_empty() {
            return Ok(());
        }
        let holds = view.metadata().holds(keyspace);
        let counts = holds.counts().await?;
        if counts.is_empty() {
            return Ok(());
        }
        // Each name comes with its chain's first step, and with whether it is a record key.
        let mut wanted = Vec::new();
        for (first, step) in own {
            wanted.push((step.key.to_owned(), *first, false));
            if let Some(hash) = step.record.key_hash.filter(|_| view.projection.records_misses) {
                wanted.push((record_key_name(hash), *first, true));
            }
        }
        wanted.retain(|(name, ..)| counts.may_include(name));
        let names: Vec<_> = wanted.iter().map(|(name, ..)| name.as_str()).collect();
        for (&(_, first, is_record_key), hold) in wanted.iter().zip(holds.read(&names).await?) {
            if is_record_key {
                let places = hold.lacks().iter().flat_map(|lack| [lack.first, lack.last]);
                self.missed.entry(first).or_default().extend(places);
            } else {
                self.holds.insert(first, hold);
            }
        }
        Ok(())
    }

    async fn read_former_rows(
        &mut self,
        view: &View,
        batch: &Batch<'_>,
        movers: Vec<usize>,
    ) -> Result<()> {
        // A round has at most one such step.
        for index in movers {
            let step = &batch.steps[index];
            let Some(key) = former_row_key(step.keyspace(), &step.item.origin) else { continue };
            if let Some(row) = view.metadata().read(&[key]).await?.remove(0).and_then(|it| it.value)
            {
                self.former_rows.insert(index, row);
            }
        }
        Ok(())
    }

    pub(super) fn take_hold(&mut self, chain: &Chain) -> Hold {
        self.holds.remove(&chain.first).unwrap_or_default()
    }

    pub(super) fn take_missed(&mut self, chain: &Chain) -> Vec<ChangeVersion> {
        self.missed.remove(&chain.first).unwrap_or_default()
    }

    pub(super) fn former_row(&self, step: usize) -> Option<&str> {
        self.former_rows.get(&step).map(String::as_str)
    }
}
