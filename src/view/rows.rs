//! Reads stored values, no more at once than fit in memory.

use anyhow::Result;
use ifnewer_store::{ChangeVersion, Conflict, Entry, EntryHead, Keyspace, Scan};

use super::View;
use crate::projection::identity::begins_with_attribute;
use crate::runtime::retry::{Outage, retry_while_unavailable};

/// About how many bytes of stored values one read brings.
const PAGE_BYTES: usize = 4 << 20;

/// What a key holds.
pub(crate) type Stored = Result<Option<Entry>, Conflict>;

impl View {
    /// Reads what the first few of `keys` hold. It reads at least one, and stops when their values
    /// fill a page. It waits for as long as Redis is unavailable.
    pub(crate) async fn first_entries(&self, keys: &[&str]) -> Result<Vec<Stored>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        Ok(retry_while_unavailable(None, || self.store.entries_within(keys, PAGE_BYTES)).await?)
    }
}

/// The rows of a keyspace.
pub(crate) struct RowScan<'a> {
    view: &'a View,
    keyspace: &'a Keyspace,
    scan: Scan<'a>,
    waiting: Vec<String>,
    /// The attributes that any configuration keeps among these keys, once they have been read.
    attributes: Option<Vec<String>>,
}

impl<'a> RowScan<'a> {
    pub(crate) fn of(view: &'a View, keyspace: &'a Keyspace) -> Self {
        let scan = view.store.scan(keyspace.prefix());
        Self { view, keyspace, scan, waiting: Vec::new(), attributes: None }
    }

    /// Returns the next keys with what they hold, or `None` at the end.
    pub(crate) async fn next_entries(&mut self) -> Result<Option<Vec<(String, Stored)>>> {
        if !self.find_keys().await? {
            return Ok(None);
        }
        let keys: Vec<_> = self.waiting.iter().map(String::as_str).collect();
        let entries = self.view.first_entries(&keys).await?;
        Ok(Some(self.waiting.drain(..entries.len()).zip(entries).collect()))
    }

    /// Like [`Self::next_entries`], but without the values. It leaves out the keys that hold
    /// another program's data.
    pub(crate) async fn next_heads(&mut self) -> Result<Option<Vec<(String, Option<EntryHead>)>>> {
        if !self.find_keys().await? {
            return Ok(None);
        }
        let keys: Vec<_> = self.waiting.iter().map(String::as_str).collect();
        let heads = retry_while_unavailable(None, || self.view.store.versions(&keys)).await?;
        let heads = self.waiting.drain(..).zip(heads);
        Ok(Some(heads.filter_map(|(key, head)| Some((key, head.ok()?))).collect()))
    }

    /// Scans until some keys are waiting, and says whether any are.
    async fn find_keys(&mut self) -> Result<bool> {
        let Self { view, keyspace, .. } = *self;
        if self.attributes.is_none() {
            self.attributes = Some(view.metadata().attributes(&view.projection, keyspace).await?);
        }
        while self.waiting.is_empty() {
            let Some(mut keys) = next_page(&mut self.scan).await? else { return Ok(false) };
            let attributes = self.attributes.as_deref().unwrap_or_default();
            keys.retain(|key| is_row(view, keyspace, attributes, key));
            self.waiting = keys;
        }
        Ok(true)
    }

    /// Puts `key` back, so that a later page has it again.
    pub(crate) fn read_again(&mut self, key: String) {
        self.waiting.push(key);
    }

    /// Keeps only the rows that this projection has written. A template's keys can look like those
    /// of another configuration, so with a template a row must come from one of the projection's
    /// logs.
    pub(crate) async fn keep_own<T>(
        &self,
        mut rows: Vec<(String, T)>,
        origin: impl Fn(&T) -> Option<ChangeVersion>,
    ) -> Result<Vec<(String, T)>> {
        if self.view.projection.identity.template.is_none() {
            return Ok(rows);
        }
        rows.retain(|(_, row)| origin(row).is_some());
        let logs = rows.iter().filter_map(|(_, row)| Some((self.keyspace, origin(row)?.log())));
        let logs: Vec<_> = logs.collect();
        let mut topics = self.view.metadata().topics_of(&logs).await?.into_iter();
        rows.retain(|_| topics.next().flatten().is_some());
        Ok(rows)
    }
}

/// Whether `key` is that of a row of `keyspace`, and not of one of these `attributes`.
pub(crate) fn is_row(view: &View, keyspace: &Keyspace, attributes: &[String], key: &str) -> bool {
    if Keyspace::is_bookkeeping(key) || !view.projection.identity.owns(keyspace, key) {
        return false;
    }
    let id = &key[keyspace.prefix().len()..];
    !attributes.iter().any(|attribute| begins_with_attribute(id, attribute))
}

/// Returns the next page of a scan. It waits for as long as Redis is unavailable.
pub(crate) async fn next_page(scan: &mut Scan<'_>) -> Result<Option<Vec<String>>> {
    let mut outage = Outage::default();
    loop {
        match scan.next_page().await {
            Ok(page) => return Ok(page),
            Err(error) => outage.wait_out(error, None).await?,
        }
    }
}
