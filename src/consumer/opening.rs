//! Begins the reading of partitions: reads their checkpoints from Redis, and claims them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ifnewer_store::consumer::Claim;
use tracing::warn;

use super::assignment::AssignedPartition;
use super::checkpoints::advance_checkpoints;
use crate::group::lease::lease_duration;
use crate::group::mapping_writers::{observe_mapping, register_consumer};
use crate::group::offsets::{PartitionOffsets, StartRefusal};
use crate::group::start_plan::{Facts, Loss, Plan};
use crate::group::stored_facts::{StoredFacts, Subject};
use crate::pipeline::Pipeline;
use crate::pipeline::summary::Summary;
use crate::runtime::retry::retry_while_unavailable;
use crate::view::View;
use crate::view::key_versions;
use crate::view::metadata::cut::CutFloor;
use crate::view::metadata::known_schema::KnownSchema;
use crate::view::partition::{Partition, Pass};
use crate::view::recovery::RecoveryState;

pub(crate) struct Opening {
    /// The placeholder for the partition until it is open. It is revoked if the partition is.
    pub waiting: Arc<Partition>,
    pub offsets: PartitionOffsets,
    pub deletes_kept: Option<Duration>,
    /// This member held the partition already, and Redis may have lost writes.
    pub is_reopened: bool,
}

/// Opens the partitions, and returns their readings in the order of `openings`. It waits for as
/// long as Redis is unavailable.
pub(crate) async fn open_partitions(
    pipeline: &Pipeline,
    group: &str,
    openings: &[Opening],
) -> Result<Vec<AssignedPartition>> {
    let subjects = openings.iter().map(|Opening { waiting, offsets, .. }| Subject {
        topic: &waiting.topic,
        number: waiting.number,
        offsets,
    });
    let subjects: Vec<_> = subjects.collect();
    loop {
        let (stored, claim) = StoredFacts::read(pipeline.view(), group, &subjects).await?;
        let plans = plan(pipeline, openings, &stored, &claim).await?;
        let planned =
            || openings.iter().zip(&plans).filter_map(|(it, plan)| Some((it, plan.as_ref().ok()?)));
        // The metadata is restored before the checkpoints are lowered. Otherwise a crash in between
        // would hide the loss.
        register_topics(pipeline, openings, &plans).await?;
        for ((opening, plan), stored) in openings.iter().zip(&plans).zip(&stored) {
            if let Ok(plan) = plan {
                opening.waiting.recovery().clone_from(&plan.recovery);
                opening.restore_floor(pipeline.view(), plan, stored).await?;
            }
        }
        pipeline.view().store_losses(planned().map(|(opening, _)| &*opening.waiting)).await?;
        let starts: Vec<_> = planned().map(|(it, plan)| (&*it.waiting, plan.start)).collect();
        if !retry_while_unavailable(None, || advance_checkpoints(&claim, &starts)).await? {
            continue;
        }
        pipeline.view().metadata().add_logs(starts.iter().map(|(partition, _)| *partition)).await?;
        let mut keyspaces: Vec<_> =
            openings.iter().map(|it| it.waiting.topic.newest().clone()).collect();
        keyspaces.push(pipeline.view().own_keyspace()?);
        keyspaces.dedup();
        for keyspace in &keyspaces {
            key_versions::register_writer(pipeline.view(), group, keyspace).await?;
        }

        let claim = Arc::new(claim);
        let lease = lease_duration(openings.iter().map(|it| it.offsets.len()), None);
        let assigned =
            openings.iter().zip(plans).map(|(it, plan)| it.begin(pipeline, plan, &claim, lease));
        let assigned: Vec<_> = assigned.collect();
        let partitions: Vec<_> =
            assigned.iter().map(|assigned| assigned.partition.clone()).collect();
        pipeline.view().observe_floors(&partitions).await?;
        observe_mapping(pipeline.view(), &partitions).await?;
        return Ok(assigned);
    }
}

