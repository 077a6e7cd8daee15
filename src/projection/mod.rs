//! A projection, checked and ready to run.

pub(crate) mod claims;
pub(crate) mod generations;
pub(crate) mod mappings;
pub(crate) mod template;
pub(crate) mod topics;

use std::sync::Arc;

use anyhow::Result;
use ifnewer_connectors::{MappingSettings, Registry};
use ifnewer_store::{Keyspace, Layout};
use serde_aux::serde_introspection::serde_introspect;

use self::claims::Claims;
use self::generations::Generations;
use self::mappings::{ENTITIES, Mappings, VERSIONS};
use self::template::KeyTemplate;
use self::topics::Selector;
use crate::binding::{Connectors, Factory};
use crate::config::{self, Kin, OnError, ProjectionSettings, Section};
use crate::metrics::Meter;
use crate::pipeline::Lane;
use crate::stored::ValueSize;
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
    pub generations: Generations,
    /// The connector's own settings that shape stored values.
    decoding: serde_json::Value,
    /// A digest of the layout, and of what the versions are.
    pub form: u64,
    /// What the keys of attributes that other projections write begin with, after this one's prefix.
    attributes: Vec<String>,
    /// It may hold `{table}` and `{schema}`.
    pub entity: String,
    pub meter: Arc<Meter>,
    pub vitals: Vitals,
    pub value_size: ValueSize,
    pub claims: Arc<Claims>,
}

impl Projection {
    pub(crate) fn new(
        name: String,
        section: &Section,
        connectors: &Connectors,
        registry: &Registry,
        kin: &Kin,
        claims: Arc<Claims>,
    ) -> Result<Self> {
        let common = serde_introspect::<ProjectionSettings>();
        let mapped = &[serde_introspect::<MappingSettings>(), &[ENTITIES, VERSIONS]].concat()[..];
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
            .bind(&settings.connector, own.clone(), &[common, mapped].concat(), registry)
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
        let decoding = own.split(&["max_future"]).1.read::<serde_json::Value>(&[])?;
        let order = ["version", "preset"].map(|setting| &decoding[setting]);
        let form = serde_json::json!([settings.connector, order, settings.layout as u8]);

        let projection = Self {
            meter: Arc::new(Meter::new(&name)),
            vitals: Vitals::default(),
            value_size: ValueSize::default(),
            name,
            template: template.map_err(|problem| section.fault("key", problem))?,
            mappings: Mappings::read(&mapping)?,
            notes_missed: sample.merges() && sample.key_is_id(),
            is_unordered: settings.connector != "debezium" || decoding.get("version").is_some(),
            folds: sample.folds(),
            generations: Generations::new(&kin.key_versions),
            form: digest(&form),
            attributes: kin.attributes.iter().map(|name| format!("{name}:")).collect(),
            decoding,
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
            projection.lanes(topic).map_err(|error| section.fault("", error))?;
        }
        Ok(projection)
    }

    /// The settings that do not go together. An error begins with one of them.
    fn check(&self) -> Result<(), String> {
        let settings = &self.settings;
        settings
            .check_tombstone_ttl(None)
            .map_err(|problem| format!("tombstone_ttl: {problem}"))?;
        let versions = self.generations.written().len();
        let fold =
            |setting, why| Some(format!("{setting}: this projection folds its events, {why}"));
        let fault = if versions == 0 {
            Some("key_version: name at least one".into())
        } else if versions > 1 && self.template.is_some() {
            Some("key_version: with key, every version would have the same keys".into())
        } else if settings.attribute.is_some() && self.template.is_some() {
            Some("attribute: with key, write its name into the template and use keep".into())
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

    /// A digest of the settings that shape the values of a key version.
    pub(crate) fn shape(&self, version: u32) -> u64 {
        digest(&serde_json::json!([self.decoding, self.mappings.shape(version)]))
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

    pub(crate) fn keyspace(&self, entity: &str, version: u32) -> Result<Keyspace> {
        let keyspace = Keyspace::new(&self.settings.namespace, entity, version)?;
        Ok(match (&self.template, &self.settings.attribute) {
            (Some(template), _) => keyspace.with_prefix(&template.prefix(entity)),
            (None, Some(attribute)) => keyspace.attribute(attribute)?,
            (None, None) => keyspace,
        })
    }

    /// One keyspace for each key version that is not retired, oldest first.
    pub(crate) fn keyspaces(&self, entity: &str) -> Result<Vec<Keyspace>> {
        let current = self.generations.all().into_iter().filter(|it| it.takes_removals());
        current.map(|generation| self.keyspace(entity, generation.number)).collect()
    }

    /// That of the newest key version which is written.
    pub(crate) fn newest_keyspace(&self, entity: &str) -> Result<Keyspace> {
        self.keyspace(entity, self.generations.written().last().copied().unwrap_or(0))
    }

    /// Whether `key` is in `keyspace`, and not one of an attribute.
    pub(crate) fn owns(&self, keyspace: &Keyspace, key: &str) -> bool {
        let id = key.strip_prefix(keyspace.prefix());
        id.is_some_and(|id| !self.attributes.iter().any(|attribute| id.starts_with(attribute)))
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
        if !self.attributes.is_empty() && !self.owns(keyspace, &out[start..]) {
            return Err(ifnewer_connectors::DecodeError::bad(
                "its id begins with the name of an attribute and a colon, as that attribute's keys do",
            ));
        }
        Ok(())
    }

    /// The key versions that `topic` feeds, unless another table or projection writes their keys.
    pub(crate) fn lanes(&self, topic: &str) -> Result<(Vec<Keyspace>, Vec<Lane>)> {
        self.claim(topic)?;
        let entity = self.entity_of(topic);
        let lanes = self.generations.all().into_iter().map(|generation| {
            let keyspace = self.keyspace(&entity, generation.number)?;
            let mapping = self.mappings.index_of(&entity, generation.number)?;
            Ok((keyspace, Lane { generation, mapping }))
        });
        lanes.collect()
    }

    /// Whether several topics can feed one entity.
    pub(crate) fn merges_topics(&self) -> bool {
        self.only_entity().is_some()
            && (self.topics.has_patterns() || self.topics.names().len() > 1)
    }
}

fn digest(settings: &serde_json::Value) -> u64 {
    xxhash_rust::xxh3::xxh3_64(settings.to_string().as_bytes())
}
