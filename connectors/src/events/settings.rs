//! The settings of the events connector, as they are written and after they are checked.

use ifnewer_core::Number;
use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::Deserialize;

use super::field::Field;
use super::preset::Preset;
use crate::{List, SettingError, Span};

/// Where an event's parts are. A field is `key`, `value`, either with `.member`s after it,
/// `header.NAME`, `ce.ATTRIBUTE`, `kafka.timestamp` or `kafka.offset`.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EventSettings {
    /// A known shape of event, which brings its own defaults.
    preset: Option<Preset>,
    /// The field or fields that make the id. The default is `key`.
    id: Option<List<Field>>,
    /// The field or fields that order an id's events. The default is `kafka.offset`.
    version: Option<List<Field>>,
    /// The field to store. The default is `value`.
    value: Option<Field>,
    /// The field that marks a delete. A null value is always one.
    delete_when: Option<Field>,
    /// The values of `delete_when` that mean a delete. The default is `true` and `1`.
    delete_values: Option<List<String>>,
    /// The value is a JSON merge patch for the stored state, not the whole state.
    patch: bool,
    /// The number of an id's first patch. Setting it declares that the version's last part counts
    /// up by one, and makes a gap a bad record.
    consecutive_from: Option<i64>,
    /// How far ahead of this machine's clock a version's time may be. The default is one hour.
    max_future: Option<Span>,
    /// An `.avsc` file, or `FILE.proto#Message`, to read keys with instead of a registry.
    pub(super) key_schema: Option<String>,
    /// A schema file to read values with, written like `key_schema`.
    pub(super) value_schema: Option<String>,
    /// Whether keys are the binary integers of `LongSerializer` or `IntegerSerializer`. By default
    /// each key's bytes decide.
    pub(super) integer_keys: Option<bool>,
}

/// The checked settings, with every default filled in.
pub(super) struct Rules {
    pub preset: Option<Preset>,
    pub id: Vec<Field>,
    pub version: Vec<Field>,
    pub value: Field,
    /// The field that marks a delete, and the values of it that mean one.
    pub delete: Option<(Field, Vec<String>)>,
    pub patch: bool,
    pub consecutive_from: Option<i64>,
    pub max_future: SignedDuration,
    /// Whether any field is in the record's key.
    pub reads_key: bool,
    /// Whether every field of the id is in the record's key.
    pub key_is_id: bool,
    pub guesses_integer_keys: bool,
    /// No setting says what the values look like, so they may not be what the user expects.
    pub has_default_shape: bool,
}

impl Rules {
    pub(super) fn new(settings: EventSettings) -> Result<Self, SettingError> {
        let EventSettings { preset, patch, consecutive_from, .. } = settings;
        let has_default_shape = preset.is_none()
            && settings.id.is_none()
            && settings.version.is_none()
            && settings.value.is_none()
            && settings.delete_when.is_none();
        let (default_id, default_version) = Preset::defaults(preset);
        let id = settings.id.map_or(vec![default_id], |List(fields)| fields);
        let version = settings.version.map_or(vec![default_version], |List(fields)| fields);
        let value = settings.value.unwrap_or(Field::Value(Vec::new()));
        let mut fields: Vec<&Field> = id.iter().chain(&version).collect();
        fields.push(&value);
        fields.extend(&settings.delete_when);

        let reads_attribute = fields.iter().any(|field| matches!(field, Field::Attribute(_)));
        if reads_attribute && preset != Some(Preset::Cloudevents) {
            return Err(SettingError::new("preset", "ce.… fields need preset = \"cloudevents\""));
        }
        if id.is_empty() {
            return Err(SettingError::new("id", "name at least one field"));
        }
        if !(1..=Number::MAX_PARTS).contains(&version.len()) {
            let problem = format!("name from 1 to {} fields", Number::MAX_PARTS);
            return Err(SettingError::new("version", problem));
        }
        if settings.delete_values.is_some() && settings.delete_when.is_none() {
            return Err(SettingError::new("delete_values", "set delete_when too"));
        }
        let ends_in_sequence = !matches!(version.last(), Some(Field::Offset | Field::Timestamp));
        if consecutive_from.is_some() && !(patch && ends_in_sequence) {
            return Err(SettingError::new(
                "consecutive_from",
                "it needs patch = true, and a version that ends in the event's sequence number",
            ));
        }
        if patch && version == [Field::Offset] && preset == Some(Preset::Outbox) {
            return Err(SettingError::new(
                "version",
                "Debezium can send an outbox event twice, so patches need a version of their own",
            ));
        }

        let reads_key = fields.iter().any(|field| matches!(field, Field::Key(_)));
        let key_is_id = id.iter().all(|field| matches!(field, Field::Key(_)));
        let delete_values = match settings.delete_values {
            Some(List(values)) => values,
            None => vec!["true".into(), "1".into()],
        };
        let max_future = match settings.max_future {
            Some(Span(duration)) => duration.try_into().unwrap_or(SignedDuration::MAX),
            None => SignedDuration::from_hours(1),
        };
        Ok(Self {
            preset,
            id,
            version,
            value,
            delete: settings.delete_when.map(|field| (field, delete_values)),
            patch,
            consecutive_from,
            max_future,
            reads_key,
            key_is_id,
            guesses_integer_keys: settings.integer_keys.is_none(),
            has_default_shape,
        })
    }
}
