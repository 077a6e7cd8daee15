//! The layers of policy, resolved and checked.

use std::time::Duration;

use crate::client::{Period, Policy, ReadFailure, Settings, UnknownRead, VolatileEviction};

const SECOND: Duration = Duration::from_secs(1);
const DAY: Duration = Duration::from_secs(86_400);

/// Longer times are cut to this, so that adding one to the clock cannot overflow.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 86_400);

/// What is off is zero.
#[derive(Debug)]
pub(crate) struct Rules {
    ttl: Option<Duration>,
    ttl_jitter: Duration,
    pub tombstone_ttl: Duration,
    pub local_max_age: Duration,
    pub local_capacity: usize,
    pub absent_ttl: Duration,
    pub unknown_read: UnknownRead,
    pub volatile_eviction: VolatileEviction,
    pub read_failure: ReadFailure,
    pub degraded_local_max_age: Duration,
    pub refresh_window: Duration,
    pub lease_ttl: Duration,
    pub lease_wait: Duration,
    pub load_timeout: Duration,
}

impl Policy {
    /// How long a cache's values live by default.
    pub const CACHE_TTL: Duration = Duration::from_secs(3600);

    /// The default `ttl_jitter` of a cache with this `ttl`.
    pub fn cache_jitter(ttl: Duration) -> Duration {
        ttl.min(LONGEST) / 60
    }

    /// Fills what is unset with the type's defaults, some of which follow from other settings.
    fn completed(self, is_cache: bool) -> Self {
        let both = Self::new().local_capacity(10_000).ttl_jitter(Period::Off);
        let both = both.unknown_read(UnknownRead::Error).volatile_eviction(VolatileEviction::Warn);
        let both = both.read_failure(ReadFailure::Degrade).degraded_local_max_age(10 * SECOND);
        let both = both.lease_ttl(10 * SECOND).lease_wait(SECOND / 5).load_timeout(30 * SECOND);
        let both = both.refresh_window(Period::Off);
        if !is_cache {
            let store = both.ttl(Period::Forever).tombstone_ttl(DAY).local_max_age(30 * SECOND);
            return store.absent_ttl(10 * SECOND).under(&self);
        }
        let ttl = self.ttl.unwrap_or(Self::CACHE_TTL.into());
        let (jitter, longest) = match (ttl, self.ttl_jitter) {
            (Period::For(ttl), None) => {
                (Self::cache_jitter(ttl), ttl.saturating_add(Self::cache_jitter(ttl)).into())
            }
            (Period::For(ttl), Some(Period::For(jitter))) => {
                (jitter, ttl.saturating_add(jitter).into())
            }
            _ => (Duration::ZERO, ttl),
        };
        let cache =
            both.ttl(ttl).ttl_jitter(jitter).tombstone_ttl(longest).local_max_age(300 * SECOND);
        cache.absent_ttl(self.tombstone_ttl.unwrap_or(longest)).under(&self)
    }

    /// A setting of the other type.
    fn stray(&self, is_cache: bool) -> Option<&'static str> {
        let settings = [
            ("unknown_read", false, self.unknown_read.is_some()),
            ("volatile_eviction", false, self.volatile_eviction.is_some()),
            ("read_failure", true, self.read_failure.is_some()),
            ("degraded_local_max_age", true, self.degraded_local_max_age.is_some()),
            ("refresh_window", true, self.refresh_window.is_some()),
            ("lease_ttl", true, self.lease_ttl.is_some()),
            ("lease_wait", true, self.lease_wait.is_some()),
            ("load_timeout", true, self.load_timeout.is_some()),
        ];
        let is_stray = |&(_, of_cache, is_set): &(_, bool, bool)| is_set && of_cache != is_cache;
        settings.into_iter().find(is_stray).map(|(name, ..)| name)
    }
}

