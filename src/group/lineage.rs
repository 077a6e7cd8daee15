//! Notices a topic that has replaced another: one that was created again, or a mirror.
//!
//! Such a topic need not have all the records of the earlier one, and its offsets start again. So
//! Redis remembers which topics have fed a projection.

use anyhow::Result;
use ifnewer_store::Log;
use ifnewer_store::metadata::Kind;
use serde::{Deserialize, Serialize};

use super::offsets::PartitionOffsets;
use crate::kafka::api::{Catalog, TopicFacts, Topics, partitions_of};
use crate::kafka::ask_kafka;
use crate::runtime::clock::now_ms;
use crate::runtime::retry::retry_while_unavailable;
use crate::view::View;

/// Divides the id of a topic whose broker gives none from the time when it was found to be new.
const INCARNATION: char = '#';

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Lineage(Vec<KnownTopic>);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct KnownTopic {
    name: String,
    id: String,
    group: String,
    /// How many partitions it had when it replaced another topic, or 0 if it replaced none.
    succeeding: i32,
}

impl Lineage {
    fn key(view: &View) -> Result<String> {
        Ok(Kind::Topics.key(&view.own_keyspace()?))
    }

    fn find(&self, name: &str, id: &str) -> Option<&KnownTopic> {
        self.0.iter().find(|known| known.name == name && known.id == id)
    }

    fn add(&mut self, topic: KnownTopic) {
        self.0.retain(|known| known.name != topic.name || known.group != topic.group);
        self.0.push(topic);
    }

    /// The id of the topic `name`, whose broker gives it only `plain_id`.
    fn current_id(&self, name: &str, plain_id: &str) -> String {
        let prefix = format!("{plain_id}{INCARNATION}");
        let latest = self.0.iter().rfind(|it| it.name == name && it.id.starts_with(&prefix));
        latest.map_or(plain_id, |known| &known.id).to_owned()
    }
}

/// A topic as a group sees it now.
pub(crate) struct Sighting<'a> {
    pub name: &'a str,
    pub id: &'a str,
    pub partitions: i32,
    /// The group has a commit that was made for another topic of this name.
    pub has_earlier_commit: bool,
}

/// Records that `group` reads these topics. For each, it returns how many of its partitions follow
/// an earlier topic.
pub(crate) async fn register(
    view: &View,
    group: &str,
    topics: &[Sighting<'_>],
) -> Result<Vec<i32>> {
    let projection = &view.projection;
    let entity_of = |name: &str| projection.identity.entity_of(name);
    let mut succeeding = Vec::new();
    let register = |lineage: &mut Lineage| {
        succeeding.clear();
        for &Sighting { name, id, partitions, has_earlier_commit } in topics {
            if let Some(known) = lineage.find(name, id) {
                succeeding.push(known.succeeding);
                continue;
            }
            // A mirror can have another name than its original.
            let is_replaced = |known: &KnownTopic| {
                let is_dropped = known.group == group && !projection.topics.matches(&known.name);
                known.name == name || is_dropped && entity_of(&known.name) == entity_of(name)
            };
            let replaces = has_earlier_commit || lineage.0.iter().any(is_replaced);
            let count = if replaces { partitions } else { 0 };
            lineage.add(KnownTopic {
                name: name.into(),
                id: id.into(),
                group: group.into(),
                succeeding: count,
            });
            succeeding.push(count);
        }
    };
    view.metadata().update(&Lineage::key(view)?, register).await?;
    Ok(succeeding)
}

/// Where the broker gives no ids, gives each topic that was created again an id of its own.
pub(crate) async fn identify(view: &View, topics: &mut Topics) -> Result<()> {
    if topics.values().all(|facts| facts.has_id) {
        return Ok(());
    }
    let lineage: Option<Lineage> =
        view.metadata().read_json(&[Lineage::key(view)?]).await?.remove(0);
    let lineage = lineage.unwrap_or_default();
    for (name, facts) in topics.iter_mut().filter(|(_, facts)| !facts.has_id) {
        facts.id = lineage.current_id(name, &facts.id);
    }
    Ok(())
}

/// Like [`identify`], and it also looks for signs that such a topic has just been created again.
///
/// The group's offsets go with a deleted topic. A running member commits them again, so their
/// absence is a sign only for one that `is_starting`.
pub(crate) async fn identify_anew(
    view: &View,
    catalog: &dyn Catalog,
    group: &str,
    topics: &mut Topics,
    is_starting: bool,
) -> Result<()> {
    let plain = topics.clone();
    identify(view, topics).await?;
    for (name, facts) in topics.iter_mut().filter(|(_, facts)| !facts.has_id) {
        if !was_created_again(view, catalog, group, (name, facts), is_starting).await? {
            continue;
        }
        let plain_id = &plain[name].id;
        let renew = |lineage: &mut Lineage| {
            // Another member may have noticed it first.
            if lineage.current_id(name, plain_id) == facts.id {
                let id = format!("{plain_id}{INCARNATION}{}", now_ms());
                let succeeding = facts.partitions;
                lineage.add(KnownTopic { name: name.clone(), id, group: group.into(), succeeding });
            }
        };
        let lineage = view.metadata().update(&Lineage::key(view)?, renew).await?;
        facts.id = lineage.current_id(name, plain_id);
    }
    Ok(())
}

async fn was_created_again(
    view: &View,
    catalog: &dyn Catalog,
    group: &str,
    (name, facts): (&str, &TopicFacts),
    is_starting: bool,
) -> Result<bool> {
    let logs = (0..facts.partitions.cast_unsigned()).map(|it| Log::new(facts.id.as_bytes(), it));
    let logs: Vec<_> = logs.collect();
    let checkpoint_name = view.projection.identity.checkpoint_name(group);
    // The checkpoints are read before the ends, so that one which moves on cannot seem to be past.
    let (checkpoints, _) =
        retry_while_unavailable(None, || view.store.checkpoints(&checkpoint_name, &logs)).await?;
    let alone = Topics::from([(name.to_owned(), facts.clone())]);
    let partitions = partitions_of(&alone);
    let all = ask_kafka(None, || PartitionOffsets::read(catalog, &partitions, &alone)).await?;
    let mut has_read_records = false;
    for (offsets, checkpoint) in all.iter().zip(checkpoints) {
        let own_commit = offsets.commit_metadata.as_ref().and(offsets.committed);
        let reached = checkpoint.map(|it| it.offset).max(own_commit).unwrap_or(0);
        if reached > offsets.end {
            return Ok(true);
        }
        has_read_records |= reached > 0;
    }
    Ok(is_starting && has_read_records && all.iter().all(|offsets| offsets.committed.is_none()))
}
