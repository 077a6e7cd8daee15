//! Reads keys, in each layout.

use std::time::Duration;

use redis::{Cmd, Value};

use super::Redis;
use super::route::Request;
use crate::error::Each;
use crate::metadata::sibling;
use crate::protocol::layout::Stored;
use crate::protocol::script::Script;
use crate::{Conflict, Entry, EntryHead, Error, Layout};

pub(crate) async fn read(
    redis: &Redis,
    layout: Layout,
    keys: &[&str],
) -> Result<Vec<Result<Option<Entry>, Conflict>>, Error> {
    let read =
        if layout.has_sibling() { Read::Values { layout, limits: &[] } } else { Read::Strings };
    read_each(redis, read, keys, |contents| entry_of(layout, contents)).await
}

pub(crate) async fn read_heads(
    redis: &Redis,
    layout: Layout,
    keys: &[&str],
) -> Each<Option<EntryHead>> {
    let head = |contents: &[Value]| {
        let entry = layout.format().entry(Stored::new(contents, false))?;
        Ok(entry.map(|entry| entry.head()))
    };
    read_each(redis, Read::Heads(layout), keys, head).await
}

/// The content of each key that something else wrote, as a value that `layout` would store.
pub(crate) async fn read_foreign(
    redis: &Redis,
    layout: Layout,
    keys: &[&str],
) -> Result<Vec<Option<String>>, Error> {
    let foreign = |pair: &[Value]| {
        entry_of(layout, pair).err()?;
        layout.format().foreign_value(&pair[0])
    };
    // Only a read with siblings tells a key of another type from a missing one.
    let read_as = if layout.has_sibling() { layout } else { Layout::FencedEntry };
    read_each(redis, Read::Values { layout: read_as, limits: &[] }, keys, foreign).await
}

/// For each key that is a live row of `layout` without fields, the time it has left as PTTL gives it.
pub(crate) async fn fieldless_rows(
    redis: &Redis,
    layout: Layout,
    keys: &[&str],
) -> Result<Vec<Option<i64>>, Error> {
    let life = |reply: &[Value]| redis::from_redis_value_ref(&reply[0]).ok();
    read_each(redis, Read::Fieldless(layout), keys, life).await
}

pub(crate) async fn time_to_live(
    redis: &Redis,
    layout: Layout,
    key: &str,
) -> Result<Option<Duration>, Error> {
    if layout.format().has_rows_without_keys()
        && let Some(ms) = fieldless_rows(redis, layout, &[key]).await?[0]
    {
        return Ok(ms.try_into().ok().map(Duration::from_millis));
    }
    let left = read_each(redis, Read::TimeToLive, &[key], |left| {
        redis::from_redis_value_ref(&left[0]).ok()
    })
    .await?;
    Ok(left
        .into_iter()
        .flatten()
        .filter_map(|ms: i64| ms.try_into().ok())
        .map(Duration::from_millis)
        .next())
}

/// Applies `convert` to the part of the replies that belongs to each key.
pub(crate) async fn read_each<T>(
    redis: &Redis,
    read: Read<'_>,
    keys: &[&str],
    convert: impl Fn(&[Value]) -> T,
) -> Result<Vec<T>, Error> {
    let mut results: Vec<_> = keys.iter().map(|_| None).collect();
    let absorb = |indexes: &[usize], reply: Value| {
        let values = reply.into_sequence().unwrap_or_else(|single| vec![single]);
        for (&index, part) in
            indexes.iter().zip(values.chunks_exact(1 + usize::from(read.has_siblings())))
        {
            results[index] = Some(convert(part));
        }
    };
    redis.route(&ReadRequest { read, keys }, absorb).await?;
    Ok(results
        .into_iter()
        .map(|result| result.unwrap_or_else(|| convert(&[Value::Nil, Value::Nil])))
        .collect())
}

/// The entry of a row, from the content of its key and, if the layout has one, of its sibling.
pub(crate) fn entry_of(layout: Layout, contents: &[Value]) -> Result<Option<Entry>, Conflict> {
    layout.format().entry(Stored::new(contents, true))
}

#[derive(Clone, Copy)]
pub(crate) enum Read<'a> {
    Strings,
    /// `limits` is empty, or has the most bytes that Redis may send for each key.
    Values {
        layout: Layout,
        limits: &'a [Option<usize>],
    },
    Heads(Layout),
    Fieldless(Layout),
    TimeToLive,
}

impl Read<'_> {
    /// The layout that a script reads, if the read uses one.
    fn layout(self) -> Option<Layout> {
        match self {
            Self::Values { layout, .. } | Self::Heads(layout) | Self::Fieldless(layout) => {
                Some(layout)
            }
            Self::Strings | Self::TimeToLive => None,
        }
    }

    fn has_siblings(self) -> bool {
        self.layout().is_some_and(Layout::has_sibling)
    }
}

struct ReadRequest<'a> {
    read: Read<'a>,
    keys: &'a [&'a str],
}

impl Request for ReadRequest<'_> {
    fn len(&self) -> usize {
        self.keys.len()
    }

    fn key(&self, index: usize) -> &str {
        self.keys[index]
    }

    fn take(&self, waiting: &mut [usize]) -> (usize, Cmd) {
        let has_siblings = self.read.has_siblings();
        let (name, most) = match self.read {
            Read::Strings => ("MGET", 256),
            Read::TimeToLive => ("PTTL", 1),
            _ if has_siblings => ("EVALSHA", 32),
            _ => ("EVALSHA", 128),
        };
        let taken = &waiting[..waiting.len().min(most)];
        let mut command = redis::cmd(name);
        if let Some(script) = self.script() {
            command.arg(&script.sha).arg(taken.len() * (1 + usize::from(has_siblings)));
        }
        for key in taken.iter().map(|&index| self.keys[index]) {
            command.arg(key).arg(has_siblings.then(|| sibling(key)));
        }
        if let Read::Values { limits: limits @ [_, ..], .. } = self.read {
            for &index in taken {
                match limits[index] {
                    Some(limit) => command.arg(limit),
                    None => command.arg(""),
                };
            }
        }
        (taken.len(), command)
    }

    fn script(&self) -> Option<&'static Script> {
        let scripts = self.read.layout()?.format().scripts();
        match self.read {
            Read::Values { .. } => Some(&scripts.values),
            Read::Heads(_) => Some(&scripts.heads),
            Read::Fieldless(_) => Some(&scripts.rows_without_keys),
            Read::Strings | Read::TimeToLive => None,
        }
    }
}
