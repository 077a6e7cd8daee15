//! The configuration: a TOML or YAML file, overridden by the environment.

mod projection;
mod section;
mod source;
mod values;

use std::collections::BTreeMap;
use std::num::NonZero;
use std::path::Path;

use anyhow::{Result, ensure};
use ifnewer_connectors::{RegistrySettings, Secret};
use serde::Deserialize;
use serde::de::IgnoredAny;

pub(crate) use self::projection::{ProjectionSettings, TombstoneTtl};
pub(crate) use self::section::{Section, advice};
use self::values::List;

/// A whole configuration, checked except for the settings of each connector.
pub struct Config {
    pub(crate) kafka: Option<KafkaSettings>,
    pub(crate) redis: RedisSettings,
    pub(crate) registry: RegistrySettings,
    pub(crate) decode_threads: Option<NonZero<usize>>,
    pub(crate) root: Section,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Root {
    kafka: Option<KafkaSettings>,
    redis: RedisSettings,
    #[serde(default)]
    registry: RegistrySettings,
    decode_threads: Option<NonZero<usize>>,
    projections: BTreeMap<String, IgnoredAny>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct KafkaSettings {
    pub brokers: List<String>,
    /// Each projection's group is this, a dot and the projection's name.
    pub group: String,
    /// Passed to librdkafka.
    #[serde(default)]
    pub properties: BTreeMap<String, Secret>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RedisSettings {
    pub url: Secret,
}

impl Config {
    /// Reads `file`, and lets variables such as `IFNEWER_REDIS__URL` override it.
    pub fn load(file: &Path) -> Result<Self> {
        Self::from_root(source::read(file, std::env::vars_os())?)
    }

    /// Reads TOML text, and nothing from the environment.
    pub fn from_toml(text: &str) -> Result<Self> {
        Self::from_root(source::parse(text, config::FileFormat::Toml, "the configuration", [])?)
    }

    fn from_root(root: Section) -> Result<Self> {
        let Root { kafka, redis, registry, decode_threads, projections } = root.read(&[])?;
        ensure!(
            !projections.is_empty(),
            root.fault("projections", "add one, as [projections.NAME]")
        );
        if let Some(kafka) = &kafka {
            ensure!(
                !kafka.brokers.is_empty(),
                root.fault("kafka.brokers", "name one, as host:port")
            );
            ensure!(!kafka.group.is_empty(), root.fault("kafka.group", "it must not be empty"));
        }
        Ok(Self { kafka, redis, registry, decode_threads, root })
    }
}
