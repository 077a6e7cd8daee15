//! Begins the reading of partitions: reads their checkpoints from Redis, and claims them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ifnewer_store::consumer::{Checkpoint, Claim};
use tracing::{error, warn};

use super::assignment::AssignedPartition;
use super::checkpoints::advance_checkpoints;
use crate::config::projection::Kind;
use crate::group::lease::lease_duration;
use crate::group::mapping_writers::{observe_mapping, register_consumer};
use crate::group::offsets::{PartitionOffsets, StartRefusal, recovery_steps};
use crate::group::start_plan::{Facts, Loss, Plan};
use crate::pipeline::Pipeline;
use crate::pipeline::summary::Summary;
use crate::pipeline::write::sweep::Sweeper;
use crate::runtime::retry::retry_while_unavailable;
use crate::view::key_versions;
use crate::view::metadata::cut::{Cut, CutFloor};
use crate::view::metadata::known_schema::KnownSchema;
use crate::view::metadata::loss::LossCause;
use crate::view::partition::{Partition, Pass};

pub(crate) struct Opening {
    /// The placeholder for the partition until it is open. It is revoked if the partition is.
    pub waiting: Arc<Partition>,
    pub offsets: PartitionOffsets,
    pub deletes_kept: Option<Duration>,
}

/// Opens the partitions, and returns their readings in the order of `openings`. It waits for as
/// long as Redis is unavailable.
pub(crate) async fn open_partitions(
    pipeline: &Pipeline,
    group: &str,
    openings: &[Opening],
) -> Result<Vec<AssignedPartition>> {
    let name = pipeline.view().projection.identity.checkpoint_name(group);
    let key_versions = pipeline.view().key_versions.written();
    let logs = openings.iter().flat_map(|Opening { waiting, offsets, .. }| {
        [waiting.log, offsets.backfill(&key_versions).map_or(waiting.log, |it| it.log(waiting.log))]
    });
    let logs: Vec<_> = logs.collect();
    loop {
        let (checkpoints, claim) =
            retry_while_unavailable(None, || pipeline.view().store.checkpoints(&name, &logs))
                .await?;
        let plans = plan(pipeline, openings, checkpoints, &claim).await?;
        let planned =
            || openings.iter().zip(&plans).filter_map(|(it, plan)| Some((it, plan.as_ref().ok()?)));
        // The metadata is restored before the checkpoints are lowered. Otherwise a crash in between
        // would hide the loss.
        register_topics(pipeline, openings, &plans).await?;
        for (opening, plan) in planned() {
            opening.restore_metadata(pipeline, plan).await?;
            opening.waiting.recovery().backfill.clone_from(&plan.recovery.backfill);
        }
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

/// Plans where each partition starts. `checkpoints` has two entries for each partition: its own,
/// and then that of its backfill.
async fn plan(
    pipeline: &Pipeline,
    openings: &[Opening],
    checkpoints: Vec<Option<Checkpoint>>,
    claim: &Claim,
) -> Result<Vec<Result<Plan, StartRefusal>>> {
    let projection = &pipeline.view().projection;
    let is_cache = projection.settings.kind == Kind::Cache;
    let evictions = if is_cache { 0 } else { claim.evictions().await? };
    let logs = openings.iter().flat_map(|Opening { waiting, .. }| {
        waiting.topic.keyspaces.iter().map(|keyspace| (keyspace, waiting.log))
    });
    let mut topics =
        pipeline.view().metadata().topics_of(&logs.collect::<Vec<_>>()).await?.into_iter();
    let key_versions = &pipeline.view().key_versions.written();
    let mut plans = Vec::new();
    for (opening, pair) in openings.iter().zip(checkpoints.as_chunks().0) {
        let [checkpoint, backfill_checkpoint] = *pair;
        let Opening { waiting, offsets, deletes_kept } = opening;
        let has_rows = topics.by_ref().take(waiting.topic.keyspaces.len()).flatten().count() > 0;
        if has_rows
            && offsets.committed.is_none()
            && (deletes_kept.is_some() || offsets.earliest > 0)
        {
            warn!(
                "Redis has rows of {waiting}, but the group has no offset for it. If no consumer \
                 has kept them up to date, {}",
                recovery_steps(&projection.advice)
            );
        }
        // A commit of the first release does not name its keys. If the partition has never been
        // written to these keys, `attribute` has changed since.
        let is_for_other_keys = offsets.commit_metadata.as_ref().is_some_and(|commit_metadata| {
            commit_metadata.recovery.identity.is_none()
                && !commit_metadata.recovery.key_versions.is_disjoint(key_versions)
        });
        let checkpoint = checkpoint.filter(|_| has_rows || !is_for_other_keys);
        let facts = Facts::new(projection, key_versions, offsets, checkpoint, *deletes_kept);
        plans.push(Facts { backfill_checkpoint, has_rows, evictions, ..facts }.plan());
    }
    Ok(plans)
}

impl Opening {
    /// After a loss, restores the metadata that no record would restore: that the view is
    /// incomplete, and the last prune.
    async fn restore_metadata(&self, pipeline: &Pipeline, plan: &Plan) -> Result<()> {
        let Some(loss) = plan.loss else { return Ok(()) };
        let topic = &self.waiting.topic;
        if let Some(offset) = plan.recovery.cut_before {
            let cut = CutFloor::remembered(self.waiting.log, offset);
            for keyspace in &topic.keyspaces {
                pipeline.view().metadata().raise_cut(keyspace, &cut).await?;
            }
        }
        if loss.is_for_good {
            let lost = Cut::from_iter([(self.waiting.log, self.offsets.earliest)]);
            pipeline.view().add_loss(topic, &lost, LossCause::Forgotten).await?;
        }
        let Some(before_ms) = plan.recovery.pruned_before_ms else { return Ok(()) };
        for keyspace in &topic.keyspaces {
            pipeline.view().metadata().set_pruned(keyspace, before_ms).await?;
        }
        if self.waiting.number == 0 {
            let writer = pipeline.writer.clone();
            let topic = topic.clone();
            tokio::spawn(async move {
                for keyspace in &topic.keyspaces {
                    let sweeper = Sweeper::new(&writer, keyspace, topic.tombstone_ttl());
                    if let Err(error) = sweeper.prune(before_ms).await {
                        error!("{error:#}; run the last ifnewer prune again");
                    }
                }
            });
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
        let Self { waiting, offsets, deletes_kept } = self;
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
                partition.take_up(claim.clone(), start, recovery, deletes_kept.is_some());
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
