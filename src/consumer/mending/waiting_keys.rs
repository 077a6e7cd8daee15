//! Tries again the partial changes that wait for another partition.
//!
//! After partitions were added, a key's earlier records can be in another partition than its partial
//! change. The writer then holds the key as waiting. Once every partition's checkpoint has passed
//! that moment, the partition is read again from the first waiting record. Its own reading does
//! that, so that no later change of the key can come between.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ifnewer_store::Log;

use crate::consumer::assignment::{AssignedPartition, Assignment};
use crate::group::commit::Commit;
use crate::group::lineage;
use crate::group::offsets::PartitionOffsets;
use crate::kafka::api::{Catalog, TopicPartition, partitions_of};
use crate::kafka::ask_kafka;
use crate::runtime::background::Background;
use crate::runtime::retry::retry_while_unavailable;
use crate::view::View;
use crate::view::metadata::hold::{Hold, HoldReason, Lack};
use crate::view::partition::{Partition, Pass};
use crate::view::topic::Topic;

const POLL: Duration = Duration::from_millis(200);
/// The pause after a round that has found nothing to try.
const REST: Duration = Duration::from_secs(1);

/// The round of each topic that has one under way.
#[derive(Default)]
pub(crate) struct WaitingKeys(BTreeMap<String, Background<Vec<Retry>>>);

/// What a round has found for one reading.
struct Retry {
    partition: Arc<Partition>,
    /// The reading's offset when the round began. The round concerns the records before it.
    until: u64,
    retried_from: Option<u64>,
    /// The first waiting record.
    first: Option<u64>,
    /// The first one that waits for no other waiting record.
    first_ready: Option<u64>,
    offsets: PartitionOffsets,
}

impl WaitingKeys {
    pub(crate) fn tend(
        &mut self,
        view: &View,
        group: &str,
        catalog: &Arc<dyn Catalog>,
        assignment: &mut Assignment<'_>,
    ) -> Result<()> {
        for (name, mut round) in std::mem::take(&mut self.0) {
            let Some(retries) = round.result() else {
                self.0.insert(name, round);
                continue;
            };
            for retry in retries? {
                retry.begin(assignment)?;
            }
        }
        let mut due = BTreeMap::<_, Vec<_>>::new();
        for assigned in assignment.all().iter().filter(|assigned| is_due(assigned)) {
            let partition = &assigned.partition;
            if !self.0.contains_key(&partition.topic.name) {
                due.entry(partition.topic.name.clone()).or_default().push(Retry {
                    partition: partition.clone(),
                    until: partition.confirmed(),
                    retried_from: assigned.retried_from,
                    first: None,
                    first_ready: None,
                    offsets: PartitionOffsets::default(),
                });
            }
        }
        for (name, retries) in due {
            let round =
                Round { view: view.clone(), group: group.to_owned(), catalog: catalog.clone() };
            self.0.insert(name, Background::spawn(async move || round.run(retries).await));
        }
        Ok(())
    }
}

fn is_due(assigned: &AssignedPartition) -> bool {
    let partition = &assigned.partition;
    partition.topic.has_waiting_keys()
        && partition.is_active()
        && partition.pass == Pass::Whole
        && partition.confirmed() >= partition.handled_until()
}

impl Retry {
    /// Replaces the reading by one that begins at the first record which can be applied now.
    fn begin(self, assignment: &mut Assignment<'_>) -> Result<()> {
        let old = &self.partition;
        let Some(assigned) = assignment.get(&old.topic_partition()).filter(|_| old.is_active())
        else {
            return Ok(());
        };
        assigned.unblocked_until = self.first.unwrap_or(self.until);
        assigned.retried_from = None;
        let Some(first) = self.first_ready else { return Ok(()) };
        let PartitionOffsets { earliest, end, .. } = self.offsets;
        let handled_until = old.confirmed();
        let partition = old.again_from(first.max(earliest).min(handled_until));
        partition.set_handled_until(handled_until);
        partition.set_ordered_until(self.until);
        partition.reach(old.reached_ms());
        let mut next = AssignedPartition::new(partition, earliest, end);
        next.unblocked_until = assigned.unblocked_until;
        next.retried_from = Some(first);

        assignment.replace(next)
    }

    fn is_about(&self, lack: &Lack) -> bool {
        lack.reason == HoldReason::Waiting
            && lack.first.log() == self.partition.log
            && lack.first.offset() < self.until
    }
}

