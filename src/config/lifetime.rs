//! How long rows and tombstones live.

use std::time::Duration;

use anyhow::Result;
use humantime::format_duration;
use ifnewer_store::{ChangeVersion, Policy, Write};

use super::projection::{Kind, ProjectionSettings, TombstoneTtl};
use crate::runtime::clock::{DAY, millis, now_ms};

/// A record's source time, or else its Kafka timestamp.
pub(crate) fn own_time_ms(origin: &ChangeVersion) -> Option<i64> {
    [origin.source_time_us() / 1000, origin.timestamp_ms()].into_iter().find(|&time| time > 0)
}

impl ProjectionSettings {
    /// Returns how long a tombstone lives. It must outlive every record that it may have to refuse.
    /// `kept` is the longest that the topic keeps a record, if there is a limit and it is known.
    pub(crate) fn tombstone_ttl(&self, kept: Option<Duration>) -> Duration {
        match (self.tombstone_ttl, self.kind) {
            (TombstoneTtl::Fixed(ttl), _) => ttl,
            (TombstoneTtl::Auto, Kind::Store) => {
                self.window(kept).map_or(7 * DAY, |window| window.saturating_add(DAY))
            }
            (TombstoneTtl::Auto, Kind::Cache) => {
                let (ttl, jitter) = self.lives().unwrap_or_default();
                ttl.saturating_add(jitter).max(self.window(kept).unwrap_or_default())
            }
        }
    }

    /// Refuses a `tombstone_ttl` that is shorter than the replay window.
    pub(crate) fn check_tombstone_ttl(&self, kept: Option<Duration>) -> Result<(), String> {
        let ttl = self.tombstone_ttl(kept);
        match self.window(kept).filter(|&window| ttl < window) {
            None => Ok(()),
            Some(window) => Err(format!(
                "{} is shorter than the replay window of {}, so a deleted row could return; write \
                 \"auto\", or set replay_window if no record comes again so late",
                format_duration(ttl),
                format_duration(window)
            )),
        }
    }

    /// Returns the replay window. A cache's values expire, so its window does not depend on the
    /// topic's retention.
    fn window(&self, kept: Option<Duration>) -> Option<Duration> {
        self.replay_window.map(|window| window.0).or(kept.filter(|_| !self.is_cache()))
    }

    pub(crate) fn is_cache(&self) -> bool {
        self.kind == Kind::Cache
    }

    /// `ttl` and `ttl_jitter`, with a cache's defaults.
    pub(crate) fn lives(&self) -> Option<(Duration, Duration)> {
        let ttl = self.ttl.map(|ttl| ttl.0).or(self.is_cache().then_some(Policy::CACHE_TTL))?;
        let jitter = if self.is_cache() { Policy::cache_jitter(ttl) } else { Duration::ZERO };
        Some((ttl, self.ttl_jitter.map_or(jitter, |jitter| jitter.0)))
    }

    /// Returns how long `key` lives. The jitter is computed from the key, so that a replay gives
    /// the same time.
    fn life_ms(&self, key: &str) -> Option<i64> {
        let (ttl, jitter) = self.lives().map(|(ttl, jitter)| (millis(ttl), millis(jitter)))?;
        let share = xxhash_rust::xxh3::xxh3_64(key.as_bytes()) % (2 * jitter.unsigned_abs() + 1);
        Some((ttl - jitter).saturating_add_unsigned(share))
    }

    /// Returns when a store's `ttl` ends for `key`. It counts from the record's own time, so that
    /// an older record expires earlier.
    pub(crate) fn expiry_ms(&self, key: &str, origin: &ChangeVersion) -> Option<i64> {
        let life_ms = self.ttl.filter(|_| !self.is_cache()).and_then(|_| self.life_ms(key))?;
        Some(own_time_ms(origin).unwrap_or_else(now_ms).saturating_add(life_ms))
    }

    /// Gives a cache's write its time to live. That counts from the write, because the expiry of a
    /// cached value says nothing about the row, however old the row is.
    pub(crate) fn with_cache_ttl<'a>(&self, mut write: Write<'a>) -> Write<'a> {
        if self.is_cache() && write.value.is_some() {
            write.ttl = self.life_ms(write.key).map(|ms| Duration::from_millis(ms.unsigned_abs()));
        }
        write
    }
}
