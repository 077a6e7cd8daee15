//! Defines which keys belong to a projection. Every name that depends on that is made here.

use anyhow::Result;
use ifnewer_connectors::DecodeError;
use ifnewer_store::Keyspace;
use ifnewer_store::consumer::ParsedKey;
use regex_lite::Regex;
use xxhash_rust::xxh3::xxh3_64;

use super::template::KeyTemplate;
use super::topics;
use super::topics::Selector;
use crate::config::projection::ProjectionSettings;

/// The settings that decide a projection's keys. If one changes, the projection has other keys.
#[derive(Debug, Clone)]
pub(crate) struct Identity {
    projection: String,
    namespace: String,
    /// The entity's name, which may hold `{table}` and `{schema}`.
    entity: String,
    attribute: Option<String>,
    /// The template, as it was written.
    key: Option<String>,
    pub template: Option<KeyTemplate>,
    /// The attributes that other projections keep. Their keys can have the same prefix as this
    /// projection's keys.
    neighbours: Vec<Attribute>,
}

#[derive(Debug, Clone)]
struct Attribute {
    /// Matches the `{namespace}:{entity}` of each entity that has it.
    paths: Regex,
    name: String,
}

impl Identity {
    /// Creates the identity. An error is about the setting `key`.
    pub(crate) fn new(
        projection: &str,
        settings: &ProjectionSettings,
        topics: &Selector,
    ) -> Result<Self, String> {
        let default_entity = if topics.has_patterns() { "{table}" } else { projection };
        Ok(Self {
            projection: projection.to_owned(),
            namespace: settings.namespace.clone(),
            entity: settings.entity.clone().unwrap_or_else(|| default_entity.to_owned()),
            attribute: settings.attribute.clone(),
            key: settings.key.clone(),
            template: settings.key.as_deref().map(KeyTemplate::new).transpose()?,
            neighbours: Vec::new(),
        })
    }

    /// Registers the attribute of another projection of the same configuration, if it has one.
    pub(crate) fn meet(&mut self, other: &Self) -> Result<()> {
        if let Some(name) = other.attribute.clone().filter(|_| self.can_hold_attributes()) {
            let path = regex_lite::escape(&format!("{}:{}", other.namespace, other.entity));
            let path = path.replace(r"\{table\}", ".+").replace(r"\{schema\}", ".+");
            self.neighbours.push(Attribute { paths: Regex::new(&format!("^{path}$"))?, name });
        }
        Ok(())
    }

    /// Whether the keys of an attribute can begin as this projection's keys do.
    pub(crate) fn can_hold_attributes(&self) -> bool {
        self.attribute.is_none() && self.template.is_none()
    }

    /// The entity as it is configured, with its `{table}` and `{schema}`.
    pub(crate) fn entity(&self) -> &str {
        &self.entity
    }

    /// The entity, unless each table has its own.
    pub(crate) fn only_entity(&self) -> Option<&str> {
        Some(self.entity.as_str()).filter(|entity| topics::entity(entity, "") == *entity)
    }

    pub(crate) fn entity_of(&self, topic: &str) -> String {
        topics::entity(&self.entity, topic)
    }

    /// Whether a change of `topic` that names `entity` is one of this projection's.
    pub(crate) fn takes_entity(&self, entity: &str, topic: &str) -> Result<bool, DecodeError> {
        if entity.is_empty() || entity == self.entity_of(topic) {
            return Ok(true);
        }
        if self.only_entity().is_some() {
            return Ok(false);
        }
        Err(DecodeError::bad(format_args!(
            "its change names the entity {entity:?}, but this projection takes the entity from the \
             topic's name; give each entity a projection of its own, with entity = {entity:?}"
        )))
    }

    /// The XXH3 hash of the JSON array of namespace, entity, attribute and key template.
    ///
    /// A commit carries it. A checkpoint counts only for the keys that the commit was made for.
    pub(crate) fn digest(&self) -> u64 {
        let parts = serde_json::json!([self.namespace, self.entity, self.attribute, self.key]);
        xxh3_64(parts.to_string().as_bytes())
    }

