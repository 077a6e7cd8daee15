//! The JSON Schema of the configuration, for editors.

use anyhow::Result;
use ifnewer_connectors::{BuiltInVisitor, MappingSettings, Registry, SettingError, visit_built_in};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::projection::{ENTITIES, ProjectionSettings, VERSIONS};
use super::{Config, Root};

impl Config {
    /// The JSON Schema of a configuration with the built-in connectors.
    pub fn json_schema() -> Value {
        let mut generator = SchemaSettings::draft07()
            .with(|settings| settings.inline_subschemas = true)
            .into_generator();
        let common = generator.subschema_for::<ProjectionSettings>().to_value();
        let mapping = generator.subschema_for::<MappingSettings>().to_value();
        let mut connectors = ConnectorSchemas { generator: &mut generator, schemas: Vec::new() };
        visit_built_in(&mut connectors);
        let projections = connectors.schemas.into_iter().map(|(name, own)| {
            let mut projection = common.clone();
            for (setting, schema) in [&mapping, &own]
                .into_iter()
                .filter_map(|part| part["properties"].as_object())
                .flatten()
            {
                projection["properties"][setting] = schema.clone();
            }
            projection["properties"][ENTITIES] = json!({
                "description": "More mapping for single entities, where each table is one.",
                "type": "object",
                "additionalProperties": mapping,
            });
            let mut version = mapping.clone();
            version["properties"][ENTITIES] = projection["properties"][ENTITIES].clone();
            projection["properties"][VERSIONS] = json!({
                "description": "More mapping for single key versions, by number.",
                "type": "object",
                "additionalProperties": version,
            });
            projection["properties"]["connector"] = json!({ "const": name });
            projection
        });
        let projections: Vec<_> = projections.collect();
        let mut root = generator.into_root_schema_for::<Root>().to_value();
        root["title"] = "ifnewer configuration".into();
        root["properties"]["projections"]["additionalProperties"] = json!({ "oneOf": projections });
        root
    }
}

/// Collects the schema of each built-in connector's own settings.
struct ConnectorSchemas<'a> {
    generator: &'a mut schemars::SchemaGenerator,
    schemas: Vec<(&'static str, Value)>,
}

impl BuiltInVisitor for ConnectorSchemas<'_> {
    fn visit<Settings: JsonSchema, C>(
        &mut self,
        name: &'static str,
        _: fn(Settings, &Registry) -> Result<C, SettingError>,
    ) {
        self.schemas.push((name, self.generator.subschema_for::<Settings>().to_value()));
    }
}
