//! The calls of the guard script. `guard.lua` describes their arguments and replies.

use std::mem::discriminant;
use std::sync::LazyLock;

use foldhash::{HashSet, HashSetExt};
use redis::{Cmd, Value};

use super::Redis;
use super::route::Request;
use super::script::Script;
use super::slot::sibling;
use crate::layout::{Fields, LIVE};
use crate::{Condition, Conflict, Error, Layout, Outcome, Version, Write, entry};

/// In the order of [`Layout`].
static SCRIPTS: LazyLock<[Script; 4]> = LazyLock::new(|| {
    let source = concat!(include_str!("order.lua"), include_str!("guard.lua"));
    ["entry", "fenced", "string", "hash"]
        .map(|layout| Script::new(format!("local LAYOUT = '{layout}'\n{source}")))
});

/// For one entry, with its message in the same step.
static ANNOUNCING: LazyLock<Script> = LazyLock::new(|| {
    let guard = &SCRIPTS[Layout::Entry as usize].source;
    Script::new(include_str!("announce.lua").replace("--[[guard]]", guard))
});

// A script blocks the server. These limits keep a call to about a millisecond.
const MAX_KEYS: usize = 128;
const MAX_BYTES: usize = 128 << 10;

impl Redis {
    /// A `notice` is a channel and a message. It goes only with a single write of [`Layout::Entry`].
    pub(crate) async fn write(
        &self,
        layout: Layout,
        writes: &[Write<'_>],
        notice: Option<(&str, &str)>,
    ) -> Result<Vec<Result<Outcome, Conflict>>, Error> {
        let mut outcomes = vec![Ok(Outcome::Written); writes.len()];
        let absorb = |indexes: &[usize], reply| {
            if let Value::BulkString(refusals) = reply {
                for (&index, refusal) in indexes.iter().zip(refusals.split(|&byte| byte == b',')) {
                    outcomes[index] = outcome(&writes[index], refusal);
                }
            }
        };
        self.route(&Guard { layout, writes, notice }, absorb).await?;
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
    layout: Layout,
    writes: &'a [Write<'a>],
    notice: Option<(&'a str, &'a str)>,
}

impl Guard<'_> {
    fn own_script(&self) -> &'static Script {
        if self.notice.is_some() { &ANNOUNCING } else { &SCRIPTS[self.layout as usize] }
    }

    fn has_options(&self, write: &Write<'_>) -> bool {
        self.layout != Layout::Entry || write.ttl.is_some() || write.condition != Condition::Newer
    }

    /// Whether the version is in the sibling, and the value alone in the key.
    fn is_split(&self) -> bool {
        matches!(self.layout, Layout::String | Layout::Hash)
    }

    fn push_options(&self, write: &Write<'_>, fields: Option<&Fields<'_>>, command: &mut Cmd) {
        let (own, fence) = (write.ttl_ms().unwrap_or(0), write.fence_ms().unwrap_or(0));
        command.arg(if self.is_split() { fence } else { own });
        match write.condition {
            Condition::Newer => command.arg(""),
            Condition::Takeover => command.arg("!"),
            Condition::Unchanged(None) => command.arg("?"),
            Condition::Unchanged(Some(version)) => command.arg(version.to_string()),
            Condition::Leased(token) => command.arg(entry::lease_tail(token)),
        };
        match (self.layout, write.value, fields) {
            (Layout::Entry, ..) => {}
            (_, _, Some(Fields { fields, .. })) => {
                command.arg(own).arg(2 * fields.len());
                for (name, field) in fields {
                    command.arg(&**name).arg(&**field);
                }
            }
            (Layout::String, Some(value), _) => _ = command.arg(own).arg(1).arg(value),
            (Layout::FencedEntry, Some(_), _) if own > 0 => {
                let mut text = Vec::new();
                entry::write_text(&Write { value: None, ..*write }, &mut text);
                command.arg(fence).arg(1).arg(&text[..]);
            }
            _ => _ = command.arg(0).arg(0),
        }
    }

    /// How many of `waiting` fit in one call, and their size. The script reads all its keys before
    /// it writes any, so a key that comes again starts the next call.
    fn fitting(&self, waiting: &[usize]) -> (usize, usize) {
        let size = |write: &Write<'_>| write.key.len() + write.value.map_or(0, str::len) + 100;
        let most = match self.layout {
            Layout::Entry => MAX_KEYS,
            Layout::FencedEntry | Layout::String => MAX_KEYS / 2,
            Layout::Hash => MAX_KEYS / 4,
        };
        let first = &self.writes[waiting[0]];
        let (mut count, mut bytes) = (1, size(first));
        if waiting.len() > 1 {
            let mut keys = HashSet::with_capacity(waiting.len().min(MAX_KEYS));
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
        waiting[..count].sort_by_key(|&index| self.has_options(&self.writes[index]));
        let writes = || waiting[..count].iter().map(|&index| &self.writes[index]);
        let hashes = writes().filter(|_| self.layout == Layout::Hash);
        let hashes: Vec<_> = hashes.map(|write| write.value.map(Fields::of)).collect();
        let fields = |at: usize| hashes.get(at).and_then(Option::as_ref);

        let mut command = Cmd::with_capacity(3 + 2 * count, 64 + bytes);
        let are_siblings: &[bool] = match self.layout {
            Layout::Entry => &[false],
            Layout::FencedEntry => &[false, true],
            Layout::String | Layout::Hash => &[true, false],
        };
        command.arg("EVALSHA").arg(&self.own_script().sha).arg(count * are_siblings.len());
        for &is_sibling in are_siblings {
            for write in writes() {
                if is_sibling {
                    command.arg(sibling(write.key))
                } else {
                    command.arg(write.key)
                };
            }
        }
        let mut text = Vec::with_capacity(bytes / count);
        for (at, write) in writes().enumerate() {
            let shape = fields(at).map_or(LIVE, |fields| &fields.shape);
            let value = write.value.map(|value| if self.is_split() { shape } else { value });
            text.clear();
            entry::write_text(&Write { value, ..*write }, &mut text);
            command.arg(&text[..]);
        }
        for (at, write) in writes().enumerate().filter(|(_, write)| self.has_options(write)) {
            self.push_options(write, fields(at), &mut command);
        }
        command.arg(self.notice);
        (count, command)
    }

    fn script(&self) -> Option<&'static Script> {
        Some(self.own_script())
    }

    fn is_write(&self) -> bool {
        true
    }
}
