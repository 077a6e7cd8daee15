//! Sends what the keys of one batch should hold, and sets the outcomes of their steps.

use std::borrow::Cow;

use anyhow::Result;
use ifnewer_store::{Condition, Outcome, Version, Write};

use crate::pipeline::Pipeline;
use crate::pipeline::resolve::batch::{Batch, Chain};
use crate::pipeline::resolve::key_state::ChangeOutcome;
use crate::pipeline::resolve::repeats::{hides_changes, impossible_version, mark_refused, probe};

/// What a key should hold after its steps.
pub(crate) struct KeyWrite<'a> {
    pub chain: &'a Chain,
    pub step: usize,
    pub value: Option<Cow<'a, str>>,
    pub version: Version,
    pub evicts: bool,
    pub condition: Condition<'a>,
}

/// Sends the writes, and returns whether every target has its final outcome. `repeats` are keys
/// that are only invalidated.
pub(crate) async fn send(
    pipeline: &Pipeline,
    batch: &mut Batch<'_>,
    mut targets: Vec<KeyWrite<'_>>,
    repeats: &[&str],
    now_ms: i64,
) -> Result<bool> {
    let is_probing = pipeline.tally.suspects_repeats(batch);
    let stage = |batch: &Batch<'_>, target: &KeyWrite<'_>| {
        batch.steps[target.step].stage(target.value.is_some())
    };
    targets.sort_by_key(|target| stage(batch, target));
    let stages: Vec<_> = targets.chunk_by(|a, b| stage(batch, a) == stage(batch, b)).collect();
    let (last, earlier) =
        stages.split_last().map(|(last, earlier)| (*last, earlier)).unwrap_or_default();
    let mut is_done = true;
    for targets in earlier {
        is_done &= send_stage(pipeline, batch, targets, &[], is_probing, now_ms).await?;
    }
    Ok(is_done & send_stage(pipeline, batch, last, repeats, is_probing, now_ms).await?)
}

async fn send_stage(
    pipeline: &Pipeline,
    batch: &mut Batch<'_>,
    targets: &[KeyWrite<'_>],
    repeats: &[&str],
    is_probing: bool,
    now_ms: i64,
) -> Result<bool> {
    let mut probed = Vec::new();
    if is_probing {
        probed.extend(targets.iter().filter(|target| hides_changes(target.chain)));
    }
    let impossible = impossible_version();
    let probes = probed.iter().map(|target| probe(batch.steps[target.step].key, &impossible));
    let writes = targets.iter().map(|target| {
        let step = &batch.steps[target.step];
        let write = step.item.write(
            step.key,
            target.value.as_deref(),
            target.condition,
            step.tombstone_ttl(now_ms),
            now_ms,
        );
        let write = Write { version: target.version, evicts: target.evicts, ..write };
        pipeline.view().projection.settings.with_cache_ttl(write)
    });
    let writes: Vec<_> = probes.chain(writes).collect();
    // A probe must reach its key before the write does.
    let path = pipeline.direct_path.as_ref().filter(|_| probed.is_empty());
    let whole = targets.iter().filter(|target| target.condition == Condition::Newer);
    let offer = path
        .map(|path| path.offer(whole.map(|target| &batch.steps[target.step])))
        .unwrap_or_default();
    let direct = path.map(|path| (&*path.writer, &offer.targets[..]));
    let (outcomes, results) =
        pipeline.writer.write_batch(&writes, repeats, direct, &pipeline.meter).await?;
    pipeline.meter.add_writes(targets.len(), results.iter().flatten().sum());
    if let Some(path) = path {
        path.follow_up(&pipeline.writer, offer, results);
    }
    pipeline.expiring_keys.note(&writes[probed.len()..], &outcomes[probed.len()..]);
    let mut outcomes = outcomes.into_iter();
    for (target, outcome) in probed.iter().zip(&mut outcomes) {
        if let Ok(Outcome::Stale(stored)) = outcome {
            mark_refused(batch, target.chain, target.step, stored);
        }
    }

    let mut is_done = true;
    for (&KeyWrite { chain, step, .. }, outcome) in targets.iter().zip(outcomes) {
        let step = &mut batch.steps[step];
        match outcome {
            Ok(Outcome::Written) => continue,
            Ok(Outcome::Stale(current)) if !chain.needs_stored => {
                step.has_tied = current == step.item.version && step.partition.is_filling()
                    || step.item.restates(&current);
                if !step.has_tied {
                    batch.settle(chain, Some(ChangeOutcome::Stale(current)));
                    continue;
                }
                batch.settle(chain, None);
            }
            Ok(_) => batch.settle(chain, None),
            Err(conflict) => batch.refuse(chain, conflict, pipeline.view().projection.folds),
        }
        is_done = false;
    }
    Ok(is_done)
}
