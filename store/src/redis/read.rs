//! Reads keys, in each layout.

use std::sync::LazyLock;
use std::time::Duration;

use redis::{Cmd, Value};
use serde_json::value::RawValue;

use super::Redis;
use super::route::Request;
use super::script::Script;
use super::slot::sibling;
use crate::layout::Fields;
use crate::{Conflict, Entry, Error, Layout};

static WITH_SIBLINGS: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("read.lua").into()));

impl Redis {
    pub(crate) async fn read(
        &self,
        layout: Layout,
        keys: &[&str],
    ) -> Result<Vec<Result<Option<Entry>, Conflict>>, Error> {
        if layout == Layout::Entry {
            return self.each(Read::Strings, keys, |content| entry(&content[0])).await;
        }
        self.each(Read::WithSiblings, keys, |pair| joined(layout, &pair[0], &pair[1])).await
    }

    /// The content of each key that something else wrote, as a value that `layout` would store.
    pub(crate) async fn read_foreign(
        &self,
        layout: Layout,
        keys: &[&str],
    ) -> Result<Vec<Option<String>>, Error> {
        let foreign = |pair: &[Value]| {
            joined(layout, &pair[0], &pair[1]).err()?;
            match (layout, &pair[0]) {
                (Layout::Hash, Value::Array(_)) | (Layout::String, Value::BulkString(_)) => {
                    content(&pair[0], "{}")
                }
                (Layout::Entry | Layout::FencedEntry, other) => {
                    let text = content(other, "{}")?;
                    let is_json = serde_json::from_str::<&RawValue>(&text).is_ok();
                    if is_json { Some(text) } else { serde_json::to_string(&text).ok() }
                }
                _ => None,
            }
        };
        self.each(Read::WithSiblings, keys, foreign).await
    }

    pub(crate) async fn time_to_live(&self, key: &str) -> Result<Option<Duration>, Error> {
        let left = self
            .each(Read::TimeToLive, &[key], |left| redis::from_redis_value_ref(&left[0]).ok())
            .await?;
        Ok(left
            .into_iter()
            .flatten()
            .filter_map(|ms: i64| ms.try_into().ok())
            .map(Duration::from_millis)
            .next())
    }

    /// Applies `convert` to the part of the replies that belongs to each key.
    async fn each<T>(
        &self,
        read: Read,
        keys: &[&str],
        convert: impl Fn(&[Value]) -> T,
    ) -> Result<Vec<T>, Error> {
        let mut results: Vec<_> = keys.iter().map(|_| None).collect();
        let absorb = |indexes: &[usize], reply: Value| {
            let values = reply.into_sequence().unwrap_or_else(|single| vec![single]);
            for (&index, part) in
                indexes.iter().zip(values.chunks_exact(1 + usize::from(read == Read::WithSiblings)))
            {
                results[index] = Some(convert(part));
            }
        };
        self.route(&Reading { read, keys }, absorb).await?;
        Ok(results
            .into_iter()
            .map(|result| result.unwrap_or_else(|| convert(&[Value::Nil, Value::Nil])))
            .collect())
    }
}

fn entry(content: &Value) -> Result<Option<Entry>, Conflict> {
    match content {
        Value::Nil => Ok(None),
        Value::BulkString(text) => Entry::parse(text),
        _ => Err(Conflict::Foreign),
    }
}

fn content(content: &Value, shape: &str) -> Option<String> {
    match content {
        Value::Array(_) => Fields::join(redis::from_redis_value_ref(content).ok()?, shape),
        Value::BulkString(text) => String::from_utf8(text.clone()).ok(),
        _ => None,
    }
}

/// Calls foreign what `guard.lua` does.
fn joined(layout: Layout, own: &Value, sibling: &Value) -> Result<Option<Entry>, Conflict> {
    match (layout, own) {
        (Layout::Entry, _) => entry(own),
        (_, Value::Nil) => Ok(entry(sibling)?.map(|entry| Entry { value: None, ..entry })),
        (Layout::FencedEntry, _) => entry(own),
        (Layout::String, Value::BulkString(_)) | (Layout::Hash, Value::Array(_)) => {
            let entry = entry(sibling)?.ok_or(Conflict::Foreign)?;
            let value =
                entry.value.and_then(|shape| content(own, &shape)).ok_or(Conflict::Foreign)?;
            Ok(Some(Entry { value: Some(value), ..entry }))
        }
        _ => Err(Conflict::Foreign),
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Read {
    Strings,
    WithSiblings,
    TimeToLive,
}

struct Reading<'a> {
    read: Read,
    keys: &'a [&'a str],
}

impl Request for Reading<'_> {
    fn len(&self) -> usize {
        self.keys.len()
    }

    fn key(&self, index: usize) -> &str {
        self.keys[index]
    }

    fn take(&self, waiting: &mut [usize]) -> (usize, Cmd) {
        let (name, most) = match self.read {
            Read::Strings => ("MGET", 256),
            Read::WithSiblings => ("EVALSHA", 32),
            Read::TimeToLive => ("PTTL", 1),
        };
        let (mut command, taken) = (redis::cmd(name), waiting.len().min(most));
        if let Some(script) = self.script() {
            command.arg(&script.sha).arg(2 * taken);
        }
        for key in waiting[..taken].iter().map(|&index| self.keys[index]) {
            command.arg(key).arg(self.script().map(|_| sibling(key)));
        }
        (taken, command)
    }

    fn script(&self) -> Option<&'static Script> {
        (self.read == Read::WithSiblings).then(|| &*WITH_SIBLINGS)
    }
}
