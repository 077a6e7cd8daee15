//! The connectors that a configuration can name.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use ifnewer_connectors::{Connector, Debezium, Events, Registry};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::config::{Section, advice};

/// Makes a projection's connector, once for each thread that needs one.
pub(crate) type Factory = Arc<dyn Fn() -> Result<Box<dyn Connector>> + Send + Sync>;

type Binder = Box<dyn Fn(Section, &[&str], Registry) -> Result<Factory> + Send + Sync>;

/// Connectors by the name that `connector = "…"` gives. The default has the built-in ones.
pub struct Connectors(BTreeMap<String, Binder>);

impl Default for Connectors {
    fn default() -> Self {
        Self(BTreeMap::new())
            .with("debezium", |settings, registry| Ok(Debezium::new(settings, registry)))
            .with("events", Events::new)
    }
}

impl Connectors {
    /// Adds a connector that has no settings, such as a function. Each thread gets a clone.
    pub fn with_fn(self, name: &str, connector: impl Connector + Clone + Sync + 'static) -> Self {
        #[derive(Clone, Deserialize)]
        #[serde(deny_unknown_fields)]
        struct NoSettings {}
        self.with(name, move |NoSettings {}, _| Ok(connector.clone()))
    }

    /// Adds a connector that has settings of its own.
    ///
    /// `Settings` is read from what is left of the projection's table, and should deny unknown
    /// fields. An error from `make` that begins with `setting: ` is reported against that setting.
    pub fn with<Settings, C>(
        mut self,
        name: &str,
        make: impl Fn(Settings, &Registry) -> Result<C, String> + Send + Sync + 'static,
    ) -> Self
    where
        Settings: DeserializeOwned + Clone + Send + Sync + 'static,
        C: Connector + 'static,
    {
        let make = Arc::new(make);
        let bind = move |section: Section, neighbours: &[&str], registry: Registry| {
            let (settings, make) = (section.read::<Settings>(neighbours)?, make.clone());
            let factory: Factory = Arc::new(move || match make(settings.clone(), &registry) {
                Ok(connector) => Ok(Box::new(connector)),
                Err(message) => Err(section.fault_from("", message)),
            });
            factory().map(|_| factory)
        };
        self.0.insert(name.to_owned(), Box::new(bind));
        self
    }

    /// `own` holds the settings that are not among the projection's `common` ones.
    pub(crate) fn bind(
        &self,
        name: &str,
        own: Section,
        common: &[&str],
        registry: &Registry,
    ) -> Option<Result<Factory>> {
        Some(self.0.get(name)?(own, common, registry.clone()))
    }

    pub(crate) fn advice(&self, typed: &str) -> String {
        advice(typed, self.0.keys().map(String::as_str))
    }
}
