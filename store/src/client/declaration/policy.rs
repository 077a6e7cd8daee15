//! One layer of a store's or a cache's settings.

use std::time::Duration;

use serde::Deserialize;

use crate::settings::Span;

/// A length of time. In a file it is `"off"`, `"forever"`, or a duration with its unit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub enum Period {
    /// Not at all.
    Off,
    /// This long.
    For(Duration),
    /// The period has no limit.
    Forever,
}

impl From<Duration> for Period {
    fn from(duration: Duration) -> Self {
        if duration.is_zero() { Self::Off } else { Self::For(duration) }
    }
}

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.as_str() {
            "off" => Ok(Self::Off),
            "forever" => Ok(Self::Forever),
            _ => Span::try_from(text)
                .map(|span| Self::For(span.0))
                .map_err(|fix| format!("{fix}, or \"off\" or \"forever\"")),
        }
    }
}

/// What a store's `get` makes of a key that cannot be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum UnknownRead {
    /// The call fails.
    Error,
    /// The read returns no value.
    Absent,
}

/// What a cache's reads do while Redis is down.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ReadFailure {
    /// They fail.
    Fail,
    /// They go to the source.
    Degrade,
}

/// What a store with a `ttl` does about a Redis that evicts keys which expire.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum VolatileEviction {
    /// Building the store fails.
    Fail,
    /// Building the store logs a warning.
    Warn,
    /// Nothing.
    Off,
}

/// Each setting names how an override meets the layers below it.
macro_rules! policy {
    ($($(#[$doc:meta])* $name:ident: $kind:ty, from $given:ty, $meet:ident;)*) => {
        /// The settings that one layer gives. [`crate::Settings`] has the order of the layers.
        ///
        /// ```
        /// use std::time::Duration;
        /// use ifnewer_store::{Period, Policy};
        ///
        /// let policy = Policy::new().ttl(Duration::from_secs(600)).refresh_window(Period::Off);
        /// let text = r#"{"ttl": "10m", "refresh_window": "off"}"#;
        /// assert_eq!(policy, serde_json::from_str(text).unwrap());
        /// ```
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct Policy {
            $(pub(crate) $name: Option<$kind>,)*
        }

        impl Policy {
            /// Creates a policy that sets nothing.
            pub fn new() -> Self {
                Self::default()
            }

            $(
                $(#[$doc])*
                #[must_use]
                pub fn $name(self, $name: $given) -> Self {
                    Self { $name: Some($name.into()), ..self }
                }
            )*

            pub(crate) fn under(self, upper: &Self) -> Self {
                Self { $($name: upper.$name.or(self.$name),)* }
            }

            pub(crate) fn overridden(self, overrides: &Self) -> Self {
                Self { $($name: self.$name.into_iter().chain(overrides.$name).$meet(),)* }
            }
        }
    };
}

policy! {
    /// How long a value lives in Redis. Store: forever. Cache: 1 hour.
    ttl: Period, from impl Into<Period>, max;
    /// Each value lives up to this much shorter or longer. Store: off. Cache: a 60th of `ttl`.
    ttl_jitter: Period, from impl Into<Period>, min;
    /// How long a delete or an eviction refuses older versions. Store: 1 day. Cache: as long as a
    /// value can live.
    tombstone_ttl: Period, from impl Into<Period>, max;
    /// How long a local copy is used, or off. Store: 30 s. Cache: 5 minutes.
    local_max_age: Period, from impl Into<Period>, min;
    /// How many local copies are kept: 10,000.
    local_capacity: usize, from usize, min;
    /// How long it is remembered that there is no row, or off. Store: 10 s, locally. Cache:
    /// `tombstone_ttl`, as a negative entry in Redis.
    absent_ttl: Period, from impl Into<Period>, min;
    /// Only a store has this setting. The default is an error.
    unknown_read: UnknownRead, from UnknownRead, min;
    /// Only a store has this setting. The default is a warning.
    volatile_eviction: VolatileEviction, from VolatileEviction, min;
    /// Only a cache has this setting. The default is to degrade.
    read_failure: ReadFailure, from ReadFailure, min;
    /// How long a cache keeps a load that it has not written to Redis, or off: 10 s.
    degraded_local_max_age: Period, from impl Into<Period>, min;
    /// A cache reloads a value that is read with less than this to live. The default is off.
    refresh_window: Period, from impl Into<Period>, min;
    /// How long one load keeps other instances from loading: 10 s.
    lease_ttl: Period, from impl Into<Period>, min;
    /// How long a read waits for another instance's load before it loads for itself: 200 ms.
    lease_wait: Period, from impl Into<Period>, min;
    /// How long a load may take: 30 s.
    load_timeout: Period, from impl Into<Period>, min;
}
