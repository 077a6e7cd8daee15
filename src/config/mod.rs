//! The configuration: a TOML or YAML file, overridden by the environment.

pub(crate) mod dead_letter_topics;
pub(crate) mod lifetime;
pub(crate) mod operating;
pub(crate) mod projection;
pub(crate) mod related;
mod schema;
pub(crate) mod section;
pub(crate) mod source;

use std::collections::BTreeMap;
use std::num::NonZero;
use std::path::Path;

use anyhow::{Result, ensure};
use ifnewer_connectors::{List, RegistrySettings, Secret};
use ifnewer_store::RedisOptions;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;

use self::operating::{HttpSettings, LogSettings};
use self::related::NamespaceSettings;
use self::section::Section;
use crate::runtime::error::Error;

/// A whole configuration, checked except for the settings of each connector.
pub struct Config {
    pub(crate) settings: Root,
    pub(crate) root: Section,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Root {
    pub kafka: Option<KafkaSettings>,
    pub redis: RedisOptions,
    #[serde(default)]
    pub registry: RegistrySettings,
    #[serde(default)]
    pub http: HttpSettings,
    #[serde(default)]
    pub log: LogSettings,
    /// How many threads decode for each projection. By default one less than the cores, at most 8.
    pub decode_threads: Option<NonZero<usize>>,
    /// The `key_version` of every projection that gets none from elsewhere. The default is 1.
    key_version: Option<List<u32>>,
    #[serde(default)]
    namespaces: BTreeMap<String, NamespaceSettings>,
    #[schemars(with = "BTreeMap<String, serde_json::Value>")]
    projections: BTreeMap<String, IgnoredAny>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct KafkaSettings {
    /// `host:port` of one or more brokers.
    pub brokers: List<String>,
    /// Each projection's group is this, a dot and the projection's name.
    pub group: String,
    /// Passed to librdkafka.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, serde_json::Value>")]
    pub properties: BTreeMap<String, Secret>,
}

impl Config {
    /// Reads `file`, and lets variables such as `IFNEWER_REDIS__URL` override it.
    pub fn load(file: &Path) -> Result<Self, Error> {
        source::read(file, std::env::vars_os()).and_then(Self::from_root).map_err(Error::config)
    }

    /// Reads TOML text, and nothing from the environment.
    pub fn from_toml(text: &str) -> Result<Self, Error> {
        let format = config::FileFormat::Toml;
        let root = source::parse(text, Path::new(""), format, "the configuration", []);
        root.and_then(Self::from_root).map_err(Error::config)
    }

    fn from_root(root: Section) -> Result<Self> {
        let settings: Root = root.read(&[])?;
        ensure!(
            !settings.projections.is_empty(),
            root.fault("projections", "add one, as [projections.NAME]")
        );
        if let Some(kafka) = &settings.kafka {
            ensure!(
                !kafka.brokers.is_empty(),
                root.fault("kafka.brokers", "name one, as host:port")
            );
            ensure!(!kafka.group.is_empty(), root.fault("kafka.group", "it must not be empty"));
        }
        Ok(Self { settings, root })
    }
}
