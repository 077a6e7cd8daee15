//! Has Redis vouch for what it has confirmed. Only that much is committed.

use std::sync::Arc;

use anyhow::Result;
use ifnewer_store::{Checkpoint, Claim};

use super::{Floor, Partition, Pass};
use crate::config::Kind;
use crate::job::Job;
use crate::outage::persist;
use crate::projection::generations;

/// A checkpoint's time is only this fine, so that an idle consumer seldom writes.
const TIME_STEP_MS: i64 = 60_000;

/// Moves the partitions' checkpoints up to what Redis has confirmed, and says how many keys it has
/// evicted. Partitions whose claim turns out to be void are no longer active.
pub(crate) async fn certify(job: &Job, partitions: &[Arc<Partition>]) -> Result<u64> {
    let mut evictions = 0;
    for (claim, partitions) in by_claim(partitions.iter().map(|partition| &**partition)) {
        let reached = partitions.iter().map(|partition| {
            // In this order, the time cannot be that of a later offset.
            let time_ms = partition.fresh_ms();
            let is_whole = partition.pass == Pass::Whole;
            let offset = if is_whole { partition.confirmed() } else { partition.start };
            (*partition, Checkpoint { offset, time_ms })
        });
        let reached: Vec<_> = reached.collect();
        if persist(None, || advance(claim, &reached)).await? {
            reached.iter().for_each(|(partition, checkpoint)| partition.certify(*checkpoint));
        }
        if job.projection.settings.kind == Kind::Store {
            evictions = claim.evictions().await?;
        }
    }
    Floor::observe(job, partitions).await?;
    generations::follow(job).await?;
    Ok(evictions)
}

/// Leaves out the partitions that have gone to another consumer.
pub(crate) async fn advance(
    claim: &Claim,
    reached: &[(&Partition, Checkpoint)],
) -> Result<bool, ifnewer_store::Error> {
    let own = reached.iter().filter(|(partition, _)| !partition.is_revoked());
    let checkpoints = own.flat_map(|&(partition, Checkpoint { offset, time_ms })| {
        let backfill = partition.memo().backfill.as_ref().map(|backfill| {
            (backfill.log(partition.log), Checkpoint { offset: backfill.next, time_ms: 0 })
        });
        let coarse = Checkpoint { offset, time_ms: time_ms - time_ms % TIME_STEP_MS };
        backfill.into_iter().chain([(partition.log, coarse)])
    });
    claim.advance(&checkpoints.collect::<Vec<_>>()).await
}

/// Afterwards, each partition is void unless Redis still had all its writes when last read from.
pub(super) async fn check_claims(partitions: impl Iterator<Item = &Partition>) -> Result<()> {
    for (claim, partitions) in by_claim(partitions.filter(|partition| !partition.is_revoked())) {
        let logs: Vec<_> = partitions.iter().map(|partition| partition.log).collect();
        persist(None, || claim.check(&logs)).await?;
    }
    Ok(())
}

fn by_claim<'a>(
    partitions: impl Iterator<Item = &'a Partition>,
) -> Vec<(&'a Claim, Vec<&'a Partition>)> {
    let mut groups: Vec<(&Claim, Vec<_>)> = Vec::new();
    for (claim, partition) in partitions.filter_map(|it| Some((it.claim()?, it))) {
        match groups.iter_mut().find(|(known, _)| std::ptr::eq(*known, claim)) {
            Some((_, members)) => members.push(partition),
            None => groups.push((claim, vec![partition])),
        }
    }
    groups
}
