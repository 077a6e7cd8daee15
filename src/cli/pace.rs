//! The pace of the commands that walk all keys.

use std::num::NonZero;

use anyhow::Result;

use super::progress::Progress;
use super::signals::shut_down_on_signal;
use crate::App;
use crate::walk::Walk;

#[derive(clap::Args)]
pub(super) struct Pace {
    /// Look at no more than this many keys a second
    #[arg(long, value_name = "N", default_value = "500000")]
    rate: NonZero<u64>,
}

impl Pace {
    pub(super) fn walk<T>(
        &self,
        app: &App,
        phase: &str,
        work: impl AsyncFnOnce(&Walk<'_>) -> Result<T>,
    ) -> Result<T> {
        shut_down_on_signal(app)?;
        let bar = Progress::new();
        let progress = &|done, total| bar.update(phase, done, total);
        let walk =
            Walk { store: &app.store, rate: self.rate.get(), progress, shutdown: &app.shutdown };
        app.runtime.block_on(work(&walk))
    }
}
