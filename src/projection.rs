//! A projection, checked and ready to run.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};
use ifnewer_connectors::{MappingSettings, Registry};
use ifnewer_store::{Keyspace, Layout};
use serde_aux::serde_introspection::serde_introspect;

use crate::binding::{Connectors, Factory};
use crate::config::{self, OnError, ProjectionSettings, Section};
use crate::mappings::{ENTITIES, Mappings};
use crate::metrics::Meter;
use crate::template::KeyTemplate;
use crate::topics::{self, Selector};
use crate::vitals::Vitals;

pub(crate) struct Projection {
    pub name: String,
    pub settings: ProjectionSettings,
    pub mappings: Mappings,
    pub topics: Selector,
    pub template: Option<KeyTemplate>,
    pub connector: Factory,
    /// A bad record that is passed over must be remembered, and its key tells for which id.
    pub notes_missed: bool,
    /// An id's records can come in any order.
    is_unordered: bool,
    pub folds: bool,
    /// A digest of the settings that shape stored values.
    pub shape: u64,
    /// It may hold `{table}` and `{schema}`.
    pub entity: String,
    pub meter: Arc<Meter>,
    pub vitals: Vitals,
    claims: Arc<Claims>,
}

/// For each pattern of keys in the process, the projection and the topic that write it.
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
        let mapped = &[serde_introspect::<MappingSettings>(), &[ENTITIES]].concat()[..];
        let (shared, shaping) = section.split(common);
        let (mapping, own) = shaping.split(mapped);
        // A misspelt setting is the better explanation for a missing one.
        let settings: ProjectionSettings = shared.read(&[]).map_err(|missing| {
            let misspelt = section.split(mapped).1.read::<ProjectionSettings>(&[]).err();
            let is_missing = missing.to_string().contains("it is missing");
            misspelt
                .filter(|error| is_missing && error.to_string().contains("did you mean"))
                .unwrap_or(missing)
        })?;
        let connector = connectors
            .bind(&settings.connector, own, &[common, mapped].concat(), registry)
            .ok_or_else(|| {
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
        let (entity, sample) =
            (settings.entity.clone().unwrap_or_else(|| default_entity.to_owned()), connector()?);
        let template = settings.key.as_deref().map(KeyTemplate::new).transpose();
        let shape =
            shaping.split(&["optional_columns", "max_future"]).1.read::<serde_json::Value>(&[])?;

        let projection = Self {
            meter: Arc::new(Meter::new(&name)),
            vitals: Vitals::default(),
            name,
            template: template.map_err(|problem| section.fault("key", problem))?,
            mappings: Mappings::read(&mapping)?,
            notes_missed: sample.merges() && sample.key_is_id(),
            is_unordered: settings.connector != "debezium" || shape.get("version").is_some(),
            folds: sample.folds(),
            shape: xxhash_rust::xxh3::xxh3_64(shape.to_string().as_bytes()),
            settings,
            topics,
            connector,
            entity,
            claims,
        };
        projection.check().map_err(|message| section.fault_from("", message))?;
        projection
            .keyspaces(&topics::entity(&projection.entity, "a.b.c"))
            .map_err(|error| section.fault("", error))?;
        for topic in projection.topics.names() {
            projection.claim(topic).map_err(|error| section.fault("", error))?;
        }
        Ok(projection)
    }

    /// The settings that do not go together. An error begins with one of them.
    fn check(&self) -> Result<(), String> {
        let settings = &self.settings;
        settings
            .check_tombstone_ttl(None)
            .map_err(|problem| format!("tombstone_ttl: {problem}"))?;
        let versions = settings.key_version.as_deref().map_or(1, <[u32]>::len);
        let fold =
            |setting, why| Some(format!("{setting}: this projection folds its events, {why}"));
        let fault = if versions == 0 {
            Some("key_version: name at least one".into())
        } else if versions > 1 && self.template.is_some() {
            Some("key_version: with key, every version would have the same keys".into())
        } else if settings.ttl_jitter.is_some()
            && settings.lives().is_none_or(|(ttl, jitter)| ttl <= jitter)
        {
            Some("ttl_jitter: it needs a longer ttl".into())
        } else if settings.is_cache() && self.folds && settings.connector != "events" {
            fold("kind", "and the next would find its state expired; it cannot be a cache")
        } else if settings.is_cache() && self.expires_by_column() {
            Some(
                "expires_at: a cache would load the expired row again; use kind = \"store\"".into(),
            )
        } else if self.mappings.has_entities() && self.only_entity().is_some() {
            Some(format!(
                "{ENTITIES}: this projection has one entity; give it the mapping directly"
            ))
        } else if self.folds && settings.on_error != OnError::Stop {
            fold("on_error", "and must not go on without one; only \"stop\" is allowed")
        } else if self.folds && settings.allow_partial_view && !settings.is_cache() {
            fold("allow_partial_view", "and needs them from the first")
        } else if self.folds {
            let removing = [
                ("ttl", settings.ttl.is_some() && !settings.is_cache()),
                ("expires_at", self.expires_by_column()),
                ("filter", self.mappings.all.iter().any(|mapping| mapping.filter.is_some())),
            ];
            removing
                .into_iter()
                .find(|(_, is_set)| *is_set)
                .and_then(|(setting, _)| fold(setting, "and the next would find its state removed"))
        } else {
            None
        };
        fault.map_or(Ok(()), Err)
    }

    fn expires_by_column(&self) -> bool {
        self.mappings.all.iter().any(|mapping| mapping.expires_at.is_some())
    }

    pub(crate) fn rows_expire(&self) -> bool {
        self.settings.lives().is_some() || self.expires_by_column()
    }

    /// What the checkpoints of `group` are called. Under other keys, it has written nothing.
    pub(crate) fn checkpoint_name(&self, group: &str) -> String {
        let template = self.settings.key.iter().map(|template| format!(":{template}"));
        format!(
            "{group}:{}:{}{}",
            self.settings.namespace,
            self.entity,
            String::from_iter(template)
        )
    }

    pub(crate) fn key_versions(&self) -> BTreeSet<u32> {
        self.settings.key_version.as_deref().unwrap_or(&[1]).iter().copied().collect()
    }

    /// Where an older record can have a later expiry, the version must outlive the row.
    pub(crate) fn layout(&self) -> Layout {
        let is_fenced =
            self.expires_by_column() || self.settings.ttl.is_some() && self.is_unordered;
        match self.settings.layout {
            config::Layout::Entry if is_fenced && !self.settings.is_cache() => Layout::FencedEntry,
            config::Layout::Entry => Layout::Entry,
            config::Layout::String => Layout::String,
            config::Layout::Hash => Layout::Hash,
        }
    }

    /// The entity, unless each table has its own.
    pub(crate) fn only_entity(&self) -> Option<&str> {
        Some(self.entity.as_str()).filter(|entity| topics::entity(entity, "") == *entity)
    }

    pub(crate) fn entity_of(&self, topic: &str) -> String {
        topics::entity(&self.entity, topic)
    }

    /// What a command calls the entity of `topic`: `NAME` or `NAME.ENTITY`.
    pub(crate) fn target_of(&self, topic: &str) -> String {
        match self.only_entity() {
            Some(_) => self.name.clone(),
            None => format!("{}.{}", self.name, self.entity_of(topic)),
        }
    }

    /// One keyspace for each key version, oldest first.
    pub(crate) fn keyspaces(&self, entity: &str) -> Result<Vec<Keyspace>> {
        let keyspace = |version| {
            let keyspace = Keyspace::new(&self.settings.namespace, entity, version)?;
            Ok(self.template.iter().fold(keyspace, |keyspace, template| {
                keyspace.with_prefix(&template.prefix(entity))
            }))
        };
        self.key_versions().into_iter().map(keyspace).collect()
    }

    /// Appends the key of `id`.
    pub(crate) fn push_key(
        &self,
        keyspace: &Keyspace,
        id: &str,
        out: &mut String,
    ) -> Result<(), ifnewer_connectors::DecodeError> {
        let start = out.len();
        out.push_str(keyspace.prefix());
        match &self.template {
            Some(template) => template.push(id, out)?,
            None => out.push_str(id),
        }
        if Keyspace::is_bookkeeping(&out[start..]) {
            return Err(ifnewer_connectors::DecodeError::bad(
                "key: it would begin with ifnewer:, which is kept for bookkeeping",
            ));
        }
        Ok(())
    }

    /// The keyspaces that `topic` feeds, unless another table or projection writes them, and which
    /// mapping it has.
    pub(crate) fn claim(&self, topic: &str) -> Result<(Vec<Keyspace>, usize)> {
        let entity = self.entity_of(topic);
        let mapping = self.mappings.index_of(&entity)?;
        let keyspaces = self.keyspaces(&entity)?;
        let rest = self.template.as_ref().map_or_else(|| "*".into(), KeyTemplate::to_string);
        let mut claims = crate::lock(&self.claims.0);
        for keys in keyspaces.iter().map(|keyspace| format!("{}{rest}", keyspace.prefix())) {
            let (projection, other) =
                claims.entry(keys.clone()).or_insert_with(|| (self.name.clone(), topic.to_owned()));
            if *projection != self.name {
                bail!(
                    "the projections {projection} and {} would both write {keys}; give one of them \
                     another namespace, entity or key_version",
                    self.name
                );
            }
            if other != topic && self.are_two_tables(other, topic) {
                bail!(
                    "the tables of {other} and {topic} would share the keys {keys}; set entity = \
                     \"{{table}}\" or \"{{schema}}_{{table}}\", or narrow topics"
                );
            }
        }
        Ok((keyspaces, mapping))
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
}
