//! A scan of every primary that leaves Redis time for its other work, and tells how far it is.

use std::time::{Duration, Instant};

use anyhow::Result;
use ifnewer_store::{Scan, Store};

use crate::Shutdown;
use crate::outage::persist;
use crate::stored::next_page;

pub(crate) struct Walk<'a> {
    pub store: &'a Store,
    /// How many of all Redis's keys are looked at in a second, at most.
    pub rate: u64,
    /// Is told about how many keys have been looked at, of how many.
    pub progress: &'a dyn Fn(u64, u64),
    pub shutdown: &'a Shutdown,
}

impl Walk<'_> {
    /// Gives `each` the keys that hold `text`, a page at a time, while the next page is fetched.
    pub(crate) async fn over(
        &self,
        text: &str,
        mut each: impl AsyncFnMut(Vec<String>) -> Result<()>,
    ) -> Result<()> {
        let total = persist(None, || self.store.key_count()).await?;
        let (mut scan, began, mut seen) = (self.store.scan_containing(text), Instant::now(), 0);
        let mut next = next_page(&mut scan).await?;
        while let Some(page) = next {
            self.shutdown.check()?;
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
