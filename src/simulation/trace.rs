//! The simulated time, and the record of what happened when.

use std::fmt::Display;
use std::sync::{Arc, Mutex};

use tokio::time::Instant;

use crate::runtime::lock;

/// The wall clock at the start of every history.
pub(super) const EPOCH_MS: i64 = 1_800_000_000_000;

/// Begins each line that comes from the consumers' log.
pub(super) const LOG_MARK: &str = "  log:";

/// Clones share their lines.
#[derive(Clone)]
pub(super) struct Trace {
    began: Instant,
    lines: Arc<Mutex<Vec<String>>>,
}

impl Trace {
    pub(super) fn new() -> Self {
        Self { began: Instant::now(), lines: Arc::default() }
    }

    pub(super) fn add(&self, event: impl Display) {
        let seconds = self.began.elapsed().as_secs_f64();
        lock(&self.lines).push(format!("{seconds:8.3} {event}"));
    }

    pub(super) fn lines(&self) -> Vec<String> {
        lock(&self.lines).clone()
    }
}

/// Takes the consumers' log, a line at a time.
impl std::io::Write for Trace {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        self.add(format_args!("{LOG_MARK} {}", String::from_utf8_lossy(line).trim()));
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
