//! One string that holds both the version and the value.

use std::sync::LazyLock;

use redis::Value;
use serde_json::value::RawValue;

use super::arguments::GuardArguments;
use super::plain::PlainCommands;
use super::{Format, Scripts, Sibling, Stored, hash, parse, text};
use crate::{Condition, Conflict, Entry, Write};

pub(super) struct EntryFormat;

impl Format for EntryFormat {
    fn name(&self) -> &'static str {
        "entry"
    }

    fn scripts(&self) -> &'static Scripts {
        static SCRIPTS: LazyLock<Scripts> =
            LazyLock::new(|| Scripts::new(include_str!("entry.lua")));
        &SCRIPTS
    }

    fn sibling(&self) -> Sibling {
        Sibling::None
    }

    fn rows_per_write(&self) -> usize {
        128
    }

    fn push_rows(&self, writes: &[&Write<'_>], arguments: &mut GuardArguments) {
        for write in writes {
            arguments.entry(write, "");
        }
        for write in writes.iter().filter(|write| self.has_options(write)) {
            arguments.options(write, write.ttl_ms());
        }
    }

    fn has_options(&self, write: &Write<'_>) -> bool {
        write.ttl.is_some() || !matches!(write.condition, Condition::Newer | Condition::Copied)
    }

    fn push_plain(&self, write: &Write<'_>, commands: &mut PlainCommands) {
        commands.entry(write.key, write, "", write.ttl_ms());
    }

    fn entry(&self, stored: Stored<'_>) -> Result<Option<Entry>, Conflict> {
        parse(stored.own)
    }

    fn foreign_value(&self, own: &Value) -> Option<String> {
        let text = text(own).or_else(|| hash::value(own, "{}"))?;
        let is_json = serde_json::from_str::<&RawValue>(&text).is_ok();
        if is_json { Some(text) } else { serde_json::to_string(&text).ok() }
    }
}
