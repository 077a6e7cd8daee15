//! A table of settings that knows where each came from, and builds the messages for mistakes in it.

use std::fmt::Display;

use anyhow::{Error, Result};
use config::{ConfigError, Map, Value, ValueKind};
use ifnewer_connectors::SettingError;
use serde::de::DeserializeOwned;
use serde_path_to_error::Segment;

#[derive(Debug, Clone)]
pub(crate) struct Section {
    /// The table's dotted path. It is empty, or ends in a dot.
    path: String,
    table: Map<String, Value>,
    origin: String,
}

/// A mistake in one setting.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Mistake {
    kind: MistakeKind,
    message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum MistakeKind {
    Missing,
    /// The name or the value is close to one that exists.
    Misspelt,
    Other,
}

impl MistakeKind {
    pub(crate) fn of(error: &Error) -> Self {
        error.downcast_ref::<Mistake>().map_or(Self::Other, |mistake| mistake.kind)
    }
}

impl Section {
    pub(crate) fn root(table: Map<String, Value>, origin: String) -> Self {
        Self { path: String::new(), table, origin }
    }

    /// The tables inside the table `name`.
    pub(crate) fn children(&self, name: &str) -> Result<Vec<(String, Self)>> {
        let not_a_table = |setting: &str| {
            self.fault(setting, format_args!("expected a table, as in [{}{name}.NAME]", self.path))
        };
        let children = match self.table.get(name).map(|value| &value.kind) {
            None => return Ok(Vec::new()),
            Some(ValueKind::Table(children)) => children,
            Some(_) => return Err(not_a_table(name)),
        };
        let child = |(key, value): (&String, &Value)| match &value.kind {
            ValueKind::Table(table) => {
                let origin = value.origin().unwrap_or(&self.origin).to_owned();
                Ok((
                    key.clone(),
                    Self {
                        path: format!("{}{name}.{key}.", self.path),
                        table: table.clone(),
                        origin,
                    },
                ))
            }
            _ => Err(not_a_table(&format!("{name}.{key}"))),
        };
        children.iter().map(child).collect()
    }

    /// Splits off the settings that `names` does not list.
    pub(crate) fn split(&self, names: &[&str]) -> (Self, Self) {
        let (listed, rest) =
            self.table.clone().into_iter().partition(|(name, _)| names.contains(&name.as_str()));
        (Self { table: listed, ..self.clone() }, Self { table: rest, ..self.clone() })
    }

    /// Deserializes the table. `neighbours` are further names that a misspelt one may have meant.
    pub(crate) fn read<T: DeserializeOwned>(&self, neighbours: &[&str]) -> Result<T> {
        serde_path_to_error::deserialize(Value::from(self.table.clone())).map_err(|error| {
            let keys = error.path().iter().filter_map(|segment| match segment {
                Segment::Map { key } => Some(key.as_str()),
                _ => None,
            });
            let mut setting = keys.collect::<Vec<_>>().join(".");
            let message = message(error.inner());
            if let Some(missing) = message.strip_prefix("missing field ") {
                setting = format!("{setting}.{}", missing.trim_matches('`'));
                let setting = setting.trim_start_matches('.');
                return self.mistake(
                    MistakeKind::Missing,
                    setting,
                    "it is missing, and has no default",
                );
            }
            let (kind, problem) = reworded(&message, neighbours);
            self.mistake(kind, &setting, problem)
        })
    }

    /// An error about `setting`, a dotted path below this table.
    pub(crate) fn fault(&self, setting: &str, problem: impl Display) -> Error {
        self.mistake(MistakeKind::Other, setting, problem)
    }

    fn mistake(&self, kind: MistakeKind, setting: &str, problem: impl Display) -> Error {
        let origin = origin(&self.table, setting).unwrap_or(&self.origin);
        let path = format!("{}{setting}", self.path);
        let message = format!("{} in {origin}: {problem}", path.trim_end_matches('.'));
        Mistake { kind, message }.into()
    }

    /// An error about a setting of the table `within`, or of this table if that is empty.
    pub(crate) fn fault_in(&self, within: &str, error: SettingError) -> Error {
        self.fault(format!("{within}.{}", error.setting).trim_matches('.'), error.problem)
    }
}

fn origin<'a>(table: &'a Map<String, Value>, setting: &str) -> Option<&'a str> {
    if let Some(value) = table.get(setting) {
        return value.origin();
    }
    let (first, rest) = setting.split_once('.')?;
    let value = table.get(first)?;
    let ValueKind::Table(inner) = &value.kind else { return value.origin() };
    origin(inner, rest).or(value.origin())
}

/// Describes `error` without the value that was found, which may be a secret in the wrong place.
fn message(error: &ConfigError) -> String {
    match error {
        ConfigError::At { error, .. } => message(error),
        ConfigError::Type { expected, .. } => format!("expected {expected}"),
        ConfigError::NotFound(name) => {
            format!("missing field `{}`", name.rsplit('.').next().unwrap_or(name))
        }
        other => {
            let text = other.to_string();
            match text.rsplit_once(", expected ").filter(|_| text.starts_with("invalid ")) {
                Some((_, expected)) if expected.starts_with("struct") => "expected a table".into(),
                Some((_, "u32" | "i64" | "usize")) => "expected an integer".into(),
                Some((_, expected)) => format!("expected {expected}"),
                None => text,
            }
        }
    }
}

/// Turns serde's "unknown field `a`, expected one of `b`, `c`" into advice.
fn reworded(message: &str, neighbours: &[&str]) -> (MistakeKind, String) {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let (what, neighbours) = match message.split('`').next() {
        Some("unknown field ") => ("there is no such setting", neighbours),
        Some("unknown variant ") => ("there is no such value", &[][..]),
        _ => return (MistakeKind::Other, message.to_owned()),
    };
    let typed = quoted.next().unwrap_or_default();
    let known: Vec<_> = quoted.chain(neighbours.iter().copied()).collect();
    let kind = match nearest(typed, &known) {
        Some(_) => MistakeKind::Misspelt,
        None => MistakeKind::Other,
    };
    (kind, format!("{what}; {}", advice(typed, known.into_iter())))
}

/// Suggests the one of `known` that is close to `typed`, or else lists all of them.
pub(crate) fn advice<'a>(typed: &str, known: impl Iterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.collect();
    match nearest(typed, &known) {
        Some(near) => format!("did you mean {near:?}?"),
        None => format!("choose from {}", known.join(", ")),
    }
}

fn nearest<'a>(typed: &str, known: &[&'a str]) -> Option<&'a str> {
    let likeness = |name: &str| strsim::jaro_winkler(&typed.to_lowercase(), &name.to_lowercase());
    let nearest = known.iter().copied().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))?;
    (likeness(nearest) > 0.82).then_some(nearest)
}
