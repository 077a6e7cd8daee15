//! Scans every Redis primary at a limited rate, and reports its progress.

use std::time::Duration;

use anyhow::Result;
use ifnewer_store::{Scan, Store};
use tokio::time::Instant;

use crate::runtime::retry::retry_while_unavailable;
use crate::view::rows::next_page;

pub(crate) struct Walk<'a> {
    pub store: &'a Store,
    /// How many of all Redis's keys are looked at in a second, at most.
    pub rate: u64,
    /// Receives roughly how many keys have been scanned, and their total.
    pub progress: &'a dyn Fn(u64, u64),
}

impl Walk<'_> {
    /// Gives `each` the keys that hold `text`, a page at a time, while the next page is fetched.
    pub(crate) async fn over(
        &self,
        text: &str,
        mut each: impl AsyncFnMut(Vec<String>) -> Result<()>,
    ) -> Result<()> {
        let total = retry_while_unavailable(None, || self.store.key_count()).await?;
        let mut scan = self.store.scan_containing(text);
        let began = Instant::now();
        let mut seen = 0;
        let mut next = next_page(&mut scan).await?;
        while let Some(page) = next {
            (next, ()) = tokio::try_join!(next_page(&mut scan), each(page))?;
            seen += Scan::PAGE;
            (self.progress)(seen.min(total), total);
            let due = Duration::from_secs_f64(seen as f64 / self.rate as f64);
            if let Some(early) = due.checked_sub(began.elapsed()) {
                tokio::time::sleep(early).await;
            }
        }
        Ok(())
    }
}