/// Records in Redis with which mapping each topic is read, and restores the known schemas from the
/// commits.
async fn register_topics(
    pipeline: &Pipeline,
    openings: &[Opening],
    plans: &[Result<Plan, StartRefusal>],
) -> Result<()> {
    let planned: Vec<_> = openings.iter().zip(plans).collect();
    for partitions in planned.chunk_by(|a, b| Arc::ptr_eq(&a.0.waiting.topic, &b.0.waiting.topic)) {
        let topic = &partitions[0].0.waiting.topic;
        let mappings = pipeline.view().mapping_digests(topic);
        let mut starts = Vec::new();
        let mut schemas = Vec::new();
        let mut may_lack_masks = false;
        for (Opening { waiting, offsets, .. }, plan) in partitions {
            if let Ok(plan) = plan {
                starts.push((waiting.log, plan.start.offset));
                may_lack_masks |= plan.loss.is_some();
            }
            if let Some(commit_metadata) = &offsets.commit_metadata {
                // In a rolling restart, the last owner may have written until a moment ago.
                may_lack_masks |= commit_metadata.recovery.mappings != mappings;
                schemas.push(&commit_metadata.recovery.schema);
            }
        }
        KnownSchema::restore(pipeline.view().metadata(), topic, &schemas).await?;
        register_consumer(&pipeline.writer, topic, &starts, may_lack_masks).await?;
    }
    Ok(())
}

/// Plans where each partition starts.
async fn plan(
    pipeline: &Pipeline,
    openings: &[Opening],
    stored: &[StoredFacts],
    claim: &Claim,
) -> Result<Vec<Result<Plan, StartRefusal>>> {
    let projection = &pipeline.view().projection;
    let evictions = if projection.settings.is_cache() { 0 } else { claim.evictions().await? };
    let key_versions = &pipeline.view().key_versions.written();
    let plans = openings.iter().zip(stored).map(|(opening, stored)| {
        let facts =
            Facts::new(projection, key_versions, &opening.offsets, stored, opening.deletes_kept);
        Facts { evictions, ..facts }.plan()
    });
    Ok(plans.collect())
}

impl Opening {
    /// Restores the last prune and the last cut, which no record would restore. If Redis may have
    /// lost some of their sweep, it asks for another.
    async fn restore_floor(&self, view: &View, plan: &Plan, stored: &StoredFacts) -> Result<()> {
        let RecoveryState { pruned_before_ms, cut_before, .. } = plan.recovery;
        let may_lack_sweep = self.is_reopened || plan.loss.is_some() || plan.lacks_floor(stored);
        if !may_lack_sweep || pruned_before_ms.is_none() && cut_before.is_none() {
            return Ok(());
        }
        let cut = cut_before.map(|offset| CutFloor::remembered(self.waiting.log, offset));
        for keyspace in &self.waiting.topic.keyspaces {
            if let Some(before_ms) = pruned_before_ms {
                view.metadata().set_pruned(keyspace, before_ms).await?;
            }
            view.metadata().raise_cut(keyspace, &cut.clone().unwrap_or_default()).await?;
        }
        Ok(())
    }

    /// Creates the partition's reading. `lease` is the shortest time to live of the tombstones that
    /// a pass of deletes writes.
    fn begin(
        &self,
        pipeline: &Pipeline,
        plan: Result<Plan, StartRefusal>,
        claim: &Arc<Claim>,
        lease: Duration,
    ) -> AssignedPartition {
        let Self { waiting, offsets, .. } = self;
        let reading =
            |start, pass| Partition::new(waiting.topic.clone(), waiting.number, start, pass);
        let partition = match plan {
            Err(refusal) => {
                let partition = reading(offsets.earliest, Pass::Whole);
                partition.stop(refusal.explain(&pipeline.view().projection.advice));
                partition
            }
            Ok(Plan { start, mut recovery, deletes_first, loss }) => {
                recovery.describe_writer(pipeline.view(), &waiting.topic);
                let deletes = Pass::Deletes { lease, unconsumed: u64::MAX };
                let partition =
                    reading(start.offset, if deletes_first { deletes } else { Pass::Whole });
                partition.take_up(claim.clone(), start, recovery);
                if let Some(Loss { from, until, .. }) = loss {
                    pipeline.tally.add(Summary { rewinds: 1, ..Default::default() });
                    warn!(
                        "Redis has forgotten {partition} from offset {from} up to {until}, or has \
                         never had it under these keys; reading it again from {}",
                        start.offset
                    );
                }
                partition
            }
        };
        AssignedPartition::new(partition, offsets.earliest, offsets.end)
    }
}
