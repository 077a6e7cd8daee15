//! Consumes a projection's topics as a member of its group.

mod assignment;
mod checkpoints;
mod coordinator;
mod earlier_records;
mod end_offsets;
mod gaps;
pub(crate) mod health;
mod mending;
mod monitoring;
mod opening;
mod session;
mod subscription;
mod topic_watch;
mod turns;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use self::earlier_records::learn_schemas;
use self::health::ConsumerHealth;
use self::monitoring::status_keys::StatusKeys;
use self::session::{Ending, Member, Session};
use crate::group::lineage;
use crate::group::mapping_writers::mask_other_entities;
use crate::group::offsets::{PartitionOffsets, StartRefusal};
use crate::group::topics::{admit_topic, missing_topic, refusals};
use crate::kafka::api::{Catalog, Kafka, Offsets, Topics, partitions_of};
use crate::kafka::ask_kafka;
use crate::operations::status::StatusReader;
use crate::pipeline::Pipeline;
use crate::runtime::retry::PATIENCE;
use crate::runtime::shutdown::Shutdown;

/// When a run ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Until {
    /// The run ends when a shutdown is requested.
    Shutdown,
    /// The run also ends when every record that was there at the start is written, or its partition
    /// has stopped.
    End,
}

impl Until {
    /// How long a run waits for its first contact with a server.
    pub(crate) fn patience(self) -> Option<Duration> {
        (self == Self::End).then_some(PATIENCE)
    }
}

/// Runs one member of the projection's group. A shutdown before it has joined is [`Interrupted`].
///
/// [`Interrupted`]: crate::runtime::shutdown::Interrupted
pub(crate) async fn run(
    kafka: Arc<dyn Kafka>,
    pipeline: Pipeline,
    health: Arc<ConsumerHealth>,
    shutdown: Shutdown,
    until: Until,
) -> Result<()> {
    shutdown.interrupt(pipeline.view().prepare(kafka.group(), until.patience())).await?;
    let catalog = kafka.catalog()?;
    loop {
        let starting = check_start(&*kafka, &*catalog, &pipeline, until);
        let (topics, ends) = shutdown.interrupt(starting).await?;
        let consumer = kafka.member()?;
        let member =
            Member { kafka: &kafka, catalog: &catalog, consumer: &*consumer, health: &health };
        let _status_keys = (until == Until::Shutdown).then(|| {
            let view = pipeline.view();
            let reader = StatusReader::for_member(kafka.clone(), catalog.clone(), view.clone());
            StatusKeys::start(reader, view.clone(), health.clone(), shutdown.clone())
        });
        let ends = (until == Until::End).then_some(ends);
        let ending = Session::new(member, &pipeline, &shutdown, ends).run(topics).await;
        health.clear();
        if ending? == Ending::Done {
            return Ok(());
        }
    }
}

/// Refuses topics and offsets that cannot be read, and catches up on a changed mapping. It returns
/// the topics and their ends.
async fn check_start(
    kafka: &dyn Kafka,
    catalog: &dyn Catalog,
    pipeline: &Pipeline,
    until: Until,
) -> Result<(Topics, Offsets)> {
    let projection = &pipeline.view().projection;
    let mut topics = ask_kafka(until.patience(), || catalog.topics(&projection.topics)).await?;
    if let Some(problem) = missing_topic(projection, &topics) {
        ensure!(until == Until::Shutdown, "{problem}; check the projection's topics");
        tracing::warn!("{problem}; waiting, as {}", projection.advice.missing_topic);
    }
    lineage::identify_anew(pipeline.view(), catalog, kafka.group(), &mut topics, true).await?;
    let topic_partitions = partitions_of(&topics);
    let all_offsets =
        ask_kafka(until.patience(), || PartitionOffsets::read(catalog, &topic_partitions, &topics))
            .await?;
    let partitions: Vec<_> = topic_partitions.iter().zip(&all_offsets).collect();
    let mut left = &all_offsets[..];
    for (name, facts) in &topics {
        let topic = admit_topic(pipeline.view(), name, facts)?;
        let own = left.split_off(..facts.partitions as usize).unwrap_or_default();
        for (number, refusal) in
            refusals(pipeline.view(), kafka.group(), &topic, facts, own).await?
        {
            // The other refusals stop their partition alone, once it is assigned.
            if matches!(refusal, StartRefusal::Partial(_) | StartRefusal::Ahead { .. }) {
                bail!(
                    "topic {name} partition {number} is refused: {}",
                    refusal.explain(&projection.advice)
                );
            }
        }
    }

    learn_schemas(kafka, pipeline, &topics, &partitions).await?;
    let entities = topics.keys().map(|topic| projection.identity.entity_of(topic)).collect();
    mask_other_entities(&pipeline.writer, &entities).await?;
    let ends = partitions
        .into_iter()
        .map(|(partition, offsets)| (partition.clone(), offsets.end))
        .collect();
    Ok((topics, ends))
}
