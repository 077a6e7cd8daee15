//! The list of the built-in connectors.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::{Connector, Debezium, Events, Registry, SettingError};

/// Shows every built-in connector to `visitor`. A new connector needs one line here.
pub fn visit_built_in(visitor: &mut impl BuiltInVisitor) {
    visitor.visit("debezium", |settings, registry| Ok(Debezium::new(settings, registry)));
    visitor.visit("events", |settings, registry| Ok(Events::new(settings, registry)?));
}

/// Receives the built-in connectors one by one. They cannot be in an array, because each has its
/// own type of settings.
pub trait BuiltInVisitor {
    /// Receives a connector's name in the configuration, and its constructor. The type `Settings`
    /// gives the JSON Schema of its settings.
    fn visit<Settings, C>(
        &mut self,
        name: &'static str,
        new: fn(Settings, &Registry) -> Result<C, SettingError>,
    ) where
        Settings: DeserializeOwned + JsonSchema + Clone + Send + Sync + 'static,
        C: Connector + 'static;
}
