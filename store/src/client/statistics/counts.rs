//! Counts without sharing a cache line between threads, and passes the sums to `metrics`.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use thread_local::ThreadLocal;

use crate::lock;

const PERIOD: Duration = Duration::from_secs(1);

/// What a store or a cache counts. Each reaches the `metrics` facade within a second, with the
/// labels `name` and `kind`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Count {
    /// A read that the local copy answered.
    LocalHit,
    /// A read that Redis answered with a value, a tombstone or a negative entry.
    RedisHit,
    /// A read for which Redis had nothing.
    Miss,
    /// A call of the loader for a read.
    Load,
    /// A call of the loader ahead of expiry.
    Refresh,
    /// A write that was not newer.
    StaleWrite,
    /// A load that was older than the version in Redis.
    BehindFence,
    /// A load that a write overtook.
    LeaseLost,
    /// A load that said "never existed" of a key with a version.
    NegativeRefused,
    /// A key that could not be read from Redis, or decoded.
    ReadError,
    /// A write or a fill that failed.
    WriteError,
    /// A load that failed.
    LoadError,
    /// Messages may have been lost, so the local copies were cleared.
    ChannelError,
    /// One of the Redis hits that the old key version of a [`crate::Migration`] answered.
    Fallback,
    /// A value that was sent to the key version which is read.
    Write,
    /// A value that was sent to the other key version of a [`crate::Migration`].
    TwinWrite,
}

/// In the order of [`Count`]. The rest are reported by key version.
const METRICS: [(&str, &str); 13] = [
    ("ifnewer_library_hits_total", "local"),
    ("ifnewer_library_hits_total", "redis"),
    ("ifnewer_library_misses_total", "redis"),
    ("ifnewer_library_loads_total", "read"),
    ("ifnewer_library_loads_total", "refresh"),
    ("ifnewer_library_rejections_total", "stale_write"),
    ("ifnewer_library_rejections_total", "behind_fence"),
    ("ifnewer_library_rejections_total", "lease_lost"),
    ("ifnewer_library_rejections_total", "negative"),
    ("ifnewer_library_errors_total", "read"),
    ("ifnewer_library_errors_total", "write"),
    ("ifnewer_library_errors_total", "load"),
    ("ifnewer_library_errors_total", "channel"),
];

#[derive(Default)]
#[repr(align(128))]
struct OfThread([AtomicU64; Count::TwinWrite as usize + 1]);

pub(crate) struct Counts {
    pub name: String,
    threads: ThreadLocal<OfThread>,
    reported: Mutex<[u64; METRICS.len()]>,
}

impl Counts {
    pub(crate) fn start(name: String) -> Arc<Self> {
        let counts =
            Arc::new(Self { name, threads: ThreadLocal::new(), reported: Mutex::default() });
        let weak = Arc::downgrade(&counts);
        tokio::spawn(async move {
            while weak.upgrade().map(|counts| counts.report()).is_some() {
                tokio::time::sleep(PERIOD).await;
            }
        });
        counts
    }

    #[inline]
    pub(crate) fn add(&self, count: Count) {
        // Only this thread writes it.
        let own = &self.threads.get_or_default().0[count as usize];
        own.store(own.load(Relaxed) + 1, Relaxed);
    }

    pub(crate) fn get(&self, count: Count) -> u64 {
        self.sum(count as usize)
    }

    fn sum(&self, at: usize) -> u64 {
        self.threads.iter().map(|thread| thread.0[at].load(Relaxed)).sum()
    }

    fn report(&self) {
        for (at, reported) in lock(&self.reported).iter_mut().enumerate() {
            let ((metric, kind), sum) = (METRICS[at], self.sum(at));
            let more = sum - std::mem::replace(reported, sum);
            metrics::counter!(metric, "name" => self.name.clone(), "kind" => kind).increment(more);
        }
    }
}

impl Drop for Counts {
    fn drop(&mut self) {
        self.report();
    }
}
