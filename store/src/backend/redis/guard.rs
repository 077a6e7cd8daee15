//! The calls of the guard script. `guard.lua` describes their arguments and replies.

use std::mem::discriminant;

use foldhash::{HashSet, HashSetExt};
use redis::{Cmd, Value};

use super::Redis;
use super::route::Request;
use crate::metadata::sibling;
use crate::protocol::layout::{Format, GuardArguments, Sibling};
use crate::protocol::script::Script;
use crate::protocol::watermark::{KeyspaceFinder, Raise, raises_of};
use crate::{Condition, Conflict, Error, Layout, Outcome, Version, Write};

/// A script blocks the server. This limit keeps a call to about a millisecond.
const MAX_BYTES: usize = 128 << 10;

/// `invalidation` is a channel and a message. Only a single write of [`Layout::Entry`] can have one.
pub(crate) async fn write(
    redis: &Redis,
    layout: Layout,
    writes: &[Write<'_>],
    invalidation: Option<(&str, &str)>,
    mut finder: Option<&KeyspaceFinder>,
) -> Result<Vec<Result<Outcome, Conflict>>, Error> {
    // In a Cluster the watermarks would be in other slots than the rows.
    if finder.is_some() && (writes.is_empty() || redis.discovery.current().await?.is_cluster()) {
        finder = None;
    }
    let mut outcomes = vec![Ok(Outcome::Written); writes.len()];
    let absorb = |indexes: &[usize], reply| {
        if let Value::BulkString(refusals) = reply {
            for (&index, refusal) in indexes.iter().zip(refusals.split(|&byte| byte == b',')) {
                outcomes[index] = outcome(&writes[index], refusal);
            }
        }
    };
    redis.route(&Guard { format: layout.format(), writes, invalidation, finder }, absorb).await?;
    Ok(outcomes)
}

fn outcome(write: &Write<'_>, refusal: &[u8]) -> Result<Outcome, Conflict> {
    match refusal {
        b"" => Ok(Outcome::Written),
        b"?" => Ok(Outcome::Gone),
        text => {
            let stored =
                str::from_utf8(text).ok().and_then(Version::parse).ok_or(Conflict::Foreign)?;
            if !matches!(write.condition, Condition::Unchanged(_))
                && !same_scheme(&stored, &write.version)
            {
                return Err(Conflict::Scheme);
            }
            Ok(Outcome::Stale(stored))
        }
    }
}

fn same_scheme(a: &Version, b: &Version) -> bool {
    discriminant(a) == discriminant(b)
}

struct Guard<'a> {
    format: &'static dyn Format,
    writes: &'a [Write<'a>],
    invalidation: Option<(&'a str, &'a str)>,
    finder: Option<&'a KeyspaceFinder>,
}

impl Guard<'_> {
    fn own_script(&self) -> &'static Script {
        let scripts = self.format.scripts();
        if self.invalidation.is_some() { &scripts.announcing_guard } else { &scripts.guard }
    }

    /// How many of `waiting` fit in one call, and their size. The script reads all its keys before
    /// it writes any, so a key that comes again starts the next call.
    fn fitting(&self, waiting: &[usize]) -> (usize, usize) {
        let size = |write: &Write<'_>| write.key.len() + write.value.map_or(0, str::len) + 100;
        let most = self.format.rows_per_write();
        let first = &self.writes[waiting[0]];
        let (mut count, mut bytes) = (1, size(first));
        if waiting.len() > 1 {
            let mut keys = HashSet::with_capacity(waiting.len().min(most));
            keys.insert(first.key);
            for write in waiting.iter().take(most).skip(1).map(|&index| &self.writes[index]) {
                let fits = bytes + size(write) <= MAX_BYTES;
                if !(fits && same_scheme(&first.version, &write.version) && keys.insert(write.key))
                {
                    break;
                }
                count += 1;
                bytes += size(write);
            }
        }
        (count, bytes)
    }
}

impl Request for Guard<'_> {
    fn len(&self) -> usize {
        self.writes.len()
    }

    fn key(&self, index: usize) -> &str {
        self.writes[index].key
    }

    fn take(&self, waiting: &mut [usize]) -> (usize, Cmd) {
        let (count, bytes) = self.fitting(waiting);
        waiting[..count].sort_by_key(|&index| self.format.has_options(&self.writes[index]));
        let writes: Vec<_> = waiting[..count].iter().map(|&index| &self.writes[index]).collect();

        let mut command = Cmd::with_capacity(3 + 2 * count, 64 + bytes);
        // The keys that hold the versions come first.
        let are_siblings: &[bool] = match self.format.sibling() {
            Sibling::None => &[false],
            Sibling::Fence => &[false, true],
            Sibling::Version => &[true, false],
        };
        let raises = raises_of(writes.iter().copied(), self.finder);
        command
            .arg("EVALSHA")
            .arg(&self.own_script().sha)
            .arg(count * are_siblings.len() + raises.len());
        for &is_sibling in are_siblings {
            for write in &writes {
                if is_sibling {
                    command.arg(sibling(write.key))
                } else {
                    command.arg(write.key)
                };
            }
        }
        Raise::push_keys(&raises, &mut command);
        let mut arguments = GuardArguments::new(command, bytes / count);
        self.format.push_rows(&writes, &mut arguments);
        Raise::push_arguments(&raises, &mut arguments.command);
        arguments.command.arg(self.invalidation);
        (count, arguments.command)
    }

    fn script(&self) -> Option<&'static Script> {
        Some(self.own_script())
    }

    fn is_write(&self) -> bool {
        true
    }
}
