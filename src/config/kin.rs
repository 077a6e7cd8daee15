//! What a projection takes from the rest of the configuration.

use std::collections::{BTreeMap, BTreeSet};

use ifnewer_connectors::List;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Config;

/// For all projections of one namespace.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NamespaceSettings {
    /// The `key_version` of those that have none of their own.
    pub key_version: Option<List<u32>>,
}

pub(crate) struct Kin {
    pub key_versions: BTreeSet<u32>,
    /// The attributes that other projections keep among this one's keys.
    pub attributes: Vec<String>,
}

#[derive(Default, Deserialize)]
struct Member {
    namespace: String,
    entity: Option<String>,
    attribute: Option<String>,
    key_version: Option<List<u32>>,
}

impl Config {
    /// By projection. One with a mistake is left to say so itself.
    pub(crate) fn kin(&self) -> anyhow::Result<BTreeMap<String, Kin>> {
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
        let kin = members.iter().map(|(name, own)| {
            let family = members
                .values()
                .filter(|it| (&it.namespace, &it.entity) == (&own.namespace, &own.entity));
            let aggregate =
                family.clone().find(|it| own.attribute.is_some() && it.attribute.is_none());
            let layers = [
                own.key_version.as_ref(),
                aggregate.and_then(|it| it.key_version.as_ref()),
                self.settings.namespaces.get(&own.namespace).and_then(|it| it.key_version.as_ref()),
                self.settings.key_version.as_ref(),
            ];
            let key_versions = layers.into_iter().flatten().next().map_or(&[1][..], |list| list);
            let attributes =
                family.filter(|_| own.attribute.is_none()).flat_map(|it| it.attribute.clone());
            let kin = Kin {
                key_versions: key_versions.iter().copied().collect(),
                attributes: attributes.collect(),
            };
            (name.clone(), kin)
        });
        Ok(kin.collect())
    }
}
