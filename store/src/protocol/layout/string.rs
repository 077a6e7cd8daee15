//! The bare JSON value. The sibling holds the version.

use std::sync::LazyLock;

use redis::Value;

use super::arguments::GuardArguments;
use super::plain::PlainCommands;
use super::{Format, LIVE, Scripts, Sibling, Stored, text};
use crate::metadata::sibling;
use crate::{Conflict, Entry, Write};

pub(super) struct StringFormat;

impl Format for StringFormat {
    fn name(&self) -> &'static str {
        "string"
    }

    fn scripts(&self) -> &'static Scripts {
        static SCRIPTS: LazyLock<Scripts> =
            LazyLock::new(|| Scripts::new(include_str!("string.lua")));
        &SCRIPTS
    }

    fn sibling(&self) -> Sibling {
        Sibling::Version
    }

    fn rows_per_write(&self) -> usize {
        64
    }

    fn push_rows(&self, writes: &[&Write<'_>], arguments: &mut GuardArguments) {
        for &write in writes {
            arguments.entry(&Write { value: write.value.map(|_| LIVE), ..*write }, "");
        }
        for write in writes {
            arguments.options(write, write.fence_ms());
            if let Some(value) = write.value {
                arguments.partner(write.ttl_ms(), 1);
                arguments.content(value.as_bytes());
            } else {
                arguments.partner(None, 0);
            }
        }
    }

    fn push_plain(&self, write: &Write<'_>, commands: &mut PlainCommands) {
        let version = Write { value: write.value.map(|_| LIVE), ..*write };
        commands.entry(&sibling(write.key), &version, "", write.fence_ms());
        match write.value {
            Some(value) => commands.string(write.key, value.as_bytes(), write.ttl_ms()),
            None => commands.remove(write.key),
        }
    }

    fn entry(&self, stored: Stored<'_>) -> Result<Option<Entry>, Conflict> {
        stored.split_entry(matches!(stored.own, Value::BulkString(_)), |_| text(stored.own))
    }

    fn foreign_value(&self, own: &Value) -> Option<String> {
        text(own)
    }
}
