//! The settings that every projection has, whatever its connector.

use std::time::Duration;

use anyhow::Result;
use ifnewer_connectors::{List, Span};
use ifnewer_store::Layout;
use schemars::JsonSchema;
use serde::Deserialize;

/// The setting that holds a table for each entity with a mapping of its own.
pub(crate) const ENTITIES: &str = "entities";
/// The setting that holds a table for each key version with a mapping of its own. Each may hold
/// [`ENTITIES`] in turn.
pub(crate) const VERSIONS: &str = "versions";

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ProjectionSettings {
    /// Names, patterns with `*`, or regular expressions that begin with `^`.
    pub topics: List<String>,
    /// `debezium`, `events`, or one of a custom binary's.
    pub connector: String,
    /// The first part of every key.
    pub namespace: String,
    /// The second part. It may hold `{table}` and `{schema}`. By default it is the projection's
    /// name, or the table's if `topics` has a pattern.
    pub entity: Option<String>,
    /// The third part. A list writes each. By default it is the aggregate's for an attribute, or the
    /// namespace's, or the global one.
    #[expect(dead_code, reason = "`Config::related` resolves it, and this checks it")]
    key_version: Option<List<u32>>,
    /// Stores only this column, with its name before the id.
    pub attribute: Option<String>,
    /// A key of another form, over `{id}`, or `{0}`, `{1}` and so on for a composite id's parts.
    pub key: Option<String>,
    #[serde(default)]
    pub kind: Kind,
    #[serde(default)]
    pub layout: Layout,
    /// How long a row lives after its record's time. In a cache: after its write, 1 hour by default.
    pub ttl: Option<Span>,
    /// Each key lives up to this much shorter or longer than `ttl`. In a cache, a 60th by default.
    pub ttl_jitter: Option<Span>,
    /// How long a delete is remembered: `auto`, or a duration no shorter than the replay window.
    #[serde(default)]
    #[schemars(with = "Option<String>")]
    pub tombstone_ttl: TombstoneTtl,
    /// How old a record can be when it comes again. By default, as long as the topic keeps it.
    pub replay_window: Option<Span>,
    #[serde(default)]
    pub on_error: OnError,
    /// Where `on_error = "dead-letter"` writes. The default is `{group}.{projection}.dead-letters`.
    #[expect(dead_code, reason = "`Config::related` resolves it, and this checks it")]
    dead_letter_topic: Option<String>,
    /// Lets a new group start on a topic whose beginning has expired.
    #[serde(default)]
    pub allow_partial_view: bool,
    /// Lets ifnewer ask the source to send rows again.
    pub resync: Option<ResyncSettings>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ResyncSettings {
    /// Debezium's `signal.kafka.topic`.
    pub signal_topic: String,
    /// Debezium's `notification.sink.topic.name`.
    pub notification_topic: String,
    /// How long to wait for a connector that gives no sign of progress. The default is 2 minutes.
    timeout: Option<Span>,
}

impl ResyncSettings {
    pub(crate) fn timeout(&self) -> Duration {
        self.timeout.map_or(Duration::from_secs(120), |timeout| timeout.0)
    }
}

/// What Redis is to the data.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(variant_identifier, rename_all = "kebab-case")]
pub(crate) enum Kind {
    /// A complete view, whose tombstones outlive the replay window.
    #[default]
    Store,
    /// A partial view, which a loader can rebuild.
    Cache,
}

/// What becomes of a bad record.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(variant_identifier, rename_all = "kebab-case")]
pub(crate) enum OnError {
    /// Its partition halts before it.
    #[default]
    Stop,
    /// It is written to the dead-letter topic.
    DeadLetter,
    /// It is counted and logged.
    Skip,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) enum TombstoneTtl {
    #[default]
    Auto,
    Fixed(Duration),
}

impl TryFrom<String> for TombstoneTtl {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.as_str() {
            "auto" => Ok(Self::Auto),
            "forever" => {
                Err("a tombstone must expire, or Redis fills up; write \"auto\" or a duration"
                    .into())
            }
            _ => Span::try_from(text)
                .map(|span| Self::Fixed(span.0))
                .map_err(|fix| format!("{fix}, or \"auto\"")),
        }
    }
}
