//! Sends what the keys of one batch should hold, and settles their steps.

use std::borrow::Cow;

use anyhow::Result;
use ifnewer_store::{Condition, Outcome, Write};

use super::Fate;
use super::batch::{Batch, Chain};
use crate::job::Job;
use crate::outage::persist;

/// What a key should hold after its steps.
pub(super) struct Target<'a> {
    pub chain: &'a Chain,
    pub step: usize,
    pub value: Option<Cow<'a, str>>,
    pub evicts: bool,
    pub condition: Condition<'a>,
}

/// Says whether every target was settled. `repeats` are keys that are only announced.
pub(super) async fn send(
    job: &Job,
    batch: &mut Batch<'_>,
    mut targets: Vec<Target<'_>>,
    repeats: &[&str],
    now_ms: i64,
) -> Result<bool> {
    if job.is_dry_run {
        return Ok(true);
    }
    let stage = |batch: &Batch<'_>, target: &Target<'_>| {
        batch.steps[target.step].stage(target.value.is_some())
    };
    targets.sort_by_key(|target| stage(batch, target));
    let stages: Vec<_> = targets.chunk_by(|a, b| stage(batch, a) == stage(batch, b)).collect();
    let (last, earlier) =
        stages.split_last().map(|(last, earlier)| (*last, earlier)).unwrap_or_default();
    let mut is_done = true;
    for targets in earlier {
        is_done &= send_stage(job, batch, targets, &[], now_ms).await?;
    }
    Ok(is_done & send_stage(job, batch, last, repeats, now_ms).await?)
}

async fn send_stage(
    job: &Job,
    batch: &mut Batch<'_>,
    targets: &[Target<'_>],
    repeats: &[&str],
    now_ms: i64,
) -> Result<bool> {
    let writes = targets.iter().map(|target| {
        let step = &batch.steps[target.step];
        let write = step.item.write(
            step.key,
            target.value.as_deref(),
            target.condition,
            step.tombstone_ttl(now_ms),
            now_ms,
        );
        job.projection.settings.with_cache_ttl(Write { evicts: target.evicts, ..write })
    });
    let writes: Vec<_> = writes.collect();
    let write = || job.projection.meter.time_redis(job.store.write_and_announce(&writes, repeats));
    let outcomes = job.in_time(persist(None, write)).await??;

    let mut is_done = true;
    for (&Target { chain, step, .. }, outcome) in targets.iter().zip(outcomes) {
        let step = &mut batch.steps[step];
        match outcome {
            Ok(Outcome::Written) => continue,
            Ok(Outcome::Stale(current)) if !chain.needs_stored => {
                step.has_tied = current == step.item.version && step.partition.is_filling();
                if !step.has_tied {
                    batch.settle(chain, Some(Fate::Stale(current)));
                    continue;
                }
                batch.settle(chain, None);
            }
            Ok(_) => batch.settle(chain, None),
            Err(conflict) => batch.refuse(chain, conflict),
        }
        is_done = false;
    }
    Ok(is_done)
}
