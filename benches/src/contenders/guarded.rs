//! The limit that the guard sets: the topic's writes, made beforehand, through ifnewer's own store.

use std::time::Duration;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use ifnewer_store::{ChangeVersion, Log, Position, Store, Write};

use super::Job;
use crate::generator::{Columns, Op, generate, redis_key};

const BATCH: usize = 2048;
const IN_FLIGHT: usize = 3;

#[tokio::main(flavor = "current_thread")]
pub async fn run(job: &Job) -> Result<()> {
    let (columns, mut changes) = (Columns::new(&job.shape), Vec::new());
    generate(&job.shape, |change| {
        let count = changes.len() as u64;
        let place = ChangeVersion::new(Log::new(b"bench", change.partition), count, 1);
        let place =
            place.with_source(count as i64, Position::Wal { commit: Some(count), lsn: count });
        let is_delete = matches!(change.op, Op::Delete | Op::Tombstone);
        changes.push((
            redis_key(&job.shape, change.row.id),
            (!is_delete).then(|| columns.stored(&change.row)),
            place.into(),
        ));
    });
    let writes = changes.iter().map(|(key, value, version)| match value {
        Some(value) => Write::put(key, value, *version),
        None => Write::delete(key, *version, Duration::from_secs(3600)),
    });
    let (writes, store) = (writes.collect::<Vec<_>>(), Store::redis(&job.redis_url)?);
    let batches = stream::iter(writes.chunks(BATCH)).map(|batch| store.write(batch));
    batches.buffered(IN_FLIGHT).try_for_each(async |_| Ok(())).await?;
    std::future::pending().await
}
