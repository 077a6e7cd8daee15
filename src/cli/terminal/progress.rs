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

fn style(has_total: bool) -> ProgressStyle {
    let template = if has_total {
        "{msg:9} {wide_bar} {human_pos}/{human_len}, {eta} left"
    } else {
        "{msg:9} {spinner} {human_pos}, {elapsed}"
    };
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar())
}

impl Progress {
    pub(crate) fn new() -> Self {
        Self {
            bar: ProgressBar::new(0).with_style(style(false)).with_finish(ProgressFinish::AndClear),
            phase: RefCell::default(),
            last_logged: Cell::new(Instant::now()),
        }
    }

    /// A `total` of 0 is unknown.
    pub(crate) fn update(&self, phase: &str, done: u64, total: u64) {
        let is_new = self.phase.replace(phase.to_owned()) != phase;
        if is_new {
            self.bar.reset();
            self.bar.set_message(phase.to_owned());
        }
        if self.bar.length() != Some(total) {
            self.bar.set_style(style(total > 0));
            self.bar.set_length(total);
        }
        self.bar.set_position(done);
        if !self.bar.is_hidden() || !is_new && self.last_logged.get().elapsed() < LOG_INTERVAL {
            return;
        }
        if total == 0 {
            tracing::info!("{phase}: {done} so far");
        } else if is_new {
            tracing::info!("{phase}: {total} to go");
        } else {
            let left = HumanDuration(self.bar.eta());
            tracing::info!("{phase}: {done} of {total}, about {left} left");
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
