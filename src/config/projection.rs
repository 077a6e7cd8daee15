//! The settings that every projection has, whatever its connector.

use std::time::Duration;

use serde::Deserialize;

use super::values::{List, Span};

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ProjectionSettings {
    /// Names, patterns with `*`, or regular expressions that begin with `^`.
    pub topics: List<String>,
    pub connector: String,
    pub namespace: String,
    /// May hold `{table}` and `{schema}`. By default the projection's name, or the table's if
    /// `topics` has a pattern.
    pub entity: Option<String>,
    pub key_version: Option<List<u32>>,
    #[serde(default)]
    pub kind: Kind,
    #[serde(default)]
    pub layout: Layout,
    #[serde(default)]
    pub tombstone_ttl: TombstoneTtl,
    #[serde(default)]
    pub on_error: OnError,
    /// Lets a new group start on a topic whose beginning has expired.
    #[serde(default)]
    pub allow_partial_view: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(variant_identifier, rename_all = "kebab-case")]
pub(crate) enum Kind {
    #[default]
    Store,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(variant_identifier, rename_all = "kebab-case")]
pub(crate) enum Layout {
    #[default]
    Entry,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(variant_identifier, rename_all = "kebab-case")]
pub(crate) enum OnError {
    #[default]
    Stop,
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
