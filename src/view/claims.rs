//! Keeps the projections of one configuration from writing the same keys.

use std::collections::HashMap;
use std::sync::Mutex;

use anyhow::{Result, bail};
use ifnewer_store::Keyspace;
use ifnewer_store::metadata::Kind;

use super::View;
use crate::projection::topics;
use crate::runtime::lock;

/// The keys that each projection writes, indexed by their pattern. A pattern has `*` for each part
/// of the id.
#[derive(Default)]
pub(crate) struct Claims(Mutex<HashMap<String, KeyClaim>>);

/// Two claims have keys in common. That is a mistake in the configuration, although a pattern may
/// show it only once its topics are known.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct SharedKeys(String);

struct KeyClaim {
    projection: String,
    topic: String,
    /// The text with which every key begins. `suffix` is the text with which it ends.
    prefix: String,
    suffix: String,
    is_templated: bool,
    status_key: String,
}

impl KeyClaim {
    /// Whether the two claims can make the same key from some pair of ids. An entity and its
    /// attributes need no such check, because the entity avoids their keys itself.
    fn overlaps(&self, other: &Self) -> bool {
        (self.is_templated || other.is_templated)
            && (self.prefix.starts_with(&other.prefix) || other.prefix.starts_with(&self.prefix))
            && (self.suffix.ends_with(&other.suffix) || other.suffix.ends_with(&self.suffix))
    }
}

impl View {
    fn pattern(&self, keyspace: &Keyspace) -> String {
        let rest = self
            .projection
            .identity
            .template
            .as_ref()
            .map_or_else(|| "*".into(), ToString::to_string);
        format!("{}{rest}", keyspace.prefix())
    }

    /// The other projection that has claimed `keyspace`, if one has.
    pub(crate) fn other_claimant(&self, keyspace: &Keyspace) -> Option<String> {
        let claims = lock(&self.claims.0);
        let claim = claims.get(&self.pattern(keyspace))?;
        (claim.projection != self.projection.name).then(|| claim.projection.clone())
    }

    pub(crate) fn is_anothers(&self, keyspace: &Keyspace) -> bool {
        self.other_claimant(keyspace).is_some()
    }

    /// Whether another projection has the same status key, as one with another key template can.
    pub(crate) fn shares_status_key(&self, keyspace: &Keyspace) -> bool {
        let status_key = Kind::Status.key(keyspace);
        lock(&self.claims.0)
            .values()
            .any(|claim| claim.status_key == status_key && claim.projection != self.projection.name)
    }

    /// Claims the keys that `topic` feeds. It fails if another table or projection could write one
    /// of them.
    pub(crate) fn claim(&self, topic: &str) -> Result<()> {
        let identity = &self.projection.identity;
        let entity = identity.entity_of(topic);
        let mut claims = lock(&self.claims.0);
        for version in self.key_versions.written() {
            let keyspace = self.projection.identity.keyspace(&entity, version)?;
            let keys = self.pattern(&keyspace);
            let name = &self.projection.name;
            let suffix = identity.template.as_ref().map_or("", |template| template.suffix());
            let own = KeyClaim {
                projection: name.clone(),
                topic: topic.to_owned(),
                prefix: keyspace.prefix().to_owned(),
                suffix: suffix.to_owned(),
                is_templated: identity.template.is_some(),
                status_key: Kind::Status.key(&keyspace),
            };
            match claims.get(&keys) {
                Some(KeyClaim { projection, .. }) if projection != name => {
                    bail!(SharedKeys(format!(
                        "the projections {projection} and {name} would both write {keys}; give one of \
                     them another namespace, entity or key_version"
                    )))
                }
                Some(KeyClaim { topic: other, .. })
                    if other != topic && self.are_two_tables(other, topic) =>
                {
                    bail!(
                        "the tables of {other} and {topic} would share the keys {keys}; set \
                         entity = \"{{table}}\" or \"{{schema}}_{{table}}\", or narrow topics"
                    )
                }
                Some(_) => continue,
                None => {}
            }
            if let Some((others, other)) = claims.iter().find(|(_, other)| own.overlaps(other)) {
                bail!(SharedKeys(format!(
                    "the keys {others} of {} and {keys} of {name} could collide, as an id may hold \
                     any text; make them begin or end differently",
                    other.projection
                )));
            }
            claims.insert(keys, own);
        }
        Ok(())
    }

    /// Whether two topics come from different tables. Topics that are named in full may carry the
    /// same table under two prefixes.
    fn are_two_tables(&self, a: &str, b: &str) -> bool {
        let has_schema_and_table = |topic: &str| topic.matches('.').count() >= 2;
        self.projection.identity.only_entity().is_none()
            || self.projection.capabilities.topics_name_tables
                && has_schema_and_table(a)
                && has_schema_and_table(b)
                && topics::table(a) != topics::table(b)
    }
}
