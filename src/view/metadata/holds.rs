//! The held keys of one keyspace in Redis.
//!
//! A writer that holds a key reads the key again afterwards, and a writer of a row reads the counts
//! afterwards. So whichever comes second releases a hold that the row has made needless.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use ifnewer_store::metadata::{FieldSwap, HoldTable, TableCounts};
use ifnewer_store::{Entry, Keyspace};

use super::Metadata;
use super::hold::{Hold, HoldReason};
use crate::runtime::retry::retry_while_unavailable;
use crate::view::remedy::Remedy;

const RECORD_KEY_MARK: &str = "ifnewer:record-key:";

/// The name under which a record key is held, where a bad record does not show its row's key. No
/// row's key begins like it.
pub(crate) fn record_key_name(key_hash: u64) -> String {
    format!("{RECORD_KEY_MARK}{key_hash:016x}")
}

/// Whether a held name is the key of a row, and not a [`record_key_name`].
pub(crate) fn is_row_key(name: &str) -> bool {
    !name.starts_with(RECORD_KEY_MARK)
}

/// How many keys are held, and why. Clones share the counts.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct HoldCounts(Option<Arc<TableCounts>>);

impl HoldCounts {
    pub(super) fn from_entry(entry: Option<&Entry>) -> Self {
        Self(entry.and_then(|entry| serde_json::from_str(entry.value.as_ref()?).ok().map(Arc::new)))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn of(&self, reason: HoldReason) -> u64 {
        self.0
            .as_ref()
            .and_then(|counts| counts.classes.get(&reason.letter()).copied())
            .unwrap_or(0)
    }

    /// The reasons that some key has, with their counts.
    pub(crate) fn by_reason(&self) -> BTreeMap<HoldReason, u64> {
        let counts = HoldReason::ALL.into_iter().map(|reason| (reason, self.of(reason)));
        counts.filter(|(_, count)| *count > 0).collect()
    }

    /// How many keys stay held until a new record comes or a person acts.
    pub(crate) fn stuck(&self) -> u64 {
        self.by_reason().values().sum::<u64>() - self.of(HoldReason::Waiting)
    }

    /// How many keys a resync can release.
    pub(crate) fn mendable(&self) -> u64 {
        HoldReason::ALL.into_iter().filter(|it| it.is_mendable()).map(|it| self.of(it)).sum()
    }

    /// It is false for most names that are not held, and true for all that are.
    pub(crate) fn may_include(&self, name: &str) -> bool {
        self.0
            .as_ref()
            .is_some_and(|counts| counts.buckets.contains_key(&HoldTable::bucket_of(name)))
    }

    /// The numbers of the pages that have keys.
    pub(crate) fn pages(&self) -> Vec<u8> {
        self.0.iter().flat_map(|counts| counts.buckets.keys().copied()).collect()
    }

    /// Says how many keys are stuck, why, and how to mend them.
    pub(crate) fn explain(&self, Remedy { target, resend_rows }: &Remedy) -> Option<String> {
        let mut counts = self.by_reason();
        counts.remove(&HoldReason::Waiting);
        let parts =
            counts.iter().map(|(reason, count)| format!("{count} {}", reason.description()));
        let mut text = match self.stuck() {
            0 => return None,
            1 => "1 key is held".to_owned(),
            count => format!("{count} keys are held"),
        };
        text += &format!(
            " ({}). To list them, run: ifnewer held {target}",
            Vec::from_iter(parts).join(", ")
        );
        if counts.remove(&HoldReason::Foreign).is_some() {
            text += &format!(
                "; delete the other program's data or, to take over the keys of another sink, stop \
                 that sink and these consumers, and run: ifnewer adopt {target} --yes"
            );
        }
        if !counts.is_empty() {
            text += &match resend_rows {
                Some(resend_rows) => format!("; a whole row releases a key, so {resend_rows}"),
                None => format!("; {}", Remedy::AUTOMATIC),
            };
        }
        Some(text)
    }
}

pub(crate) struct Holds<'a> {
    metadata: &'a Metadata,
    table: HoldTable,
}

impl Metadata {
    pub(crate) fn holds(&self, keyspace: &Keyspace) -> Holds<'_> {
        Holds { metadata: self, table: HoldTable::of(keyspace) }
    }
}

impl Holds<'_> {
    pub(crate) async fn counts(&self) -> Result<HoldCounts> {
        let entry = self.metadata.read(&[self.table.counts_key()]).await?.remove(0);
        Ok(HoldCounts::from_entry(entry.as_ref()))
    }

    pub(crate) async fn read(&self, names: &[&str]) -> Result<Vec<Hold>> {
        let texts = self.texts(names).await?;
        Ok(texts.iter().map(|text| Hold::parse(text.as_deref().unwrap_or_default())).collect())
    }

    async fn texts(&self, names: &[&str]) -> Result<Vec<Option<String>>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        Ok(retry_while_unavailable(None, || self.metadata.store.fields(&self.table, names)).await?)
    }

    /// The held keys of one of [`HoldCounts::pages`], which is a 256th of all.
    pub(crate) async fn page(&self, number: u8) -> Result<Vec<(String, Hold)>> {
        let store = &self.metadata.store;
        let fields = retry_while_unavailable(None, || store.bucket(&self.table, number)).await?;
        Ok(fields.into_iter().map(|(name, text)| (name, Hold::parse(&text))).collect())
    }

    /// Changes the hold of each of the distinct `names` atomically. `change` gets the name's index,
    /// and is called again if another writer has come between.
    pub(crate) async fn update(
        &self,
        names: &[&str],
        mut change: impl FnMut(usize, &mut Hold),
    ) -> Result<()> {
        let mut left: Vec<usize> = (0..names.len()).collect();
        while !left.is_empty() && !self.metadata.is_read_only {
            let wanted: Vec<_> = left.iter().map(|&index| names[index]).collect();
            let mut changed = Vec::new();
            let mut swaps = Vec::new();
            for (&index, old) in left.iter().zip(self.texts(&wanted).await?) {
                let mut hold = Hold::parse(old.as_deref().unwrap_or_default());
                change(index, &mut hold);
                let new = hold.encode();
                if new != old {
                    changed.push(index);
                    swaps.push(FieldSwap { field: names[index].to_owned(), old, new });
                }
            }
            if swaps.is_empty() {
                break;
            }
            let store = &self.metadata.store;
            let are_made =
                retry_while_unavailable(None, || store.swap_fields(&self.table, &swaps)).await?;
            let refused = changed.into_iter().zip(are_made).filter(|(_, is_made)| !is_made);
            left = refused.map(|(index, _)| index).collect();
        }
        Ok(())
    }

    /// Gives `change` the hold of every held key, and stores those that it changes.
    pub(crate) async fn update_all(&self, change: impl Fn(&mut Hold)) -> Result<()> {
        for number in self.counts().await?.pages() {
            let page = self.page(number).await?;
            let would_change = |hold: &Hold| {
                let mut changed = hold.clone();
                change(&mut changed);
                changed != *hold
            };
            let due = page.iter().filter(|(_, hold)| would_change(hold));
            let names: Vec<_> = due.map(|(name, _)| name.as_str()).collect();
            self.update(&names, |_, hold| change(hold)).await?;
        }
        Ok(())
    }
}