/// Whether no earlier record of the key waits in another partition.
fn is_ready(hold: &Hold, lack: &Lack) -> bool {
    let mut waiting = hold.lacks().iter().filter(|other| other.reason == HoldReason::Waiting);
    !waiting.any(|other| other != lack && lack.first.is_newer_than(&other.first))
}

struct Round {
    view: View,
    group: String,
    catalog: Arc<dyn Catalog>,
}

impl Round {
    async fn run(&self, mut retries: Vec<Retry>) -> Result<Vec<Retry>> {
        let topic = retries[0].partition.topic.clone();
        self.find_waiting(&topic, &mut retries).await?;
        for retry in &mut retries {
            if retry.first_ready.is_some() && retry.first_ready == retry.retried_from {
                self.give_up(&topic, retry).await?;
                retry.first_ready = None;
            }
        }
        if retries.iter().all(|retry| retry.first_ready.is_none()) {
            tokio::time::sleep(REST).await;
            return Ok(retries);
        }
        let Some(mut all_offsets) = self.await_all_partitions(&topic, &retries).await? else {
            return Ok(Vec::new());
        };
        for retry in &mut retries {
            retry.offsets =
                all_offsets.remove(&retry.partition.topic_partition()).unwrap_or_default();
        }
        Ok(retries)
    }

    async fn find_waiting(&self, topic: &Topic, retries: &mut [Retry]) -> Result<()> {
        let lower = |known: &mut Option<u64>, offset| {
            *known = Some(known.map_or(offset, |it: u64| it.min(offset)))
        };
        for (keyspace, _) in topic.written() {
            let holds = self.view.metadata().holds(keyspace);
            for number in holds.counts().await?.pages() {
                for (_, hold) in holds.page(number).await? {
                    for lack in hold.lacks() {
                        let Some(retry) = retries.iter_mut().find(|it| it.is_about(lack)) else {
                            continue;
                        };
                        lower(&mut retry.first, lack.first.offset());
                        if is_ready(&hold, lack) {
                            lower(&mut retry.first_ready, lack.first.offset());
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// Holds the keys for good, because the topic no longer has the records that they wait with.
    async fn give_up(&self, topic: &Topic, retry: &Retry) -> Result<()> {
        let give_up = |hold: &mut Hold| {
            let before = hold.clone();
            let is_lost = |lack: &Lack| retry.is_about(lack) && is_ready(&before, lack);
            hold.change_reason(HoldReason::Waiting, HoldReason::MissingBase, is_lost);
        };
        for (keyspace, _) in topic.written() {
            self.view.metadata().holds(keyspace).update_all(give_up).await?;
        }
        Ok(())
    }

    /// Waits until Redis has every record that the entity's topics have now, and returns their
    /// offsets. It returns `None` if the readings of `retries` end first.
    async fn await_all_partitions(
        &self,
        topic: &Topic,
        retries: &[Retry],
    ) -> Result<Option<BTreeMap<TopicPartition, PartitionOffsets>>> {
        let Self { view, group, catalog } = self;
        let identity = &view.projection.identity;
        let mut topics = ask_kafka(None, || catalog.topics(&view.projection.topics)).await?;
        topics.retain(|name, _| identity.entity_of(name) == identity.entity_of(&topic.name));
        lineage::identify(view, &mut topics).await?;
        let partitions = partitions_of(&topics);
        let all =
            ask_kafka(None, || PartitionOffsets::read(&**catalog, &partitions, &topics)).await?;
        let log = |(name, number): &TopicPartition| {
            Log::new(topics[name].id.as_bytes(), number.cast_unsigned())
        };
        let logs: Vec<_> = partitions.iter().map(log).collect();
        let name = identity.checkpoint_name(group);
        let key_versions = view.key_versions.written();
        let lacks_version = |commit: &Commit| {
            let recovery = commit.commit_metadata.as_ref().map(|metadata| &metadata.recovery);
            recovery
                .is_some_and(|it| it.is_backfilling() || !key_versions.is_subset(&it.key_versions))
        };
        while retries.iter().any(|retry| retry.partition.is_active()) {
            let (checkpoints, _) =
                retry_while_unavailable(None, || view.store.checkpoints(&name, &logs)).await?;
            let mut reached =
                checkpoints.iter().map(|checkpoint| checkpoint.map_or(0, |it| it.offset));
            if all.iter().all(|offsets| reached.next() >= Some(offsets.end)) {
                let commits =
                    ask_kafka(None, || Commit::read_all(&**catalog, &partitions, &topics)).await?;
                if !commits.values().any(lacks_version) {
                    return Ok(Some(partitions.into_iter().zip(all).collect()));
                }
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(None)
    }
}
