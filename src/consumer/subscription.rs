//! The topics that a consumer reads, and how it reacts when they change.

use std::collections::BTreeMap;
use std::sync::Arc;

use tracing::{error, info, warn};

use crate::group::topics::admit_topic;
use crate::kafka::api::{Offsets, Topics};
use crate::view::View;
use crate::view::topic::Topic;

#[derive(Default)]
pub(crate) struct Subscription {
    pub facts: Topics,
    pub topics: BTreeMap<String, Arc<Topic>>,
}

#[derive(Default)]
pub(crate) struct News {
    pub has_new_topic: bool,
    pub has_recreated_topic: bool,
}

impl Subscription {
    pub(crate) fn learn_ends(&self, ends: &Offsets) {
        for (name, topic) in &self.topics {
            let own = ends.range((name.clone(), 0)..=(name.clone(), i32::MAX));
            topic.learn_ends(own.map(|((_, number), end)| (*number, *end)));
        }
    }

    pub(crate) fn learn(&mut self, view: &View, topics: Topics) -> News {
        let projection = &view.projection;
        let mut news = News::default();
        for (name, facts) in topics {
            let Some(known) = self.facts.insert(name.clone(), facts.clone()) else {
                if facts.is_unreadable {
                    warn!(
                        "the settings of {name} cannot be read, so Kafka's default for \
                         delete.retention.ms is assumed; allow DescribeConfigs"
                    );
                }
                // A refused topic does not stop the topics that are being read. The next start is
                // refused.
                match admit_topic(view, &name, &facts) {
                    Ok(topic) => {
                        news.has_new_topic = true;
                        self.topics.insert(name, topic);
                    }
                    Err(refusal) => error!("the new topic {name} is not read: {refusal}"),
                }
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
