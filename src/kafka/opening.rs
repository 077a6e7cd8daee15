//! How the reading of a partition begins, given its commit and what Redis has had of it.

use std::sync::Arc;
use std::time::Duration;

use tracing::{error, warn};

use super::assignment::Held;
use super::start::{RECOVERY, Refusal, Span};
use crate::job::Job;
use crate::lifetime::now_ms;
use crate::pipeline::{Partition, Pass, Topic};

const PATIENCE: Duration = Duration::from_secs(3);

pub(super) struct Opening {
    pub topic: Arc<Topic>,
    pub number: i32,
    pub span: Span,
    pub is_compacted: bool,
}

/// For each keyspace of each partition, whether it has had any of that partition's records. If
/// Redis does not say, yes is the answer that is safe and changes least.
pub(super) fn are_known(job: &Job, openings: &[Opening]) -> Vec<bool> {
    let logs = openings.iter().flat_map(|Opening { topic, number, .. }| {
        topic.keyspaces.iter().map(|keyspace| (keyspace, topic.log(*number)))
    });
    let (logs, notes): (Vec<_>, _) = (logs.collect(), job.notes());
    match job
        .runtime
        .block_on(async { tokio::time::timeout(PATIENCE, notes.topics_of(&logs)).await })
    {
        Ok(Ok(topics)) => topics.iter().map(Option::is_some).collect(),
        _ => vec![true; logs.len()],
    }
}

/// Notes the partitions even if they have no record to write, so that none seems forgotten later.
pub(super) fn note_known(job: &Job, held: &[Held]) {
    let (notes, partitions) = (
        job.notes(),
        held.iter().map(|held| &*held.partition).filter(|partition| partition.is_active()),
    );
    let _ = job
        .runtime
        .block_on(async { tokio::time::timeout(PATIENCE, notes.add_logs(partitions)).await });
}

impl Opening {
    /// The group has consumed the partition, but not into these keys: `key_version` was raised, or
    /// Redis was emptied.
    pub(super) fn is_forgotten(&self, known: &[bool]) -> bool {
        self.span.note.is_some()
            && self.span.committed > Some(self.span.earliest)
            && known.contains(&false)
    }

    /// `lease` is the least that tombstones live if the records are read deletes first.
    pub(super) fn open(mut self, job: &Job, known: &[bool], lease: Duration) -> Held {
        let (is_forgotten, is_known) = (self.is_forgotten(known), known.contains(&true));
        let (earliest, projection) = (self.span.earliest, &job.projection);
        let is_lost =
            is_known && self.span.committed.is_none() && (self.is_compacted || earliest > 0);
        let start = match is_forgotten {
            true if earliest > 0 && projection.folds => Err(Refusal::Partial(earliest)),
            true => Ok(earliest),
            false => self.span.start(projection.settings.allow_partial_view),
        };
        self.span.note.take_if(|_| is_forgotten);
        // Without a note, someone has reset the offset, or this is a new group on keys that exist.
        let is_again =
            is_known && self.span.note.is_none() && start.is_ok_and(|start| start < self.span.end);
        let pass =
            if is_again { Pass::Deletes { lease, unconsumed: u64::MAX } } else { Pass::Whole };

        let partition = Partition::new(self.topic, self.number, start.unwrap_or(earliest), pass);
        partition.freshen(self.span.note.as_ref().map_or_else(now_ms, |note| note.fresh_ms));
        partition.set_doubt(self.span.note.and_then(|note| note.doubt));
        match start {
            Err(refusal) => partition.stop(refusal),
            Ok(_) if is_forgotten && earliest > 0 => error!(
                "Redis has none of {partition} under the current keys, and its beginning has expired; \
                 the view is incomplete until you send Debezium's execute-snapshot signal"
            ),
            Ok(_) if is_forgotten => warn!(
                "Redis has none of {partition} under the current keys; reading it from its beginning"
            ),
            Ok(_) if is_lost => warn!(
                "Redis has rows of {partition}, but the group has no offset for it. If no consumer \
                 has kept them up to date, {RECOVERY}"
            ),
            Ok(_) => {}
        }
        Held::new(partition, earliest, self.span.end)
    }
}
