//! The topics that a consumer reads, and what it makes of news about them.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use tracing::{error, info, warn};

use super::catalog::{TopicFacts, Topics};
use crate::pipeline::Topic;
use crate::projection::Projection;

#[derive(Default)]
pub(super) struct Subscription {
    pub facts: Topics,
    pub topics: HashMap<String, Arc<Topic>>,
}

#[derive(Default)]
pub(super) struct News {
    pub has_new_topic: bool,
    pub has_recreated_topic: bool,
}

/// The topic, if the projection can read it.
pub(super) fn admit(projection: &Projection, name: &str, facts: &TopicFacts) -> Result<Arc<Topic>> {
    ensure!(
        !(projection.folds && facts.deletes_kept.is_some()),
        "the topic {name} is compacted, which removes events that a fold needs"
    );
    let ttl = projection.settings.check_tombstone_ttl(facts.kept);
    ttl.map_err(|problem| anyhow!("for the topic {name}, tombstone_ttl {problem}"))?;
    Topic::new(projection, name, facts.id.clone(), facts.kept)
}

impl Subscription {
    pub(super) fn learn(&mut self, projection: &Projection, topics: Topics) -> News {
        let mut news = News::default();
        for (name, facts) in topics {
            let Some(known) = self.facts.insert(name.clone(), facts.clone()) else {
                if facts.is_unreadable {
                    warn!(
                        "the settings of {name} cannot be read, so its retention and compaction are not checked; allow DescribeConfigs"
                    );
                }
                // The topics that are running go on. The next start is refused.
                let topic = admit(projection, &name, &facts)
                    .inspect_err(|refusal| error!("the new topic {name} is not read: {refusal}"));
                news.has_new_topic |= topic.is_ok();
                self.topics.extend(topic.map(|topic| (name, topic)));
                continue;
            };
            let Some(topic) = self.topics.get(&name) else { continue };
            if topic.id != facts.id {
                warn!(
                    "the topic {name} was deleted and created again; reading it from its beginning"
                );
                news.has_recreated_topic = true;
            } else if known.partitions < facts.partitions {
                info!(
                    "the topic {name} has grown from {} to {} partitions",
                    known.partitions, facts.partitions
                );
            }
            if known.kept != facts.kept {
                let ttl = projection.settings.tombstone_ttl(facts.kept);
                topic.set_tombstone_ttl(ttl);
                warn!(
                    "the retention of {name} has changed; new tombstones live for {}",
                    humantime::format_duration(ttl)
                );
                if let Err(problem) = projection.settings.check_tombstone_ttl(facts.kept) {
                    error!("tombstone_ttl {problem}");
                }
            }
        }
        news
    }
}
