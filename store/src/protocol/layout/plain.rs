//! The plain commands that store rows without the guard. They must run in one transaction.

use ifnewer_core::entry::write_text_with;
use redis::{Cmd, Pipeline};

use crate::Write;

/// Each key may be named only once, apart from its removal.
pub(crate) struct PlainCommands {
    removals: Cmd,
    /// One `MSET` of all strings that do not expire.
    lasting: Cmd,
    others: Vec<Cmd>,
    /// A buffer that all entries share.
    text: Vec<u8>,
}

impl PlainCommands {
    pub(crate) fn for_writes(writes: &[&Write<'_>]) -> Self {
        let size = |write: &&Write<'_>| write.key.len() + write.value.map_or(0, str::len) + 100;
        let mut lasting = Cmd::with_capacity(2 * writes.len() + 8, writes.iter().map(size).sum());
        lasting.arg("MSET");
        Self { removals: redis::cmd("DEL"), lasting, others: Vec::new(), text: Vec::new() }
    }

    /// Stores the entry of `write` at `key`. Each of `members` begins with its comma.
    pub(super) fn entry(
        &mut self,
        key: &str,
        write: &Write<'_>,
        members: &str,
        ttl_ms: Option<u64>,
    ) {
        let mut text = std::mem::take(&mut self.text);
        text.clear();
        write_text_with(write, members, &mut text);
        self.string(key, &text, ttl_ms);
        self.text = text;
    }

    pub(crate) fn string(&mut self, key: &str, text: &[u8], ttl_ms: Option<u64>) {
        let Some(ttl_ms) = ttl_ms else {
            self.lasting.arg(key).arg(text);
            return;
        };
        let mut command = Cmd::with_capacity(5, key.len() + text.len() + 32);
        command.arg("SET").arg(key).arg(text).arg("PX").arg(ttl_ms);
        self.others.push(command);
    }

    /// Replaces the hash at `key`. Without fields there is none.
    pub(super) fn hash<'f>(
        &mut self,
        key: &str,
        fields: impl ExactSizeIterator<Item = (&'f str, &'f str)>,
        ttl_ms: Option<u64>,
    ) {
        self.remove(key);
        if fields.len() == 0 {
            return;
        }
        let mut command = Cmd::with_capacity(2 + 2 * fields.len(), key.len() + 32 * fields.len());
        command.arg("HSET").arg(key);
        for (name, field) in fields {
            command.arg(name).arg(field);
        }
        self.others.push(command);
        if let Some(ttl_ms) = ttl_ms {
            self.others.push(redis::cmd("PEXPIRE").arg(key).arg(ttl_ms).take());
        }
    }

    pub(super) fn remove(&mut self, key: &str) {
        self.removals.arg(key);
    }

    pub(crate) fn into_pipeline(self) -> Pipeline {
        let mut pipeline = Pipeline::with_capacity(self.others.len() + 3);
        let commands = [self.removals].into_iter().chain(self.others).chain([self.lasting]);
        for command in commands.filter(|command| command.args_iter().len() > 1) {
            pipeline.add_command(command);
        }
        pipeline
    }
}
