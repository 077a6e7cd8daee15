//! Keeps what Redis says about each entity, and what the partitions' commits say, in step.

use std::sync::Arc;

use anyhow::Result;
use tracing::{error, info, warn};

use super::View;
use super::metadata::cut::Cut;
use super::metadata::floor::Floor;
use super::metadata::loss::{LossCause, LostRecords};
use super::partition::Partition;
use super::topic::Topic;

impl View {
    /// Marks the keys of `topic` as incomplete. A cache is never complete, and a fold has no rows
    /// that could be sent again, so neither is marked.
    pub(crate) async fn add_loss(&self, topic: &Topic, lost: &Cut, cause: LossCause) -> Result<()> {
        if self.projection.can_be_incomplete() {
            for (keyspace, _) in topic.written() {
                self.metadata().add_loss(keyspace, lost, cause, &topic.ends()).await?;
            }
        }
        Ok(())
    }

    /// Stores in Redis what the partitions have lost. It comes before their checkpoints move, so
    /// that a crash cannot hide a loss.
    pub(crate) async fn store_losses(
        &self,
        partitions: impl Iterator<Item = &Partition>,
    ) -> Result<()> {
        for partition in partitions {
            let Some(lost @ LostRecords { before, cause }) = partition.unstored_loss() else {
                continue;
            };
            self.add_loss(&partition.topic, &Cut::from_iter([(partition.log, before)]), cause)
                .await?;
            partition.set_stored_loss(lost);
        }
        Ok(())
    }

    /// Reads the floors from Redis. It copies into each partition's recovery state what must
    /// outlive a flush, tells each topic its floor, and logs what has changed.
    pub(crate) async fn observe_floors(&self, partitions: &[Arc<Partition>]) -> Result<()> {
        let topics: Vec<_> = partitions.chunk_by(|a, b| Arc::ptr_eq(&a.topic, &b.topic)).collect();
        let written: Vec<Vec<_>> = topics
            .iter()
            .map(|partitions| partitions[0].topic.written().map(|(keyspace, _)| keyspace).collect())
            .collect();
        let mut floors = Floor::read_all(self.metadata(), &written.concat()).await?.into_iter();
        for (partitions, keyspaces) in topics.into_iter().zip(written) {
            let floors: Vec<_> = floors.by_ref().take(keyspaces.len()).collect();
            let topic = &partitions[0].topic;
            if let Some(newest) = floors.last() {
                topic.settle_partitions(&newest.cut.swept);
                for partition in partitions {
                    let mut recovery = partition.recovery();
                    recovery.remember(partition.log, &floors);
                    recovery.settled_partitions = topic.settled_partitions();
                }
            }
            self.tell_floors(topic, &floors);
        }
        Ok(())
    }

    /// Reads the floor of each key version that `topic` writes, oldest first.
    pub(crate) async fn floors_of(&self, topic: &Topic) -> Result<Vec<Floor>> {
        let keyspaces: Vec<_> = topic.written().map(|(keyspace, _)| keyspace).collect();
        Floor::read_all(self.metadata(), &keyspaces).await
    }

    /// Gives `topic` its floors, and logs what has changed since the last time.
    pub(crate) fn tell_floors(&self, topic: &Topic, now: &[Floor]) {
        let before = &topic.set_floors(now.to_vec())[..];

        let target = || self.projection.target_of(&topic.name);
        let [lost_before, lost_now] =
            [before, now].map(|floors| floors.iter().rev().find_map(|floor| floor.loss.as_ref()));
        match (lost_before, lost_now) {
            (_, Some(loss)) if lost_before.is_none_or(|it| it.since_ms != loss.since_ms) => {
                error!("{} is incomplete: {}", target(), loss.explain(&self.remedy(topic)));
            }
            (Some(_), None) => info!("{} is complete again", target()),
            _ => {}
        }
        let [held_before, held_now] =
            [before, now].map(|floors| floors.iter().rfind(|floor| floor.holds.stuck() > 0));
        match (held_before, held_now) {
            (None, Some(floor)) => {
                let why = floor.holds.explain(&self.remedy(topic)).unwrap_or_default();
                warn!("{} is degraded: {why}", target());
            }
            (Some(_), None) => info!("no key of {} is held any longer", target()),
            _ => {}
        }
    }
}
