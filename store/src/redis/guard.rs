//! The calls of the guard script. `guard.lua` describes their arguments and replies.

use std::mem::discriminant;
use std::sync::LazyLock;

use foldhash::{HashSet, HashSetExt};
use redis::{Cmd, Value};

use super::Redis;
use super::route::Request;
use crate::{Condition, Conflict, Error, Outcome, Version, Write, entry};

const SOURCE: &str = concat!(include_str!("order.lua"), include_str!("guard.lua"));
static SHA: LazyLock<String> = LazyLock::new(|| redis::Script::new(SOURCE).get_hash().to_owned());

// A script blocks the server. These limits keep a call to about a millisecond.
const MAX_KEYS: usize = 128;
const MAX_BYTES: usize = 128 << 10;

impl Redis {
    pub(crate) async fn write(
        &self,
        writes: &[Write<'_>],
    ) -> Result<Vec<Result<Outcome, Conflict>>, Error> {
        let mut outcomes = vec![Ok(Outcome::Written); writes.len()];
        let absorb = |indexes: &[usize], reply| {
            if let Value::BulkString(refusals) = reply {
                for (&index, refusal) in indexes.iter().zip(refusals.split(|&byte| byte == b',')) {
                    outcomes[index] = outcome(&writes[index], refusal);
                }
            }
        };
        self.route(&Guard(writes), absorb).await?;
        Ok(outcomes)
    }
}

fn outcome(write: &Write<'_>, refusal: &[u8]) -> Result<Outcome, Conflict> {
    match refusal {
        b"" => Ok(Outcome::Written),
        b"?" => Ok(Outcome::Gone),
        text => {
            let stored =
                str::from_utf8(text).ok().and_then(Version::parse).ok_or(Conflict::Foreign)?;
            if write.condition == Condition::Newer && !same_scheme(&stored, &write.version) {
                return Err(Conflict::Scheme);
            }
            Ok(Outcome::Stale(stored))
        }
    }
}

fn same_scheme(a: &Version, b: &Version) -> bool {
    discriminant(a) == discriminant(b)
}

fn is_plain(write: &Write<'_>) -> bool {
    write.ttl.is_none() && write.condition == Condition::Newer
}

struct Guard<'a>(&'a [Write<'a>]);

impl Guard<'_> {
    /// How many of `waiting` fit in one call, and their size. The script reads all its keys before
    /// it writes any, so a key that comes again starts the next call.
    fn fitting(&self, waiting: &[usize]) -> (usize, usize) {
        let size = |write: &Write<'_>| write.key.len() + write.value.map_or(0, str::len) + 100;
        let first = &self.0[waiting[0]];
        let (mut count, mut bytes) = (1, size(first));
        if waiting.len() > 1 {
            let mut keys = HashSet::with_capacity(waiting.len().min(MAX_KEYS));
            keys.insert(first.key);
            for write in waiting.iter().take(MAX_KEYS).skip(1).map(|&index| &self.0[index]) {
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
        self.0.len()
    }

    fn key(&self, index: usize) -> &str {
        self.0[index].key
    }

    fn take(&self, waiting: &mut [usize]) -> (usize, Cmd) {
        let (count, bytes) = self.fitting(waiting);
        waiting[..count].sort_by_key(|&index| !is_plain(&self.0[index]));
        let writes = || waiting[..count].iter().map(|&index| &self.0[index]);

        let mut command = Cmd::with_capacity(3 + 2 * count, 64 + bytes);
        command.arg("EVALSHA").arg(&*SHA).arg(count);
        for write in writes() {
            command.arg(write.key);
        }
        let mut text = Vec::with_capacity(bytes / count);
        for write in writes() {
            text.clear();
            entry::write_text(write, &mut text);
            command.arg(&text[..]);
        }
        for write in writes().filter(|write| !is_plain(write)) {
            command.arg(write.ttl_ms().unwrap_or(0));
            match write.condition {
                Condition::Newer => command.arg(""),
                Condition::Unchanged(None) => command.arg("?"),
                Condition::Unchanged(Some(version)) => command.arg(version.to_string()),
            };
        }
        (count, command)
    }

    fn script(&self) -> Option<&'static str> {
        Some(SOURCE)
    }
}
