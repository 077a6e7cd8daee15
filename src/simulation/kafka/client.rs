//! One process's connection to the simulated Kafka.

use std::collections::BTreeMap;
use std::sync::{Arc, MutexGuard};

use anyhow::{Result, ensure};
use tokio::time::Instant;

use super::consumer::SimulatedConsumer;
use super::group::ClientId;
use super::topic::DELETES_KEPT;
use super::{Broker, Cluster, TOPIC};
use crate::kafka::api::{
    Catalog, CommittedOffset, Consumer, GroupDescription, Kafka, OffsetAt, Offsets, TopicFacts,
    TopicPartition, Topics,
};
use crate::kafka::error::RequestError;
use crate::projection::topics::Selector;

#[derive(Clone)]
pub(in crate::simulation) struct Client {
    pub(super) cluster: Cluster,
    pub(super) id: ClientId,
}

impl Client {
    /// Until [`Self::resume`], it sends neither heartbeats nor requests.
    pub(in crate::simulation) fn fall_silent(&self) {
        self.cluster.broker().group.silent.entry(self.id).or_insert_with(Instant::now);
    }

    pub(in crate::simulation) fn resume(&self) {
        self.cluster.broker().group.silent.remove(&self.id);
    }

    /// The broker, if this client can reach it.
    pub(super) fn reach(&self) -> Result<MutexGuard<'_, Broker>, RequestError> {
        let broker = self.cluster.broker();
        if broker.network.is_down || broker.group.silent.contains_key(&self.id) {
            let (brokers, cause) = ("simulation".into(), "the network is down".into());
            return Err(RequestError::Unavailable { brokers, cause });
        }
        Ok(broker)
    }

    pub(super) fn store_offsets(
        &self,
        broker: &mut Broker,
        offsets: &[(TopicPartition, CommittedOffset)],
    ) {
        for ((_, partition), commit) in offsets {
            let last = broker.group.offsets.insert(*partition, commit.clone());
            if last.is_none_or(|last| last.offset != commit.offset) {
                let (id, offset) = (self.id, commit.offset);
                self.cluster.trace.add(format_args!("  process {id} commits {partition}:{offset}"));
            }
        }
    }

    pub(in crate::simulation) fn id(&self) -> ClientId {
        self.id
    }
}

impl Kafka for Client {
    fn group(&self) -> &str {
        "shop.item"
    }

    fn catalog(&self) -> Result<Arc<dyn Catalog>> {
        Ok(Arc::new(self.clone()))
    }

    fn member(&self) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(SimulatedConsumer::new(self.clone())))
    }

    fn reader(&self) -> Result<Box<dyn Consumer>> {
        self.member()
    }

    fn send_signal<'a>(
        &'a self,
        topic: &'a str,
        _: &'a str,
        _: &'a str,
    ) -> futures_util::future::LocalBoxFuture<'a, Result<()>> {
        Box::pin(async move { anyhow::bail!("the simulated broker has no topic {topic}") })
    }
}

impl Catalog for Client {
    fn topics(&self, _: &Selector) -> Result<Topics, RequestError> {
        let broker = self.reach()?;
        let facts = TopicFacts {
            id: broker.topic_id(),
            has_id: broker.settings.has_topic_ids,
            partitions: broker.topic.logs.len() as i32,
            kept: None,
            deletes_kept: broker.settings.is_compacted.then_some(DELETES_KEPT),
            is_unreadable: false,
        };
        Ok(Topics::from([(TOPIC.to_owned(), facts)]))
    }

    fn offsets(
        &self,
        partitions: &[TopicPartition],
        at: OffsetAt,
    ) -> Result<Offsets, RequestError> {
        let broker = self.reach()?;
        let offsets = partitions.iter().filter_map(|partition| {
            let log = &broker.topic.logs[partition.1 as usize];
            let offset = match at {
                OffsetAt::Beginning => log.earliest,
                OffsetAt::End => log.end(),
                OffsetAt::Time(time_ms) => {
                    log.read(0).find(|(_, it)| it.timestamp_ms >= time_ms)?.0
                }
            };
            Some((partition.clone(), offset))
        });
        Ok(offsets.collect())
    }

    fn committed(
        &self,
        partitions: &[TopicPartition],
    ) -> Result<BTreeMap<TopicPartition, CommittedOffset>, RequestError> {
        let broker = self.reach()?;
        let commits = partitions.iter().filter_map(|partition| {
            Some((partition.clone(), broker.group.offsets.get(&partition.1)?.clone()))
        });
        Ok(commits.collect())
    }

    fn commit(&self, offsets: &[(TopicPartition, CommittedOffset)]) -> Result<()> {
        let mut broker = self.reach()?;
        ensure!(broker.group.size() == 0, "the group has members");
        self.store_offsets(&mut broker, offsets);
        Ok(())
    }

    fn describe_group(&self) -> Result<GroupDescription, RequestError> {
        let broker = self.reach()?;
        let assigned = broker.group.assigned().into_iter();
        let assigned = assigned.map(|partition| (TOPIC.to_owned(), partition)).collect();
        Ok(GroupDescription { members: broker.group.size(), assigned, may_join: true })
    }
}
