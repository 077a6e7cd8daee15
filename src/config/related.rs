//! What a projection takes from the rest of the configuration.

use std::collections::{BTreeMap, BTreeSet};

use ifnewer_connectors::List;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Config;
use super::dead_letter_topics::DeadLetterTopics;

/// For all projections of one namespace.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NamespaceSettings {
    /// The `key_version` of those that have none of their own.
    pub key_version: Option<List<u32>>,
}

pub(crate) struct RelatedProjections {
    pub key_versions: BTreeSet<u32>,
    pub dead_letter_topics: DeadLetterTopics,
}

#[derive(Default, Deserialize)]
struct Member {
    namespace: String,
    entity: Option<String>,
    attribute: Option<String>,
    dead_letter_topic: Option<String>,
    key_version: Option<List<u32>>,
}

impl Config {
    /// Returns what each projection takes from the rest of the configuration. A mistake in a
    /// projection's settings is ignored here, because it is reported when that projection is built.
    pub(crate) fn related(&self) -> anyhow::Result<BTreeMap<String, RelatedProjections>> {
        let members = self.root.children("projections")?.into_iter().map(|(name, section)| {
            let member: Member = section.read(&[]).unwrap_or_default();
            (name.clone(), Member { entity: member.entity.or(Some(name)), ..member })
        });
        let members: BTreeMap<_, _> = members.collect();
        let is_used = |name: &String| {
            members.values().any(|it| it.namespace == *name || it.namespace.is_empty())
        };
        if let Some(name) = self.settings.namespaces.keys().find(|name| !is_used(name)) {
            return Err(self
                .root
                .fault(&format!("namespaces.{name}"), "no projection has this namespace"));
        }
        let configured =
            members.iter().map(|(name, it)| (name.clone(), it.dead_letter_topic.clone()));
        let dead_letter_topics = DeadLetterTopics {
            group: self.settings.kafka.as_ref().map(|kafka| kafka.group.clone()),
            by_projection: configured.collect(),
        };
        let related = members.iter().map(|(name, own)| {
            let mut family = members
                .values()
                .filter(|it| (&it.namespace, &it.entity) == (&own.namespace, &own.entity));
            let aggregate = family.find(|it| own.attribute.is_some() && it.attribute.is_none());
            let layers = [
                own.key_version.as_ref(),
                aggregate.and_then(|it| it.key_version.as_ref()),
                self.settings.namespaces.get(&own.namespace).and_then(|it| it.key_version.as_ref()),
                self.settings.key_version.as_ref(),
            ];
            let key_versions = layers.into_iter().flatten().next().map_or(&[1][..], |list| list);
            let related = RelatedProjections {
                key_versions: key_versions.iter().copied().collect(),
                dead_letter_topics: dead_letter_topics.clone(),
            };
            (name.clone(), related)
        });
        Ok(related.collect())
    }
}
