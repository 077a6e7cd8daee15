//! SCAN over every primary.

use std::sync::Arc;

use super::Redis;
use super::connection::topology::Topology;
use crate::backend::redis::read::fieldless_rows;
use crate::{Error, Layout};
use ifnewer_core::{Keyspace, escape_pattern};

/// About how many keys Redis looks at for one page.
pub(crate) const PAGE: u64 = 1000;

#[derive(Default)]
pub(crate) struct Cursor {
    /// The servers that `primary` and `at` refer to.
    topology: Option<Arc<Topology>>,
    primary: usize,
    at: u64,
}

pub(crate) async fn scan(
    redis: &Redis,
    text: &str,
    is_anywhere: bool,
    cursor: &mut Cursor,
) -> Result<Option<Vec<String>>, Error> {
    let topology = match &cursor.topology {
        Some(topology) => topology.clone(),
        None => cursor.topology.insert(redis.discovery.current().await?).clone(),
    };
    let Some(node) = topology.primaries().get(cursor.primary) else {
        return finish(redis, &topology, cursor).await;
    };
    let mut command = redis::cmd("SCAN");
    command.arg(cursor.at).arg("MATCH").arg(pattern(text, is_anywhere)).arg("COUNT").arg(PAGE);
    let (next, keys): (u64, Vec<Vec<u8>>) = node.query(&command).await.inspect_err(|_| {
        // A cursor means nothing to a server that has restarted or taken over.
        redis.discovery.forget(&topology);
        *cursor = Cursor::default();
    })?;
    cursor.at = next;
    cursor.primary += usize::from(next == 0);
    // Ids are text, so a key that is not was written by something else.
    Ok(Some(keys.into_iter().filter_map(|key| String::from_utf8(key).ok()).collect()))
}

/// The keys of `page` that begin with `prefix`, and those rows with that prefix of which only
/// the sibling exists.
pub(crate) async fn with_fieldless_rows(
    redis: &Redis,
    layout: Layout,
    prefix: &str,
    page: &[String],
) -> Result<Vec<String>, Error> {
    let rows = page.iter().filter_map(|key| Keyspace::sibling_of(key));
    let rows: Vec<_> = rows.filter(|row| row.starts_with(prefix)).collect();
    let lives = fieldless_rows(redis, layout, &rows).await?;
    let mut keys: Vec<_> = page.iter().filter(|key| key.starts_with(prefix)).cloned().collect();
    for (row, life) in rows.into_iter().zip(lives) {
        if life.is_some() {
            keys.push(row.to_owned());
        }
    }
    Ok(keys)
}

/// Starts again if slots have moved, as their keys may have slipped past the cursor.
async fn finish(
    redis: &Redis,
    walked: &Arc<Topology>,
    cursor: &mut Cursor,
) -> Result<Option<Vec<String>>, Error> {
    if walked.is_cluster() && !redis.discovery.look().await?.has_same_shape_as(walked) {
        redis.discovery.forget(walked);
        *cursor = Cursor::default();
        return Ok(Some(Vec::new()));
    }
    Ok(None)
}

fn pattern(text: &str, is_anywhere: bool) -> String {
    [if is_anywhere { "*" } else { "" }, &escape_pattern(text), "*"].concat()
}
