//! A projection: its settings, checked and bound to a connector. Nothing here changes after
//! start-up.

pub(crate) mod connectors;
pub(crate) mod identity;
mod mappings;
pub(crate) mod shape;
mod template;
pub(crate) mod topics;

use std::collections::BTreeSet;

use anyhow::Result;
use ifnewer_connectors::{
    Advice, Capabilities, MappingSettings, Registry, SettingError, VersionKind,
};
use ifnewer_store::Layout;
use ifnewer_store::metadata::Scheme;
use serde_aux::serde_introspection::serde_introspect;

use self::connectors::{Connectors, Factory};
use self::identity::Identity;
use self::mappings::Mappings;
use self::shape::Shape;
use self::topics::Selector;
use crate::config::projection::{ENTITIES, OnError, ProjectionSettings, VERSIONS};
use crate::config::related::RelatedProjections;
use crate::config::section::{MistakeKind, Section};

pub(crate) struct Projection {
    pub name: String,
    pub settings: ProjectionSettings,
    pub mappings: Mappings,
    pub topics: Selector,
    pub identity: Identity,
    pub connector: Factory,
    /// Whether a skipped bad record must be remembered. That is so if the connector merges changes,
    /// and the record's key identifies the row.
    pub records_misses: bool,
    pub capabilities: Capabilities,
    /// The words that messages use for this connector's source.
    pub advice: Advice,
    pub folds: bool,
    /// The key versions that the configuration names.
    pub key_versions: BTreeSet<u32>,
    /// The connector's own settings that shape stored values.
    pub decoding: serde_json::Value,
    /// One shape for each of `mappings.all`.
    pub shapes: Vec<Shape>,
    /// A digest of the connector, the settings that define its versions, and the layout.
    pub form: u64,
}

