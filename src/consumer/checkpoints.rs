//! Saves checkpoints in Redis. The consumer commits Kafka offsets only up to a saved checkpoint.

use std::sync::Arc;

use anyhow::Result;
use ifnewer_store::consumer::{Checkpoint, Claim};

use crate::config::projection::Kind;
use crate::pipeline::write::schemes;
use crate::runtime::retry::retry_while_unavailable;
use crate::view::checkpoint_claims::by_claim;
use crate::view::partition::Partition;
use crate::view::{View, key_versions};

/// A checkpoint's time is rounded down to this step, so that an idle consumer seldom writes.
const TIME_STEP_MS: i64 = 60_000;

/// Moves the partitions' checkpoints up to what Redis has confirmed, and returns how many keys
/// Redis has evicted. Partitions whose claim turns out to be void are no longer active.
pub(crate) async fn save_checkpoints(view: &View, partitions: &[Arc<Partition>]) -> Result<u64> {
    let mut evictions = 0;
    for (claim, partitions) in by_claim(partitions.iter().map(|partition| &**partition)) {
        let reached = partitions.iter().map(|partition| {
            // The time is read before the offset, so that it cannot be the time of a later offset.
            let time_ms = partition.fresh_ms();
            (*partition, Checkpoint { offset: partition.finished_until(), time_ms })
        });
        let reached: Vec<_> = reached.collect();
        view.store_losses(partitions.iter().copied()).await?;
        if retry_while_unavailable(None, || advance_checkpoints(claim, &reached)).await? {
            for (partition, checkpoint) in &reached {
                partition.set_checkpoint(*checkpoint);
            }
        }
        if view.projection.settings.kind == Kind::Store {
            evictions = claim.evictions().await?;
        }
    }
    view.observe_floors(partitions).await?;
    key_versions::follow(view).await?;
    schemes::restore(view, partitions).await?;
    Ok(evictions)
}

/// Stores the checkpoints of the partitions and of their backfills. It leaves out the partitions
/// that have been revoked.
pub(crate) async fn advance_checkpoints(
    claim: &Claim,
    reached: &[(&Partition, Checkpoint)],
) -> Result<bool, ifnewer_store::Error> {
    let own = reached.iter().filter(|(partition, _)| !partition.is_revoked());
    let checkpoints = own.flat_map(|&(partition, Checkpoint { offset, time_ms })| {
        let backfill = partition.recovery().backfill.as_ref().map(|backfill| {
            (backfill.log(partition.log), Checkpoint { offset: backfill.next, time_ms: 0 })
        });
        let coarse = Checkpoint { offset, time_ms: time_ms - time_ms % TIME_STEP_MS };
        backfill.into_iter().chain([(partition.log, coarse)])
    });
    claim.advance(&checkpoints.collect::<Vec<_>>()).await
}
