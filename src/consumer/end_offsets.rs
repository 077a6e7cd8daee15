//! The end offsets at which `--until-end` stops.

use std::time::Duration;

use tokio::time::Instant;

use super::assignment::{AssignedPartition, Assignment};
use super::subscription::Subscription;
use crate::group::commit::Commit;
use crate::kafka::api::{Catalog, Offsets, TopicPartition};
use crate::pipeline::Pipeline;
use crate::pipeline::summary::Summary;
use crate::view::View;
use crate::view::partition::Pass;

/// The poll loop waits this long for Redis, and asks again later.
const PATIENCE: Duration = Duration::from_secs(1);

/// A commit still says that its partition is stopped until its next owner has tried it.
const STILL_STOPPED: Duration = Duration::from_secs(5);

pub(crate) struct EndOffsets<'c> {
    pub pipeline: &'c Pipeline,
    pub catalog: &'c dyn Catalog,
    pub group: String,
    /// A partition is dropped from these once another member has reached its end.
    pub ends: Offsets,
    /// Since when all of the other members' unfinished partitions have been stopped.
    pub stopped_since: Option<Instant>,
}

impl EndOffsets<'_> {
    fn end(&self, assigned: &AssignedPartition) -> u64 {
        self.ends.get(&assigned.partition.topic_partition()).copied().unwrap_or(0)
    }

    /// Whether this member has written all its records, and only has to save its checkpoints.
    pub(crate) fn is_near(&self, assignment: &Assignment<'_>) -> bool {
        assignment.all().iter().all(|assigned| assigned.partition.confirmed() >= self.end(assigned))
    }

    pub(crate) async fn is_reached(
        &mut self,
        assignment: &mut Assignment<'_>,
        subscription: &Subscription,
    ) -> bool {
        let is_done = |assigned: &AssignedPartition| {
            let partition = &assigned.partition;
            let has_arrived =
                partition.checkpoint().is_some_and(|it| it.offset >= self.end(assigned));
            let has_arrived = has_arrived && !partition.recovery().is_backfilling();
            partition.is_stopped()
                || has_arrived && assigned.is_reading() && partition.pass == Pass::Whole
        };
        let is_own_part_done = assignment
            .all()
            .iter()
            .all(|assigned| is_done(assigned) && !assigned.partition.topic.needs_masks());
        if !is_own_part_done
            || self.have_others_arrived(assignment, subscription).await != Some(true)
        {
            return false;
        }
        // What the consumers mend by themselves may wait for a partition that has stopped.
        let has_stopped = self.pipeline.tally.summary().stopped > 0
            || assignment.all().iter().any(|assigned| assigned.partition.is_stopped());
        let is_mending = |assigned: &AssignedPartition| {
            let topic = &assigned.partition.topic;
            topic.has_floor(|floor| floor.why_rebuilding().is_some())
                || topic.has_waiting_keys() && assigned.unblocked_until < self.end(assigned)
        };
        has_stopped || !assignment.all().iter().any(is_mending)
    }

    /// Whether the other members have reached their ends, or `None` if that cannot be found out
    /// now. It checks their checkpoints too, because a partition's next owner rewinds a commit
    /// whose writes Redis has lost.
    async fn have_others_arrived(
        &mut self,
        assignment: &mut Assignment<'_>,
        Subscription { facts, topics }: &Subscription,
    ) -> Option<bool> {
        let others = self
            .ends
            .iter()
            .filter(|&(partition, &end)| end > 0 && assignment.get(partition).is_none());
        let others: Vec<_> = others.map(|(partition, _)| partition.clone()).collect();
        if others.is_empty() {
            return Some(true);
        }
        let View { projection, store, .. } = self.pipeline.view();
        let commits = Commit::read_all(self.catalog, &others, facts).ok()?;
        let logs = others.iter().map(|(name, number)| Some(topics.get(name)?.log(*number)));
        let logs = logs.collect::<Option<Vec<_>>>()?;
        let name = projection.identity.checkpoint_name(&self.group);
        let asking = tokio::time::timeout(PATIENCE, store.checkpoints(&name, &logs));
        let (checkpoints, _) = asking.await.ok()?.ok()?;

        let versions = self.pipeline.view().key_versions.written();
        for (partition, checkpoint) in others.iter().zip(checkpoints) {
            let end = self.ends[partition];
            let is_kept = checkpoint.map_or(projection.settings.is_cache(), |it| it.offset >= end);
            let is_whole = |Commit { offset, commit_metadata }: &Commit| {
                let recovery =
                    commit_metadata.as_ref().map(|commit_metadata| &commit_metadata.recovery);
                *offset >= end
                    && recovery.is_some_and(|it| {
                        !it.is_backfilling() && versions.is_subset(&it.key_versions)
                    })
            };
            if is_kept && commits.get(partition).is_some_and(is_whole) {
                self.ends.remove(partition);
            }
        }
        let left = others.iter().filter(|partition| self.ends.contains_key(partition));
        let stop = |partition| {
            Some((partition, commits.get(partition)?.commit_metadata.as_ref()?.stopped.as_deref()?))
        };
        Some(self.gives_up_on(left.map(stop).collect()))
    }

    /// Whether to stop waiting for the other members. `stops` has the reason why each unfinished
    /// partition is stopped, or is `None` if one of them is not.
    fn gives_up_on(&mut self, stops: Option<Vec<(&TopicPartition, &str)>>) -> bool {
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
        self.pipeline.tally.add(Summary { stopped: stops.len() as u64, ..Summary::default() });
        true
    }
}
