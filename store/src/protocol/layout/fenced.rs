//! An entry whose version stays in the sibling after the value has expired.

use std::sync::LazyLock;

use ifnewer_core::entry::write_text;
use redis::Value;

use super::arguments::GuardArguments;
use super::entry::EntryFormat;
use super::plain::PlainCommands;
use super::{Format, Scripts, Sibling, Stored, parse};
use crate::metadata::sibling;
use crate::{Conflict, Entry, Write};

pub(super) struct FencedFormat;

impl Format for FencedFormat {
    fn name(&self) -> &'static str {
        "fenced"
    }

    fn scripts(&self) -> &'static Scripts {
        static SCRIPTS: LazyLock<Scripts> =
            LazyLock::new(|| Scripts::new(include_str!("fenced.lua")));
        &SCRIPTS
    }

    fn sibling(&self) -> Sibling {
        Sibling::Fence
    }

    fn rows_per_write(&self) -> usize {
        64
    }

    fn push_rows(&self, writes: &[&Write<'_>], arguments: &mut GuardArguments) {
        for write in writes {
            arguments.entry(write, "");
        }
        for &write in writes {
            arguments.options(write, write.ttl_ms());
            if write.value.is_some() && write.ttl.is_some() {
                let mut fence = Vec::new();
                write_text(&Write { value: None, ..*write }, &mut fence);
                arguments.partner(write.fence_ms(), 1);
                arguments.content(&fence);
            } else {
                arguments.partner(None, 0);
            }
        }
    }

    fn push_plain(&self, write: &Write<'_>, commands: &mut PlainCommands) {
        commands.entry(write.key, write, "", write.ttl_ms());
        if write.value.is_some() && write.ttl.is_some() {
            commands.entry(
                &sibling(write.key),
                &Write { value: None, ..*write },
                "",
                write.fence_ms(),
            );
        }
    }

    fn entry(&self, stored: Stored<'_>) -> Result<Option<Entry>, Conflict> {
        match parse(stored.own)? {
            Some(entry) => Ok(Some(entry)),
            None => stored.version_alone(),
        }
    }

    fn foreign_value(&self, own: &Value) -> Option<String> {
        EntryFormat.foreign_value(own)
    }
}