impl Rules {
    /// An error begins with the setting.
    pub(crate) fn new(
        settings: &Settings,
        name: &str,
        declared: &Policy,
        is_cache: bool,
    ) -> Result<Self, String> {
        let named = settings.names.get(name).copied().unwrap_or_default();
        if let Some(stray) = declared.under(&named).stray(is_cache) {
            return Err(format!(
                "{stray}: only a {} has it",
                if is_cache { "store" } else { "cache" }
            ));
        }
        let global = if is_cache { settings.cache_defaults } else { settings.store_defaults };
        let lower = global.under(declared);
        // A default that depends on another setting uses the final value of that setting.
        let ttl = named.ttl.or(lower.completed(is_cache).overridden(&settings.overrides).ttl);
        let ttl_jitter = named.ttl_jitter.or(lower.ttl_jitter);
        let tombstone_ttl = named.tombstone_ttl.or(lower.tombstone_ttl);
        let lower = Policy { ttl, ttl_jitter, tombstone_ttl, ..lower };
        let policy = lower.completed(is_cache).overridden(&settings.overrides).under(&named);
        let rules = Self::of(&policy, is_cache)?;
        rules.check().map(|()| rules)
    }

    fn of(policy: &Policy, is_cache: bool) -> Result<Self, String> {
        let finite = |name, period| match period {
            Some(Period::For(duration)) => Ok(LONGEST.min(duration)),
            Some(Period::Forever) => Err(format!("{name}: it cannot be forever; give a duration")),
            _ => Ok(Duration::ZERO),
        };
        let positive = |name, period| match finite(name, period)? {
            Duration::ZERO => Err(format!("{name}: it cannot be off; give a duration")),
            duration => Ok(duration),
        };
        let ttl = policy.ttl.filter(|ttl| *ttl != Period::Forever);
        Ok(Self {
            ttl: ttl.map(|_| positive("ttl", ttl)).transpose()?,
            ttl_jitter: finite("ttl_jitter", policy.ttl_jitter)?,
            tombstone_ttl: positive("tombstone_ttl", policy.tombstone_ttl)?,
            local_max_age: finite("local_max_age", policy.local_max_age)?,
            local_capacity: policy.local_capacity.unwrap_or_default(),
            absent_ttl: finite("absent_ttl", policy.absent_ttl)?,
            unknown_read: policy.unknown_read.filter(|_| !is_cache).unwrap_or(UnknownRead::Error),
            volatile_eviction: policy.volatile_eviction.unwrap_or(VolatileEviction::Warn),
            read_failure: policy.read_failure.unwrap_or(ReadFailure::Degrade),
            degraded_local_max_age: finite(
                "degraded_local_max_age",
                policy.degraded_local_max_age,
            )?,
            refresh_window: finite("refresh_window", policy.refresh_window.filter(|_| is_cache))?,
            lease_ttl: positive("lease_ttl", policy.lease_ttl)?,
            lease_wait: finite("lease_wait", policy.lease_wait)?,
            load_timeout: positive("load_timeout", policy.load_timeout)?,
        })
    }

    fn check(&self) -> Result<(), String> {
        let (window, shortest) =
            (self.refresh_window, self.ttl.map(|ttl| ttl.saturating_sub(self.ttl_jitter)));
        if shortest == Some(Duration::ZERO) {
            Err("ttl_jitter: it must be shorter than ttl".into())
        } else if shortest.is_some_and(|shortest| window >= shortest) {
            Err("refresh_window: it must be shorter than ttl less ttl_jitter".into())
        } else if self.keeps_copies() && window >= self.local_max_age {
            Err("refresh_window: it must be shorter than local_max_age".into())
        } else {
            Ok(())
        }
    }

    pub(crate) fn keeps_copies(&self) -> bool {
        !self.local_max_age.is_zero() && self.local_capacity > 0
    }

    pub(crate) fn expires(&self) -> bool {
        self.ttl.is_some()
    }

    /// How long the next value lives.
    pub(crate) fn draw_ttl(&self) -> Option<Duration> {
        self.ttl.map(|ttl| rand::random_range(ttl - self.ttl_jitter..=ttl + self.ttl_jitter))
    }
}
