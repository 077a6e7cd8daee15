//! Checks that Redis still has the writes of some partitions.

use anyhow::Result;
use ifnewer_store::consumer::Claim;

use super::partition::Partition;
use crate::runtime::retry::retry_while_unavailable;

/// Checks the checkpoint claim of each partition. Afterwards, a partition is void unless Redis
/// still had all of its writes at the time of the last read.
pub(crate) async fn check_claims(partitions: impl Iterator<Item = &Partition>) -> Result<()> {
    for (claim, partitions) in by_claim(partitions.filter(|partition| !partition.is_revoked())) {
        let logs: Vec<_> = partitions.iter().map(|partition| partition.log).collect();
        retry_while_unavailable(None, || claim.check(&logs)).await?;
    }
    Ok(())
}

/// Groups the partitions that have a claim on their checkpoints by that claim.
pub(crate) fn by_claim<'a>(
    partitions: impl Iterator<Item = &'a Partition>,
) -> Vec<(&'a Claim, Vec<&'a Partition>)> {
    let mut groups: Vec<(&Claim, Vec<_>)> = Vec::new();
    for partition in partitions {
        let Some(claim) = partition.claim() else { continue };
        match groups.iter_mut().find(|(known, _)| std::ptr::eq(*known, claim)) {
            Some((_, members)) => members.push(partition),
            None => groups.push((claim, vec![partition])),
        }
    }
    groups
}