    /// Returns the name under which the checkpoints of `group` are stored.
    pub(crate) fn checkpoint_name(&self, group: &str) -> String {
        let name = format!("{group}:{}:{}", self.namespace, self.entity);
        match &self.key {
            Some(template) => format!("{name}:{template}"),
            None => name,
        }
    }

    pub(crate) fn keyspace(&self, entity: &str, version: u32) -> Result<Keyspace> {
        let keyspace = self.plain_keyspace(entity, version)?;
        let Some((template, text)) = self.template.as_ref().zip(self.key.as_ref()) else {
            return Ok(keyspace);
        };
        // Several templates can have one namespace and entity, and each needs its own bookkeeping.
        let suffix = format!("@{:016x}", xxh3_64(text.as_bytes()));
        Ok(keyspace.with_template(&template.text(entity))?.with_bookkeeping_suffix(&suffix))
    }

    /// Whether [`Self::keyspace_of`] finds the keyspace of each of the projection's keys.
    pub(crate) fn keys_show_keyspace(&self) -> bool {
        self.template.is_none() || self.only_entity().is_some()
    }

    /// The keyspace of one of the projection's keys. A template has only the key version `newest`.
    pub(crate) fn keyspace_of(&self, key: &str, newest: u32) -> Option<Keyspace> {
        if self.template.is_some() {
            return self.keyspace(self.only_entity()?, newest).ok();
        }
        let ParsedKey { path, version, .. } = Keyspace::parse(key)?;
        self.keyspace(path.strip_prefix(&self.namespace)?.strip_prefix(':')?, version).ok()
    }

    /// The keyspace that `entity` would have without a template.
    pub(crate) fn plain_keyspace(&self, entity: &str, version: u32) -> Result<Keyspace> {
        let keyspace = Keyspace::new(&self.namespace, entity, version)?;
        Ok(match &self.attribute {
            Some(attribute) => keyspace.attribute(attribute)?,
            None => keyspace,
        })
    }

    /// Returns the keyspace under which the metadata of the whole projection is kept, for all of
    /// its entities.
    pub(crate) fn own_keyspace(&self, version: u32) -> Result<Keyspace> {
        if self.only_entity().is_some() {
            return self.keyspace(&self.entity, version);
        }
        // Several projections of one namespace can have the entity `{table}`.
        let name = xxh3_64(self.projection.as_bytes());
        self.keyspace(&format!("{}@{name:016x}", self.entity), version)
    }

    /// Whether `key` is in `keyspace`, and is no key of another projection of the configuration.
    pub(crate) fn owns(&self, keyspace: &Keyspace, key: &str) -> bool {
        let Some(id) = key.strip_prefix(keyspace.prefix()) else { return false };
        if let Some(template) = &self.template {
            return id.ends_with(template.suffix());
        }
        !self.neighbours.iter().any(|attribute| {
            begins_with_attribute(id, &attribute.name) && attribute.paths.is_match(keyspace.path())
        })
    }

    /// Appends the key of `id`.
    pub(crate) fn push_key(
        &self,
        keyspace: &Keyspace,
        id: &str,
        out: &mut String,
    ) -> Result<(), DecodeError> {
        let start = out.len();
        out.push_str(keyspace.prefix());
        match &self.template {
            Some(template) => template.push(id, out)?,
            None => out.push_str(id),
        }
        if Keyspace::is_bookkeeping(&out[start..]) {
            return Err(DecodeError::bad(
                "key: it would begin with ifnewer:, which is kept for bookkeeping",
            ));
        }
        if !self.neighbours.is_empty() && !self.owns(keyspace, &out[start..]) {
            return Err(DecodeError::bad(
                "its id begins with the name of an attribute and a colon, as that attribute's \
                 keys do",
            ));
        }
        Ok(())
    }
}

/// Whether `id`, which follows an entity's prefix, is that of a key of `attribute`.
pub(crate) fn begins_with_attribute(id: &str, attribute: &str) -> bool {
    id.strip_prefix(attribute).is_some_and(|rest| rest.starts_with(':'))
}
