//! A keyspace's watermarks: their keys, how writes raise them, and which writes they let skip the
//! guard. docs/direct-writes.md gives the proof.
//!
//! Each log has a watermark over its own entries. The stray watermark covers the entries that are
//! not known to come from their key's home. Its text ends in a header, which says for which
//! partitioning that holds. A missing key is unknown, and only a scan makes it known.

use std::sync::Arc;

use ifnewer_core::{Partitioning, Watermark};
use redis::Cmd;

use crate::metadata::Kind;
use crate::{ChangeVersion, Condition, Keyspace, Log, Version, Write};

/// Finds the keyspace of a row's key, if that keyspace can have watermarks.
pub type KeyspaceFinder = Arc<dyn Fn(&str) -> Option<Keyspace> + Send + Sync>;

/// The last word of the header once the scan has ended. Until then it is the scan's token.
pub(crate) const READY: &str = "ready";

/// The writes of one topic to one keyspace, which may skip the guard.
#[derive(Debug, Clone)]
pub struct DirectTarget {
    /// The keyspace that is written.
    pub keyspace: Keyspace,
    /// The partitioning under which most of the writes come from their key's home.
    pub partitioning: Partitioning,
    /// All logs of the topic, in the order of their partitions.
    pub logs: Vec<Log>,
}

impl DirectTarget {
    pub(crate) fn stray_key(&self) -> String {
        Kind::Watermark.key(&self.keyspace)
    }

    pub(crate) fn log_key(&self, log: Log) -> String {
        Kind::Watermark.key_with(&self.keyspace, log)
    }

    /// `era` changes whenever a writer may have left the watermarks behind.
    pub(crate) fn header(&self, era: u64, state: &str) -> String {
        format!("{} {era:016x} {state}", partitioning_text(self.partitioning))
    }

    /// The write's record, if only the watermarks can keep it from skipping the guard.
    pub(crate) fn candidate<'w>(&self, write: &'w Write<'_>) -> Option<&'w ChangeVersion> {
        let Version::Change(change) = &write.version else { return None };
        let is_candidate = write.home == Some(self.partitioning)
            && write.condition == Condition::Newer
            && write.key.starts_with(self.keyspace.prefix());
        is_candidate.then_some(change)
    }
}

fn partitioning_text(partitioning: Partitioning) -> String {
    format!("{partitioning:016x}")
}

/// The watermarks of a target as they were read, and as the admitted writes will leave them.
pub(crate) struct KnownWatermarks {
    stray: Watermark,
    logs: Vec<(Log, Watermark, Watermark)>,
}

impl KnownWatermarks {
    /// `texts` are those of the stray watermark and of `logs`. All must be there, and ready.
    pub(crate) fn parse(header: &str, logs: &[Log], texts: &[Option<String>]) -> Option<Self> {
        let mut watermarks = texts.iter().map(|text| Watermark::parse(text.as_deref()?));
        let (stray, _) = watermarks.next()?.filter(|(_, stored)| *stored == header)?;
        let logs = logs.iter().zip(watermarks).map(|(log, read)| Some((*log, read?.0, read?.0)));
        Some(Self { stray, logs: logs.collect::<Option<_>>()? })
    }

    /// Whether a record from its key's home is newer than whatever its key can hold.
    pub(crate) fn admit(&mut self, change: &ChangeVersion) -> bool {
        let Some((_, read, raised)) = self.logs.iter_mut().find(|it| it.0 == change.log()) else {
            return false;
        };
        let is_newer = read.is_passed_in_log(change) && self.stray.is_passed_across_logs(change);
        if is_newer {
            raised.cover(change);
        }
        is_newer
    }

    /// The keys that the admitted writes change, with their new texts.
    pub(crate) fn raised(&self, target: &DirectTarget) -> Vec<(String, String)> {
        let changed = self.logs.iter().filter(|(_, read, raised)| read != raised);
        changed.map(|(log, _, raised)| (target.log_key(*log), raised.to_string())).collect()
    }
}

/// Joins `watermark` into `key`, if that key exists.
#[derive(Debug, Clone)]
pub(crate) struct Raise {
    pub key: String,
    pub watermark: Watermark,
    /// Nothing is raised if the key's header begins with this text, and the text is not empty.
    pub unless: String,
}

impl Raise {
    /// Appends the keys that `raise.lua` takes.
    pub(crate) fn push_keys(raises: &[Self], command: &mut Cmd) {
        for raise in raises {
            command.arg(&raise.key);
        }
    }

    /// Appends the other arguments that it takes.
    pub(crate) fn push_arguments(raises: &[Self], command: &mut Cmd) {
        for raise in raises {
            command.arg(raise.watermark.to_string()).arg(&raise.unless);
        }
        command.arg(raises.len());
    }
}

/// What some entries of one keyspace add to its watermarks.
#[derive(Debug, Default)]
pub struct Coverage {
    logs: Vec<(Log, Watermark)>,
    /// The entries by the partitioning under which they are at home, if they are.
    homes: Vec<(Option<Partitioning>, Watermark)>,
}

impl Coverage {
    /// Adds an entry. `home` is as in its [`Write`].
    pub fn add(&mut self, change: &ChangeVersion, home: Option<Partitioning>) {
        // Where each key has a partitioning of its own, the list must not grow with the writes.
        let first_home = self.homes.iter().find_map(|(home, _)| *home);
        let home = home.filter(|home| first_home.is_none_or(|first| first == *home));
        watermark_of(&mut self.logs, change.log()).cover(change);
        watermark_of(&mut self.homes, home).cover(change);
    }

    pub(crate) fn raises(&self, keyspace: &Keyspace) -> Vec<Raise> {
        let logs = self.logs.iter().map(|&(log, watermark)| Raise {
            key: Kind::Watermark.key_with(keyspace, log),
            watermark,
            unless: String::new(),
        });
        let strays = self.homes.iter().map(|&(home, watermark)| Raise {
            key: Kind::Watermark.key(keyspace),
            watermark,
            unless: home.map(partitioning_text).unwrap_or_default(),
        });
        logs.chain(strays).collect()
    }
}

fn watermark_of<K: PartialEq>(all: &mut Vec<(K, Watermark)>, name: K) -> &mut Watermark {
    let at = all.iter().rposition(|(own, _)| *own == name).unwrap_or_else(|| {
        all.push((name, Watermark::default()));
        all.len() - 1
    });
    &mut all[at].1
}

/// What must be raised in the same atomic step as `writes`, whether the guard takes them or not.
pub(crate) fn raises_of<'w>(
    writes: impl Iterator<Item = &'w Write<'w>>,
    finder: Option<&KeyspaceFinder>,
) -> Vec<Raise> {
    let Some(finder) = finder else { return Vec::new() };
    let mut keyspaces: Vec<(Keyspace, Coverage)> = Vec::new();
    for write in writes {
        let Version::Change(change) = &write.version else { continue };
        let keeps_version = write.condition == Condition::Unchanged(Some(&write.version));
        if keeps_version || Keyspace::is_bookkeeping(write.key) {
            continue;
        }
        match keyspaces.iter_mut().rfind(|(it, _)| write.key.starts_with(it.prefix())) {
            Some((_, coverage)) => coverage.add(change, write.home),
            None => {
                let mut coverage = Coverage::default();
                coverage.add(change, write.home);
                keyspaces.extend(finder(write.key).map(|keyspace| (keyspace, coverage)));
            }
        }
    }
    keyspaces.iter().flat_map(|(keyspace, coverage)| coverage.raises(keyspace)).collect()
}
