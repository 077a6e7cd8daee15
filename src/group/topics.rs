//! Whether a projection's topics exist, and whether it can read them.

use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};

use super::offsets::{PartitionOffsets, StartRefusal};
use super::start_plan::Facts;
use super::stored_facts::{StoredFacts, Subject};
use crate::kafka::api::{TopicFacts, Topics};
use crate::projection::Projection;
use crate::view::View;
use crate::view::topic::Topic;

/// The topic, if the projection can read it.
pub(crate) fn admit_topic(view: &View, name: &str, facts: &TopicFacts) -> Result<Arc<Topic>> {
    let projection = &view.projection;
    ensure!(
        !(projection.folds && facts.deletes_kept.is_some()),
        "the topic {name} is compacted, which removes events that a fold needs"
    );
    let ttl = projection.settings.check_tombstone_ttl(facts.kept);
    ttl.map_err(|problem| anyhow!("for the topic {name}, tombstone_ttl {problem}"))?;
    Topic::new(view, name, facts.id.clone(), facts.kept)
}

/// Names a topic of the projection that does not exist.
pub(crate) fn missing_topic(projection: &Projection, topics: &Topics) -> Option<String> {
    match projection.topics.names().iter().find(|name| !topics.contains_key(*name)) {
        Some(name) => Some(format!("the topic {name} does not exist")),
        None => topics
            .is_empty()
            .then(|| format!("no topic matches {}", projection.settings.topics.join(", "))),
    }
}

/// Tells `topic` what the offsets of all its partitions, in the order of their numbers, show.
pub(crate) fn learn_partitioning(topic: &Topic, facts: &TopicFacts, all: &[PartitionOffsets]) {
    topic.learn_ends((0..).zip(all.iter().map(|offsets| offsets.end)));
    let commits = all.iter().filter_map(|offsets| offsets.commit_metadata.as_ref());
    let settled = commits.filter_map(|commit| commit.recovery.settled_partitions).min();
    topic.learn_settled_partitions(settled, facts.deletes_kept.is_some());
}

/// The partitions of `topic` that would not be read, each with the reason. `all` are the offsets of
/// its partitions, in the order of their numbers.
pub(crate) async fn refusals(
    view: &View,
    group: &str,
    topic: &Topic,
    facts: &TopicFacts,
    all: &[PartitionOffsets],
) -> Result<Vec<(i32, StartRefusal)>> {
    // Redis can only excuse a partition, so it is asked about those that Kafka's offsets refuse.
    let subjects = (0..).zip(all).map(|(number, offsets)| Subject { topic, number, offsets });
    let doubtful: Vec<_> = subjects.filter(|it| it.offsets.start(false).is_err()).collect();
    if doubtful.is_empty() {
        return Ok(Vec::new());
    }
    let (stored, _) = StoredFacts::read(&view.read_only(), group, &doubtful).await?;
    let key_versions = view.key_versions.written();
    let refused = doubtful.iter().zip(&stored).filter_map(|(subject, stored)| {
        let facts = Facts::new(
            &view.projection,
            &key_versions,
            subject.offsets,
            stored,
            facts.deletes_kept,
        );
        Some((subject.number, facts.plan().err()?))
    });
    Ok(refused.collect())
}
