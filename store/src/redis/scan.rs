//! SCAN over every primary.

use std::sync::Arc;

use super::Redis;
use super::topology::Topology;
use crate::{Error, Scan};

#[derive(Default)]
pub(crate) struct Cursor {
    /// The servers that `primary` and `at` refer to.
    topology: Option<Arc<Topology>>,
    primary: usize,
    at: u64,
}

impl Redis {
    pub(crate) async fn scan(
        &self,
        text: &str,
        is_anywhere: bool,
        cursor: &mut Cursor,
    ) -> Result<Option<Vec<String>>, Error> {
        let topology = match &cursor.topology {
            Some(topology) => topology.clone(),
            None => cursor.topology.insert(self.discovery.current().await?).clone(),
        };
        let Some(node) = topology.primaries().get(cursor.primary) else {
            return self.finish(&topology, cursor).await;
        };
        let mut command = redis::cmd("SCAN");
        command
            .arg(cursor.at)
            .arg("MATCH")
            .arg(pattern(text, is_anywhere))
            .arg("COUNT")
            .arg(Scan::PAGE);
        let (next, keys): (u64, Vec<Vec<u8>>) = node.query(&command).await.inspect_err(|_| {
            // A cursor means nothing to a server that has restarted or taken over.
            self.discovery.forget(&topology);
            *cursor = Cursor::default();
        })?;
        cursor.at = next;
        cursor.primary += usize::from(next == 0);
        // Ids are text, so a key that is not was written by something else.
        Ok(Some(keys.into_iter().filter_map(|key| String::from_utf8(key).ok()).collect()))
    }

    /// Starts again if slots have moved, as their keys may have slipped past the cursor.
    async fn finish(
        &self,
        walked: &Arc<Topology>,
        cursor: &mut Cursor,
    ) -> Result<Option<Vec<String>>, Error> {
        if walked.is_cluster() && !self.discovery.look().await?.has_same_shape_as(walked) {
            self.discovery.forget(walked);
            *cursor = Cursor::default();
            return Ok(Some(Vec::new()));
        }
        Ok(None)
    }
}

fn pattern(text: &str, is_anywhere: bool) -> String {
    let mut pattern = String::from(if is_anywhere { "*" } else { "" });
    for character in text.chars() {
        if matches!(character, '*' | '?' | '[' | ']' | '\\') {
            pattern.push('\\');
        }
        pattern.push(character);
    }
    pattern + "*"
}
