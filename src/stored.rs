//! Reads stored values, no more at once than fit in memory.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use ifnewer_store::{Conflict, Entry, Keyspace, Scan};

use crate::job::Job;
use crate::outage::{Outage, persist};

const PAGE_BYTES: usize = 4 << 20;

/// How large a projection's values have lately been. It rises at once, and falls by halves.
pub(crate) struct ValueSize(AtomicUsize);

impl Default for ValueSize {
    fn default() -> Self {
        Self((128 << 10).into())
    }
}

impl ValueSize {
    pub(crate) fn bytes(&self) -> usize {
        self.0.load(Relaxed)
    }

    pub(crate) fn learn<'a>(&self, values: impl ExactSizeIterator<Item = Option<&'a str>>) {
        let count = values.len();
        if let Some(mean) = values.flatten().map(str::len).sum::<usize>().checked_div(count) {
            self.0.store(mean.max(self.bytes() / 2), Relaxed);
        }
    }
}

impl Job {
    /// What each key holds, however long Redis is away.
    pub(crate) async fn entries(
        &self,
        keys: &[&str],
    ) -> Result<Vec<Result<Option<Entry>, Conflict>>> {
        let entries = persist(None, || self.store.entries(keys)).await?;
        let values = entries.iter().map(|entry| entry.as_ref().ok()?.as_ref()?.value.as_deref());
        self.projection.value_size.learn(values);
        Ok(entries)
    }
}

/// The keys of a keyspace's rows.
pub(crate) struct Pages<'a> {
    job: &'a Job,
    keyspace: &'a Keyspace,
    scan: Scan<'a>,
    waiting: Vec<String>,
}

impl<'a> Pages<'a> {
    pub(crate) fn of(job: &'a Job, keyspace: &'a Keyspace) -> Self {
        Self { job, keyspace, scan: job.store.scan(keyspace.prefix()), waiting: Vec::new() }
    }

    pub(crate) async fn next(&mut self) -> Result<Option<Vec<String>>> {
        let projection = &self.job.projection;
        while self.waiting.is_empty() {
            let Some(keys) = next_page(&mut self.scan).await? else { return Ok(None) };
            let is_row = |key: &String| {
                !Keyspace::is_bookkeeping(key) && projection.owns(self.keyspace, key)
            };
            self.waiting.extend(keys.into_iter().filter(is_row));
        }
        let count = 1 + PAGE_BYTES / (1 + projection.value_size.bytes());
        Ok(Some(self.waiting.split_off(self.waiting.len().saturating_sub(count))))
    }
}

/// However long Redis is away.
pub(crate) async fn next_page(scan: &mut Scan<'_>) -> Result<Option<Vec<String>>> {
    let mut outage = Outage::default();
    loop {
        match scan.next_page().await {
            Ok(page) => return Ok(page),
            Err(error) => outage.wait_out(error, None).await?,
        }
    }
}
