//! The ends at which `--until-end` stops.

use std::time::{Duration, Instant};

use super::assignment::{Assignment, Held};
use super::offsets::{Commit, place};
use super::subscription::Subscription;
use super::{Catalog, Offsets, Place};
use crate::Summary;
use crate::job::Job;
use crate::pipeline::Pass;

/// The poll loop waits this long for Redis, and asks again later.
const PATIENCE: Duration = Duration::from_secs(1);

/// A commit still says that its partition is stopped until its next owner has tried it.
const STILL_STOPPED: Duration = Duration::from_secs(5);

pub(super) struct Goal<'c> {
    pub job: &'c Job,
    pub catalog: &'c Catalog,
    pub group: String,
    /// A partition is dropped from these once another member has reached its end.
    pub ends: Offsets,
    /// Since when all that is left of the other members' part is stopped.
    pub stopped_since: Option<Instant>,
}

impl Goal<'_> {
    fn end(&self, held: &Held) -> u64 {
        self.ends.get(&place(&held.partition)).copied().unwrap_or(0)
    }

    /// Whether all that is left of this member's part is for Redis to vouch for it.
    pub(super) fn is_near(&self, assignment: &Assignment<'_>) -> bool {
        assignment.all().iter().all(|held| held.partition.confirmed() >= self.end(held))
    }

    pub(super) fn is_reached(
        &mut self,
        assignment: &mut Assignment<'_>,
        subscription: &Subscription,
    ) -> bool {
        let is_done = |held: &Held| {
            let partition = &held.partition;
            let has_arrived = partition.certified().is_some_and(|it| it.offset >= self.end(held));
            let has_arrived = has_arrived && !partition.memo().is_backfilling();
            partition.is_stopped()
                || has_arrived && held.is_reading() && partition.pass == Pass::Whole
        };
        assignment.all().iter().all(is_done)
            && self.have_others_arrived(assignment, subscription).unwrap_or(false)
    }

    /// A commit alone could be one that its next owner is about to take back.
    fn have_others_arrived(
        &mut self,
        assignment: &mut Assignment<'_>,
        Subscription { facts, topics }: &Subscription,
    ) -> Option<bool> {
        let others =
            self.ends.iter().filter(|&(place, &end)| end > 0 && assignment.get(place).is_none());
        let others: Vec<_> = others.map(|(place, _)| place.clone()).collect();
        if others.is_empty() {
            return Some(true);
        }
        let Job { projection, store, runtime, .. } = self.job;
        let commits = self.catalog.committed(&others, facts).ok()?;
        let logs = others.iter().map(|(name, number)| Some(topics.get(name)?.log(*number)));
        let (logs, name) =
            (logs.collect::<Option<Vec<_>>>()?, projection.checkpoint_name(&self.group));
        let asking =
            async { tokio::time::timeout(PATIENCE, store.checkpoints(&name, &logs)).await };
        let (checkpoints, _) = runtime.block_on(asking).ok()?.ok()?;

        let versions = projection.generations.written();
        for (place, checkpoint) in others.iter().zip(checkpoints) {
            let end = self.ends[place];
            let is_kept = checkpoint.map_or(projection.settings.is_cache(), |it| it.offset >= end);
            let is_whole = |Commit { offset, note }: &Commit| {
                let memo = note.as_ref().map(|note| &note.memo);
                *offset >= end
                    && memo.is_some_and(|it| {
                        !it.is_backfilling() && versions.is_subset(&it.key_versions)
                    })
            };
            if is_kept && commits.get(place).is_some_and(is_whole) {
                self.ends.remove(place);
            }
        }
        let left = others.iter().filter(|place| self.ends.contains_key(place));
        let stop = |place| Some((place, commits.get(place)?.note.as_ref()?.stopped.as_deref()?));
        Some(self.gives_up_on(left.map(stop).collect()))
    }

    /// `stops` has the reason of each partition that is left, if they all have one.
    fn gives_up_on(&mut self, stops: Option<Vec<(&Place, &str)>>) -> bool {
        let Some(stops) = stops else {
            self.stopped_since = None;
            return false;
        };
        let since = self.stopped_since.get_or_insert_with(Instant::now);
        if !stops.is_empty() && since.elapsed() < STILL_STOPPED {
            return false;
        }
        for ((topic, number), why) in &stops {
            tracing::error!("topic {topic} partition {number} is stopped in another member: {why}");
        }
        self.job.tally.add(Summary { stopped: stops.len() as u64, ..Summary::default() });
        true
    }
}
