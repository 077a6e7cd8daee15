//! How much the applications use each key version, summed over all their instances.

use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::Kind;
use crate::Keyspace;

/// What the library has done in Redis with one key version. Local hits do not count.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Usage {
    /// Reads of it that it answered.
    pub hits: u64,
    /// Reads of it that an older version answered.
    pub fallbacks: u64,
    /// Reads of it that nothing answered.
    pub misses: u64,
    /// Values written to it.
    pub writes: u64,
}

impl Usage {
    /// The counts are kept in steps of this length.
    pub(crate) const STEP: Duration = Duration::from_secs(5);
    /// How long they are kept.
    pub const KEPT: Duration = Duration::from_secs(3600);

    pub(crate) fn fields(&mut self) -> [(&'static str, &mut u64); 4] {
        let Self { hits, fallbacks, misses, writes } = self;
        [("hits", hits), ("fallbacks", fallbacks), ("misses", misses), ("writes", writes)]
    }
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, mut more: Self) {
        self.fields()
            .into_iter()
            .zip(more.fields())
            .for_each(|((_, sum), (_, more))| *sum += *more);
    }
}

/// The hash of the step that is `ago`.
pub(crate) fn key(keyspace: &Keyspace, ago: Duration) -> String {
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(ago);
    Kind::Usage.key_with(keyspace, time.as_secs() / Usage::STEP.as_secs())
}
