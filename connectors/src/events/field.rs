//! Names a part of a record.

use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;

/// `key`, `value`, either with `.member`s after it, `header.NAME`, `ce.ATTRIBUTE`,
/// `kafka.timestamp` or `kafka.offset`. Any other name is a member of the value.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub(super) enum Field {
    Key(Vec<String>),
    Value(Vec<String>),
    Header(String),
    /// An attribute of a CloudEvent.
    Attribute(String),
    Timestamp,
    Offset,
}

impl Field {
    /// Returns the last step of the field's path. It is empty for a whole key or value.
    pub(super) fn name(&self) -> &str {
        match self {
            Self::Key(path) | Self::Value(path) => path.last().map_or("", String::as_str),
            Self::Header(name) | Self::Attribute(name) => name,
            Self::Timestamp | Self::Offset => "",
        }
    }
}

impl TryFrom<String> for Field {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        // With slashes between them, the names of members may hold dots.
        let separator =
            if text.starts_with("key/") || text.starts_with("value/") { '/' } else { '.' };
        let steps: Vec<&str> = text.split(separator).collect();
        let path = |steps: &[&str]| steps.iter().map(|&step| step.to_owned()).collect();
        Ok(match steps[..] {
            _ if steps.contains(&"") => {
                return Err(format!("{text:?} is empty or has an empty step"));
            }
            ["key", ref members @ ..] => Self::Key(path(members)),
            ["value", ref members @ ..] => Self::Value(path(members)),
            ["header" | "headers", _, ..] => Self::Header(steps[1..].join(".")),
            ["ce", attribute] => Self::Attribute(attribute.to_owned()),
            ["kafka", "timestamp"] => Self::Timestamp,
            ["kafka", "offset"] => Self::Offset,
            ["kafka", ..] => return Err("write kafka.timestamp or kafka.offset".into()),
            ["timestamp" | "offset"] => {
                return Err(format!("{text:?} is ambiguous; write value.{text} or kafka.{text}"));
            }
            _ => Self::Value(path(&steps)),
        })
    }
}

impl fmt::Display for Field {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (root, steps) = match self {
            Self::Key(path) => ("key", &path[..]),
            Self::Value(path) => ("value", &path[..]),
            Self::Header(name) => ("header", std::slice::from_ref(name)),
            Self::Attribute(name) => ("ce", std::slice::from_ref(name)),
            Self::Timestamp => ("kafka.timestamp", &[][..]),
            Self::Offset => ("kafka.offset", &[][..]),
        };
        formatter.write_str(root)?;
        steps.iter().try_for_each(|step| write!(formatter, ".{step}"))
    }
}
