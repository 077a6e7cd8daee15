//! A bar on a terminal, and a log line now and then elsewhere.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};

const LOG_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) struct Progress {
    bar: ProgressBar,
    phase: RefCell<String>,
    last_logged: Cell<Instant>,
}

impl Progress {
    pub(crate) fn new() -> Self {
        let style =
            ProgressStyle::with_template("{msg:9} {wide_bar} {human_pos}/{human_len}, {eta} left");
        let bar =
            ProgressBar::new(0).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        Self {
            bar: bar.with_finish(ProgressFinish::AndClear),
            phase: RefCell::default(),
            last_logged: Cell::new(Instant::now()),
        }
    }

    pub(crate) fn update(&self, phase: &str, done: u64, total: u64) {
        let is_new = self.phase.replace(phase.to_owned()) != phase;
        if is_new {
            self.bar.reset();
            self.bar.set_message(phase.to_owned());
        }
        self.bar.set_length(total);
        self.bar.set_position(done);
        if self.bar.is_hidden() && is_new {
            tracing::info!("{phase}: {total} to go");
        } else if self.bar.is_hidden() && self.last_logged.get().elapsed() >= LOG_INTERVAL {
            tracing::info!(
                "{phase}: {done} of {total}, about {} left",
                HumanDuration(self.bar.eta())
            );
        } else {
            return;
        }
        self.last_logged.set(Instant::now());
    }

    /// Takes the bar off the terminal.
    pub(crate) fn clear(&self) {
        self.bar.finish_and_clear();
    }

    /// Runs `print` with the bar out of its way.
    pub(crate) fn aside<T>(&self, print: impl FnOnce() -> T) -> T {
        self.bar.suspend(print)
    }
}
