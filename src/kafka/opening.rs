//! Begins the reading of partitions: asks Redis what it remembers, and claims its checkpoints.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ifnewer_store::{Checkpoint, Claim};
use tracing::{error, warn};

use super::assignment::Held;
use super::plan::{Facts, Loss, Plan};
use super::start::{RECOVERY, Refusal, Span};
use crate::config::Kind;
use crate::job::Job;
use crate::lifetime::{lease, now_ms};
use crate::outage::persist;
use crate::pipeline::{Floor, Partition, Pass, Sweeper, advance};
use crate::projection::generations;

pub(super) struct Opening {
    /// Stands for the partition until it is open, and is revoked if that is taken away.
    pub waiting: Arc<Partition>,
    pub span: Span,
    pub deletes_kept: Option<Duration>,
}

/// Waits for as long as Redis is away. The readings are in the order of `openings`.
pub(super) async fn open(job: &Job, group: &str, openings: &[Opening]) -> Result<Vec<Held>> {
    let name = job.projection.checkpoint_name(group);
    let key_versions = job.projection.generations.written();
    let logs = openings.iter().flat_map(|Opening { waiting, span, .. }| {
        [waiting.log, span.backfill(&key_versions).map_or(waiting.log, |it| it.log(waiting.log))]
    });
    let logs: Vec<_> = logs.collect();
    loop {
        let (checkpoints, claim) = persist(None, || job.store.checkpoints(&name, &logs)).await?;
        let plans = plan(job, openings, checkpoints, &claim).await?;
        let planned =
            || openings.iter().zip(&plans).filter_map(|(it, plan)| Some((it, plan.as_ref().ok()?)));
        // Before the checkpoints are lowered, or a crash would hide the loss.
        for (opening, plan) in planned() {
            opening.restore_notes(job, plan).await?;
            opening.waiting.memo().backfill.clone_from(&plan.memo.backfill);
        }
        let starts: Vec<_> = planned().map(|(it, plan)| (&*it.waiting, plan.start)).collect();
        if !persist(None, || advance(&claim, &starts)).await? {
            continue;
        }
        job.notes().add_logs(starts.iter().map(|(partition, _)| *partition)).await?;
        let mut keyspaces: Vec<_> =
            openings.iter().map(|it| it.waiting.topic.newest().clone()).collect();
        keyspaces.push(job.projection.own_keyspace()?);
        keyspaces.dedup();
        for keyspace in &keyspaces {
            generations::enrol(job, group, keyspace).await?;
        }

        let (claim, lease) =
            (Arc::new(claim), lease(openings.iter().map(|it| it.span.len()), None));
        let held = openings.iter().zip(plans).map(|(it, plan)| it.begin(job, plan, &claim, lease));
        let held: Vec<_> = held.collect();
        Floor::observe(job, &Vec::from_iter(held.iter().map(|held| held.partition.clone())))
            .await?;
        return Ok(held);
    }
}

/// `checkpoints` has each partition's own, followed by that of its backfill.
async fn plan(
    job: &Job,
    openings: &[Opening],
    checkpoints: Vec<Option<Checkpoint>>,
    claim: &Claim,
) -> Result<Vec<Result<Plan, Refusal>>> {
    let (projection, is_cache) = (&job.projection, job.projection.settings.kind == Kind::Cache);
    let evictions = if is_cache { 0 } else { claim.evictions().await? };
    let logs = openings.iter().flat_map(|Opening { waiting, .. }| {
        waiting.topic.keyspaces.iter().map(|keyspace| (keyspace, waiting.log))
    });
    let mut topics = job.notes().topics_of(&logs.collect::<Vec<_>>()).await?.into_iter();
    let key_versions = &projection.generations.written();
    let plans = openings.iter().zip(checkpoints.as_chunks().0).map(|(opening, &[checkpoint, backfill_checkpoint])| {
        let Opening { waiting, span, deletes_kept } = opening;
        let has_rows = topics.by_ref().take(waiting.topic.keyspaces.len()).flatten().count() > 0;
        if has_rows && span.committed.is_none() && (deletes_kept.is_some() || span.earliest > 0) {
            warn!(
                "Redis has rows of {waiting}, but the group has no offset for it. If no consumer \
                 has kept them up to date, {RECOVERY}"
            );
        }
        let facts = Facts {
            span,
            checkpoint,
            backfill_checkpoint,
            has_rows,
            evictions,
            key_versions,
            deletes_kept: *deletes_kept,
            is_cache,
            folds: projection.folds && !is_cache,
            allow_partial_view: projection.settings.allow_partial_view,
            now_ms: now_ms(),
        };
        facts.plan()
    });
    Ok(plans.collect())
}

impl Opening {
    /// Gives Redis back what no record would.
    async fn restore_notes(&self, job: &Job, plan: &Plan) -> Result<()> {
        let (Some(loss), topic) = (plan.loss, &self.waiting.topic) else { return Ok(()) };
        if loss.is_for_good && job.projection.settings.kind == Kind::Store {
            job.notes().set_incomplete(topic).await?;
        }
        let Some(before_ms) = plan.memo.pruned_before_ms else { return Ok(()) };
        for keyspace in &topic.keyspaces {
            job.notes().set_pruned(keyspace, before_ms).await?;
        }
        if self.waiting.number == 0 {
            let (job, topic) = (job.clone(), topic.clone());
            tokio::spawn(async move {
                for keyspace in &topic.keyspaces {
                    let sweeper = Sweeper::new(&job, keyspace, topic.tombstone_ttl());
                    if let Err(error) = sweeper.prune(before_ms).await {
                        error!("{error:#}; run the last ifnewer prune again");
                    }
                }
            });
        }
        Ok(())
    }

    /// `lease` is the least that tombstones live if the records are read deletes first.
    fn begin(
        &self,
        job: &Job,
        plan: Result<Plan, Refusal>,
        claim: &Arc<Claim>,
        lease: Duration,
    ) -> Held {
        let Self { waiting, span, deletes_kept } = self;
        let reading =
            |start, pass| Partition::new(waiting.topic.clone(), waiting.number, start, pass);
        let partition = match plan {
            Err(refusal) => {
                let partition = reading(span.earliest, Pass::Whole);
                partition.stop(refusal);
                partition
            }
            Ok(Plan { start, memo, deletes_first, loss }) => {
                let deletes = Pass::Deletes { lease, unconsumed: u64::MAX };
                let partition =
                    reading(start.offset, if deletes_first { deletes } else { Pass::Whole });
                partition.take_up(claim.clone(), start, memo, deletes_kept.is_some());
                if let Some(Loss { from, until, .. }) = loss {
                    job.tally.add(crate::Summary { rewinds: 1, ..Default::default() });
                    warn!(
                        "Redis has forgotten {partition} from offset {from} up to {until}, or has \
                         never had it under these keys; reading it again from {}",
                        start.offset
                    );
                }
                partition
            }
        };
        Held::new(partition, span.earliest, span.end)
    }
}