impl Projection {
    pub(crate) fn new(
        name: String,
        section: &Section,
        connectors: &Connectors,
        registry: &Registry,
        related: &RelatedProjections,
    ) -> Result<Self> {
        let common = serde_introspect::<ProjectionSettings>();
        let mapped = &[serde_introspect::<MappingSettings>(), &[ENTITIES, VERSIONS]].concat()[..];
        let (shared, shaping) = section.split(common);
        let (mapping, own) = shaping.split(mapped);
        // A misspelt setting is the better explanation for a missing one.
        let settings: ProjectionSettings = shared.read(&[]).map_err(|missing| {
            let misspelt = section.split(mapped).1.read::<ProjectionSettings>(&[]).err();
            let is_missing = MistakeKind::of(&missing) == MistakeKind::Missing;
            misspelt
                .filter(|error| is_missing && MistakeKind::of(error) == MistakeKind::Misspelt)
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
        let mut topics =
            Selector::of_projection(&name, &settings.topics, &related.dead_letter_topics)
                .map_err(|problem| section.fault("topics", problem))?;
        if let Some(resync) = &settings.resync {
            for (setting, topic) in [
                ("resync.signal_topic", &resync.signal_topic),
                ("resync.notification_topic", &resync.notification_topic),
            ] {
                topics.leave_out(topic).map_err(|problem| section.fault(setting, problem))?;
            }
        }
        let identity = Identity::new(&name, &settings, &topics)
            .map_err(|problem| section.fault("key", problem))?;
        let sample = connector()?;
        if settings.resync.is_some() && sample.signals().is_none() {
            return Err(section.fault("resync", "this connector cannot ask its source for rows"));
        }
        let roles = sample.setting_roles();
        let decoding = own.split(roles.leave_rows_unchanged).1.read::<serde_json::Value>(&[])?;
        let order: Vec<_> =
            roles.define_version.iter().map(|setting| &decoding[*setting]).collect();
        let form = serde_json::json!([settings.connector, order, settings.layout as u8]);
        let mappings = Mappings::read(&mapping)?;
        let shapes =
            mappings.all.iter().map(|it| Shape::new(&settings, &decoding, &roles, it)).collect();

        let projection = Self {
            name,
            identity,
            mappings,
            shapes,
            records_misses: sample.merges() && sample.key_is_id(),
            capabilities: sample.capabilities(),
            advice: sample.advice(),
            folds: sample.folds(),
            key_versions: related.key_versions.clone(),
            form: shape::digest(&form),
            decoding,
            settings,
            topics,
            connector,
        };
        projection.check().map_err(|error| section.fault_in("", error))?;
        Ok(projection)
    }

    /// Refuses settings that do not go together.
    fn check(&self) -> Result<(), SettingError> {
        let settings = &self.settings;
        settings
            .check_tombstone_ttl(None)
            .map_err(|problem| SettingError::new("tombstone_ttl", problem))?;
        let versions = self.key_versions.len();
        let refuse = |setting, problem: &str| Some(SettingError::new(setting, problem));
        let fold =
            |setting, why| refuse(setting, &format!("this projection folds its events, {why}"));
        let fault = if versions == 0 {
            refuse("key_version", "name at least one")
        } else if versions > 1 && settings.key.is_some() {
            refuse("key_version", "with key, every version would have the same keys")
        } else if settings.attribute.is_some() && settings.key.is_some() {
            refuse("attribute", "with key, write its name into the template and use keep")
        } else if settings.ttl_jitter.is_some()
            && settings.lives().is_none_or(|(ttl, jitter)| ttl <= jitter)
        {
            refuse("ttl_jitter", "it needs a longer ttl")
        } else if settings.is_cache() && self.folds && !self.capabilities.can_fold_in_cache {
            fold("kind", "and the next would find its state expired; it cannot be a cache")
        } else if settings.is_cache() && self.expires_by_column() {
            refuse("expires_at", "a cache would load the expired row again; use kind = \"store\"")
        } else if self.mappings.has_entities() && self.identity.only_entity().is_some() {
            refuse(ENTITIES, "this projection has one entity; give it the mapping directly")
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

    /// Returns the layout in Redis. Where an older record can have a later expiry, the version must
    /// outlive the row, so the entry is fenced.
    pub(crate) fn layout(&self) -> Layout {
        let is_fenced = self.expires_by_column()
            || self.settings.ttl.is_some() && !self.capabilities.is_ordered;
        match self.settings.layout {
            Layout::Entry if is_fenced && !self.settings.is_cache() => Layout::FencedEntry,
            configured => configured,
        }
    }

    /// What a command calls the entity of `topic`: `NAME` or `NAME.ENTITY`.
    pub(crate) fn target_of(&self, topic: &str) -> String {
        match self.identity.only_entity() {
            Some(_) => self.name.clone(),
            None => format!("{}.{}", self.name, self.identity.entity_of(topic)),
        }
    }

    /// The scheme of its versions. It is `None` if only the connector's records show it.
    pub(crate) fn configured_scheme(&self) -> Option<Scheme> {
        Some(match self.capabilities.version_kind? {
            VersionKind::Log => Scheme::Change,
            VersionKind::Number => Scheme::Number,
        })
    }

    pub(crate) fn dead_letter_topic(&self) -> String {
        // Only a configuration without Kafka has none.
        self.topics.dead_letter_topics().of(&self.name).unwrap_or_default()
    }

    /// Why none of its writes can skip the guard, if its settings rule that out.
    pub(crate) fn why_never_direct(&self) -> Option<&'static str> {
        if self.configured_scheme() == Some(Scheme::Number) {
            Some("its versions are numbers")
        } else if self.merges_topics() {
            Some("several topics can feed its entity")
        } else if !self.identity.keys_show_keyspace() {
            Some("its key template covers many tables")
        } else {
            None
        }
    }

    /// Whether it is a complete view whose rows can be sent again.
    pub(crate) fn can_be_incomplete(&self) -> bool {
        !self.settings.is_cache() && !self.folds
    }

    /// Whether several topics can feed one entity.
    pub(crate) fn merges_topics(&self) -> bool {
        self.identity.only_entity().is_some()
            && (self.topics.has_patterns() || self.topics.names().len() > 1)
    }
}
