//! How much the applications use each key version, summed over all their instances.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde::Serialize;

use crate::store::Backend;
use crate::{Error, Keyspace, Store};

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
    const STEP: Duration = Duration::from_secs(5);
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
fn key(keyspace: &Keyspace, ago: Duration) -> String {
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(ago);
    format!("{}:{}", keyspace.usage_key(), time.as_secs() / Usage::STEP.as_secs())
}

impl Store {
    /// The use of each key version of the entity or attribute of `keyspace`, within the last
    /// `window` or up to one [step](Usage::STEP) more. Nothing is counted in memory.
    pub async fn usage(
        &self,
        keyspace: &Keyspace,
        window: Duration,
    ) -> Result<BTreeMap<u32, Usage>, Error> {
        let mut usage = BTreeMap::<u32, Usage>::new();
        let Backend::Redis(redis) = &*self.backend else { return Ok(usage) };
        let steps = window.min(Usage::KEPT).as_secs().div_ceil(Usage::STEP.as_secs()) as u32;
        let keys: Vec<_> = (0..=steps).map(|step| key(keyspace, step * Usage::STEP)).collect();
        for (field, count) in redis.counts(&keys).await? {
            let Some((Ok(version), name)) =
                field.split_once(':').map(|(v, name)| (v.parse(), name))
            else {
                continue;
            };
            let fields = usage.entry(version).or_default().fields();
            fields.into_iter().filter(|(own, _)| *own == name).for_each(|(_, sum)| *sum += count);
        }
        Ok(usage)
    }

    pub(crate) async fn add_usage(
        &self,
        keyspace: &Keyspace,
        mut more: Usage,
    ) -> Result<(), Error> {
        let Backend::Redis(redis) = &*self.backend else { return Ok(()) };
        let counts = more.fields().into_iter().filter(|(_, count)| **count > 0);
        let counts = counts.map(|(name, count)| (format!("{}:{name}", keyspace.version()), *count));
        let counts: Vec<_> = counts.collect();
        redis.add_counts(&key(keyspace, Duration::ZERO), &counts, Usage::KEPT).await
    }
}
