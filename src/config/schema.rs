//! The JSON Schema of the configuration, for editors.

use ifnewer_connectors::{DebeziumSettings, EventSettings, MappingSettings};
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::{Config, ProjectionSettings, Root};
use crate::projection::mappings::{ENTITIES, VERSIONS};

impl Config {
    /// The JSON Schema of a configuration with the built-in connectors.
    pub fn json_schema() -> Value {
        let mut generator = SchemaSettings::draft07()
            .with(|settings| settings.inline_subschemas = true)
            .into_generator();
        let common = generator.subschema_for::<ProjectionSettings>().to_value();
        let mapping = generator.subschema_for::<MappingSettings>().to_value();
        let connectors = [
            ("debezium", generator.subschema_for::<DebeziumSettings>().to_value()),
            ("events", generator.subschema_for::<EventSettings>().to_value()),
        ];
        let projections = connectors.map(|(name, own)| {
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
        let mut root = generator.into_root_schema_for::<Root>().to_value();
        root["title"] = "ifnewer configuration".into();
        root["properties"]["projections"]["additionalProperties"] = json!({ "oneOf": projections });
        root
    }
}
