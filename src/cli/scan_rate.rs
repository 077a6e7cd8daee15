//! The pace of the commands that walk all keys.

use std::num::NonZero;

use anyhow::Result;

use crate::app::App;
use crate::cli::terminal::progress::Progress;
use crate::cli::terminal::signals::shut_down_on_signal;
use crate::operations::walk::Walk;

#[derive(clap::Args)]
pub(crate) struct ScanRate {
    /// Look at no more than this many keys a second
    #[arg(long, value_name = "N", default_value = "500000")]
    rate: NonZero<u64>,
}

impl ScanRate {
    pub(crate) fn walk<T>(
        &self,
        app: &App,
        phase: &str,
        work: impl AsyncFnOnce(&Walk<'_>) -> Result<T>,
    ) -> Result<T> {
        shut_down_on_signal(app)?;
        let bar = Progress::new();
        let progress = &|done, total| bar.update(phase, done, total);
        let walk = Walk { store: &app.store, rate: self.rate.get(), progress };
        app.wait_for(work(&walk))
    }
}
