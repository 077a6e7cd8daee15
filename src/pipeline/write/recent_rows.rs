//! Offers some of a batch's rows for the samples that show vanished rows.

use tokio::time::Instant;

use crate::pipeline::resolve::batch::Batch;
use crate::pipeline::resolve::key_state::ChangeOutcome;
use crate::view::metadata::sample::LONGEST_KEY;
use crate::view::recent_rows::{RecentRow, RecentRows};

/// Call it once the batch is written. It does nothing once the samples are full.
pub(crate) fn offer(batch: &Batch<'_>) {
    if !batch.partitions().any(|partition| partition.recent_rows.has_room()) {
        return;
    }
    // The rows are taken from all over the batch. An odd stride meets each of two key versions.
    let stride = (batch.steps.len() / (8 * RecentRows::CAPACITY)) | 1;
    let written = batch.steps.iter().step_by(stride).filter(|step| {
        step.outcome == Some(ChangeOutcome::Written) && step.key.len() <= LONGEST_KEY
    });
    for step in written.filter(|step| step.partition.recent_rows.has_room()) {
        step.partition.recent_rows.add(RecentRow {
            key: step.key.to_owned(),
            key_version: step.keyspace().version(),
            origin: step.item.origin,
            written: Instant::now(),
        });
    }
}
