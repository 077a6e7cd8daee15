//! The arguments of `guard.lua`. No other Rust code knows how they are spelled.

use ifnewer_core::entry::{lease_tail, write_text_with};
use redis::Cmd;

use crate::{Condition, Write};

/// Appends to a call of the guard. All entries come first, and then the options of each row.
pub(crate) struct GuardArguments {
    pub command: Cmd,
    /// A buffer that all entries share.
    text: Vec<u8>,
}

impl GuardArguments {
    pub(crate) fn new(command: Cmd, entry_bytes: usize) -> Self {
        Self { command, text: Vec::with_capacity(entry_bytes) }
    }

    /// Adds the entry for the key that holds the version. Each of `members` begins with its comma.
    pub(super) fn entry(&mut self, write: &Write<'_>, members: &str) {
        self.text.clear();
        write_text_with(write, members, &mut self.text);
        self.command.arg(&self.text[..]);
    }

    /// Adds the condition of a row, and the time to live of the key that holds its version.
    pub(super) fn options(&mut self, write: &Write<'_>, ttl_ms: Option<u64>) {
        self.command.arg(ttl_ms.unwrap_or(0));
        match write.condition {
            Condition::Newer | Condition::Copied => self.command.arg(""),
            Condition::Takeover => self.command.arg("!"),
            Condition::Unchanged(None) => self.command.arg("?"),
            Condition::Unchanged(Some(version)) => self.command.arg(version.to_string()),
            Condition::Leased(token) => self.command.arg(lease_tail(token)),
        };
    }

    /// Describes the row's other key. Exactly `count` calls of [`Self::content`] must follow.
    pub(super) fn partner(&mut self, ttl_ms: Option<u64>, count: usize) {
        self.command.arg(ttl_ms.unwrap_or(0)).arg(count);
    }

    pub(super) fn content(&mut self, content: &[u8]) {
        self.command.arg(content);
    }
}
