//! Keeps the projections of one configuration from writing the same keys.

use std::collections::HashMap;
use std::sync::Mutex;

use anyhow::{Result, bail};
use ifnewer_store::Keyspace;

use crate::lock;
use crate::projection::Projection;
use crate::projection::topics;

/// By the pattern of their keys, which has `*` for each part of the id.
#[derive(Default)]
pub(crate) struct Claims(Mutex<HashMap<String, Claim>>);

struct Claim {
    projection: String,
    topic: String,
    /// What the keys begin and end with.
    prefix: String,
    suffix: String,
    is_templated: bool,
}

impl Claim {
    /// Whether some id of each gives the same key. An entity keeps clear of its attributes itself.
    fn overlaps(&self, other: &Self) -> bool {
        let (a, b) = (self, other);
        (a.is_templated || b.is_templated)
            && (a.prefix.starts_with(&b.prefix) || b.prefix.starts_with(&a.prefix))
            && (a.suffix.ends_with(&b.suffix) || b.suffix.ends_with(&a.suffix))
    }
}

impl Projection {
    fn pattern(&self, keyspace: &Keyspace) -> String {
        let rest = self.template.as_ref().map_or_else(|| "*".into(), ToString::to_string);
        format!("{}{rest}", keyspace.prefix())
    }

    pub(crate) fn is_anothers(&self, keyspace: &Keyspace) -> bool {
        let claims = lock(&self.claims.0);
        claims.get(&self.pattern(keyspace)).is_some_and(|claim| claim.projection != self.name)
    }

    /// Takes the keys that `topic` feeds, unless another table or projection could write one.
    pub(crate) fn claim(&self, topic: &str) -> Result<()> {
        let (entity, mut claims) = (self.entity_of(topic), lock(&self.claims.0));
        for version in self.generations.written() {
            let keyspace = self.keyspace(&entity, version)?;
            let (keys, name) = (self.pattern(&keyspace), &self.name);
            let own = Claim {
                projection: name.clone(),
                topic: topic.to_owned(),
                prefix: keyspace.prefix().to_owned(),
                suffix: self.template.as_ref().map_or("", |template| template.suffix()).to_owned(),
                is_templated: self.template.is_some(),
            };
            match claims.get(&keys) {
                Some(Claim { projection, .. }) if projection != name => bail!(
                    "the projections {projection} and {name} would both write {keys}; give one of \
                     them another namespace, entity or key_version"
                ),
                Some(Claim { topic: other, .. })
                    if other != topic && self.are_two_tables(other, topic) =>
                {
                    bail!(
                        "the tables of {other} and {topic} would share the keys {keys}; set entity = \
                         \"{{table}}\" or \"{{schema}}_{{table}}\", or narrow topics"
                    )
                }
                Some(_) => continue,
                None => {}
            }
            if let Some((others, other)) = claims.iter().find(|(_, other)| own.overlaps(other)) {
                bail!(
                    "the keys {others} of {} and {keys} of {name} could collide, as an id may hold \
                     any text; make them begin or end differently",
                    other.projection
                );
            }
            claims.insert(keys, own);
        }
        Ok(())
    }

    /// Topics that are named in full may be one table's, under two prefixes.
    fn are_two_tables(&self, a: &str, b: &str) -> bool {
        let is_debezium_name = |topic: &str| topic.matches('.').count() >= 2;
        self.only_entity().is_none()
            || self.settings.connector == "debezium"
                && is_debezium_name(a)
                && is_debezium_name(b)
                && topics::table(a) != topics::table(b)
    }
}
