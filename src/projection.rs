//! A projection, checked and ready to run.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use ifnewer_connectors::Registry;
use ifnewer_store::Keyspace;
use serde_aux::serde_introspection::serde_introspect;

use crate::config::{ProjectionSettings, Section, TombstoneTtl};
use crate::connectors::{Connectors, Factory};
use crate::topics::{self, Selector};

const DAY: Duration = Duration::from_secs(86_400);

pub(crate) struct Projection {
    pub name: String,
    pub settings: ProjectionSettings,
    pub topics: Selector,
    pub connector: Factory,
    entity: String,
    claims: Arc<Claims>,
}

/// For each key prefix in the process, the projection and the topic that write it.
#[derive(Default)]
pub(crate) struct Claims(Mutex<HashMap<String, (String, String)>>);

impl Projection {
    pub(crate) fn new(
        name: String,
        section: &Section,
        connectors: &Connectors,
        registry: &Registry,
        claims: Arc<Claims>,
    ) -> Result<Self> {
        let common = serde_introspect::<ProjectionSettings>();
        let (shared, own) = section.split(common);
        // A misspelt setting is the better explanation for a missing one.
        let settings: ProjectionSettings = shared.read(&[]).map_err(|missing| {
            let unknown = section.read::<ProjectionSettings>(&[]).err();
            unknown.filter(|error| error.to_string().contains("did you mean")).unwrap_or(missing)
        })?;
        let connector =
            connectors.bind(&settings.connector, own, common, registry).ok_or_else(|| {
                section.fault(
                    "connector",
                    format_args!(
                        "there is no such connector; {}",
                        connectors.advice(&settings.connector)
                    ),
                )
            })??;
        let topics =
            Selector::new(&settings.topics).map_err(|problem| section.fault("topics", problem))?;
        let default_entity = if topics.has_patterns() { "{table}" } else { &name };
        let entity = settings.entity.clone().unwrap_or_else(|| default_entity.to_owned());
        if settings.key_version.as_ref().is_some_and(|versions| versions.is_empty()) {
            return Err(section.fault("key_version", "name at least one"));
        }

        let projection = Self { name, settings, topics, connector, entity, claims };
        projection
            .keyspaces(&topics::entity(&projection.entity, "a.b.c"))
            .map_err(|error| section.fault("", error))?;
        for topic in projection.topics.names() {
            projection.claim(topic).map_err(|error| section.fault("", error))?;
        }
        Ok(projection)
    }

    /// The entity, unless each table has its own.
    pub(crate) fn only_entity(&self) -> Option<&str> {
        Some(self.entity.as_str()).filter(|entity| topics::entity(entity, "") == *entity)
    }

    /// What a command calls the entity of `topic`: `NAME` or `NAME.ENTITY`.
    pub(crate) fn target_of(&self, topic: &str) -> String {
        match self.only_entity() {
            Some(_) => self.name.clone(),
            None => format!("{}.{}", self.name, topics::entity(&self.entity, topic)),
        }
    }

    /// One keyspace for each key version, oldest first.
    pub(crate) fn keyspaces(&self, entity: &str) -> Result<Vec<Keyspace>> {
        let mut versions = self.settings.key_version.as_deref().unwrap_or(&[1]).to_vec();
        versions.sort_unstable();
        versions.dedup();
        let keyspace = |version| Ok(Keyspace::new(&self.settings.namespace, entity, version)?);
        versions.into_iter().map(keyspace).collect()
    }

    /// The keyspaces that `topic` feeds, unless another table or projection writes them.
    pub(crate) fn claim(&self, topic: &str) -> Result<Vec<Keyspace>> {
        let keyspaces = self.keyspaces(&topics::entity(&self.entity, topic))?;
        let mut claims = crate::lock(&self.claims.0);
        for prefix in keyspaces.iter().map(Keyspace::prefix) {
            let claim = claims.entry(prefix.to_owned());
            let (projection, other) =
                claim.or_insert_with(|| (self.name.clone(), topic.to_owned()));
            if *projection != self.name {
                bail!(
                    "the projections {projection} and {} would both write {prefix}*; give one of \
                     them another namespace, entity or key_version",
                    self.name
                );
            }
            if other != topic && self.are_two_tables(other, topic) {
                return Err(anyhow!(
                    "the tables of {other} and {topic} would share the keys {prefix}*; set entity \
                     = \"{{table}}\" or \"{{schema}}_{{table}}\", or narrow topics"
                ));
            }
        }
        Ok(keyspaces)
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

    /// Whether several topics can feed one entity.
    pub(crate) fn merges_topics(&self) -> bool {
        self.only_entity().is_some()
            && (self.topics.has_patterns() || self.topics.names().len() > 1)
    }

    /// A tombstone outlives every record that it may have to refuse. `kept` is the longest that the
    /// topic keeps one, if there is a limit and it is known.
    pub(crate) fn tombstone_ttl(&self, kept: Option<Duration>) -> Duration {
        match self.settings.tombstone_ttl {
            TombstoneTtl::Fixed(ttl) => ttl,
            TombstoneTtl::Auto => kept.map_or(7 * DAY, |kept| kept.saturating_add(DAY)),
        }
    }
}
