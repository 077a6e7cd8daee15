//! The connectors that a configuration can name.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use ifnewer_connectors::{BuiltInVisitor, Connector, Registry, SettingError, visit_built_in};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::config::section::{Section, advice};

/// Makes a projection's connector, once for each thread that needs one.
pub(crate) type Factory = Arc<dyn Fn() -> Result<Box<dyn Connector>> + Send + Sync>;

type Binder = Box<dyn Fn(Section, &[&str], Registry) -> Result<Factory> + Send + Sync>;

/// Connectors by the name that `connector = "…"` gives. The default has the built-in ones.
pub struct Connectors(BTreeMap<String, Binder>);

impl Default for Connectors {
    fn default() -> Self {
        let mut connectors = Self(BTreeMap::new());
        visit_built_in(&mut connectors);
        connectors
    }
}

impl BuiltInVisitor for Connectors {
    fn visit<Settings, C>(
        &mut self,
        name: &'static str,
        new: fn(Settings, &Registry) -> Result<C, SettingError>,
    ) where
        Settings: DeserializeOwned + Clone + Send + Sync + 'static,
        C: Connector + 'static,
    {
        self.insert(name, new);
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
        self.insert(name, move |settings, registry| {
            make(settings, registry).map_err(SettingError::from)
        });
        self
    }

    fn insert<Settings, C>(
        &mut self,
        name: &str,
        make: impl Fn(Settings, &Registry) -> Result<C, SettingError> + Send + Sync + 'static,
    ) where
        Settings: DeserializeOwned + Clone + Send + Sync + 'static,
        C: Connector + 'static,
    {
        let make = Arc::new(make);
        let bind = move |section: Section, neighbours: &[&str], registry: Registry| {
            let settings = section.read::<Settings>(neighbours)?;
            let make = make.clone();
            let factory: Factory = Arc::new(move || match make(settings.clone(), &registry) {
                Ok(connector) => Ok(Box::new(connector)),
                Err(error) => Err(section.fault(&error.setting, error.problem)),
            });
            factory().map(|_| factory)
        };
        self.0.insert(name.to_owned(), Box::new(bind));
    }

    /// Binds the connector `name` to its settings, or returns `None` if there is no such connector.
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
