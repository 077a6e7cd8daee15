//! The connector for events that say their own id and version.

mod field;
mod preset;
mod view;

use ifnewer_store::{IdBuilder, Number, Version};
use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::Deserialize;

use self::field::Field;
use self::preset::Preset;
use self::view::View;
use crate::{
    Action, Change, Connector, DecodeError, Document, Emit, List, Merge, Reader, Record, Registry,
    Side, Span, VersionPart, json, push_id_part, push_key,
};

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
    key_schema: Option<String>,
    /// The same for values.
    value_schema: Option<String>,
}

/// Reads events that carry an entity's whole state, or a patch for it.
pub struct Events {
    rules: Rules,
    keys: Reader,
    values: Reader,
    id: IdBuilder,
    unwrapped: String,
    converted: String,
}

struct Rules {
    preset: Option<Preset>,
    id: Vec<Field>,
    version: Vec<Field>,
    value: Field,
    delete: Option<(Field, Vec<String>)>,
    patch: bool,
    consecutive_from: Option<i64>,
    max_future: SignedDuration,
    reads_key: bool,
}

impl Events {
    /// An error begins with the setting that it is about.
    pub fn new(settings: EventSettings, registry: &Registry) -> Result<Self, String> {
        let reader = |side, name, file: &Option<String>| match file {
            Some(file) => {
                Reader::with_schema(side, file).map_err(|error| format!("{name}: {error}"))
            }
            None => Ok(Reader::new(side, registry.clone())),
        };
        let keys = reader(Side::Key, "key_schema", &settings.key_schema)?;
        let values = reader(Side::Value, "value_schema", &settings.value_schema)?;
        let (id, unwrapped, converted) = Default::default();
        Ok(Self { rules: Rules::new(settings)?, keys, values, id, unwrapped, converted })
    }
}

impl Rules {
    fn new(settings: EventSettings) -> Result<Self, String> {
        let EventSettings { preset, patch, consecutive_from, .. } = settings;
        let (id, version) = Preset::defaults(preset);
        let id = settings.id.map_or(vec![id], |List(fields)| fields);
        let version = settings.version.map_or(vec![version], |List(fields)| fields);
        let value = settings.value.unwrap_or(Field::Value(Vec::new()));
        let is_by_offset = version == [Field::Offset];
        let fault = if id.is_empty() {
            Some("id: name at least one field".into())
        } else if !(1..=Number::MAX_PARTS).contains(&version.len()) {
            Some(format!("version: name from 1 to {} fields", Number::MAX_PARTS))
        } else if settings.delete_values.is_some() && settings.delete_when.is_none() {
            Some("delete_values: set delete_when too".into())
        } else if consecutive_from.is_some()
            && (!patch || matches!(version.last(), Some(Field::Offset | Field::Timestamp)))
        {
            Some("consecutive_from: it needs patch = true, and a version that ends in the event's sequence number".into())
        } else if patch && is_by_offset && preset == Some(Preset::Outbox) {
            Some("version: Debezium can send an outbox event twice, so patches need a version of their own".into())
        } else {
            None
        };
        let marks = settings
            .delete_values
            .map_or_else(|| vec!["true".into(), "1".into()], |List(values)| values);
        let delete = settings.delete_when.map(|field| (field, marks));
        let fields = || {
            id.iter().chain(&version).chain([&value]).chain(delete.iter().map(|(field, _)| field))
        };
        if preset != Some(Preset::Cloudevents)
            && fields().any(|field| matches!(field, Field::Attribute(_)))
        {
            return Err("preset: ce.… fields need preset = \"cloudevents\"".into());
        }
        let reads_key = fields().any(|field| matches!(field, Field::Key(_)));
        let max_future =
            settings.max_future.map_or(Ok(SignedDuration::from_hours(1)), |span| span.0.try_into());
        let max_future = max_future.unwrap_or(SignedDuration::MAX);
        fault.map_or(
            Ok(Self {
                preset,
                id,
                version,
                value,
                delete,
                patch,
                consecutive_from,
                max_future,
                reads_key,
            }),
            Err,
        )
    }

    fn id(&self, view: &View<'_>, id: &mut IdBuilder) -> Result<(), DecodeError> {
        for field in &self.id {
            let found = view.require("id", field)?;
            match field {
                Field::Key(path) if path.is_empty() => {
                    let key = Document { text: &found.json, schema: found.kind };
                    push_key(id, key, |id, column, value| {
                        push_id_part(id, value, key.schema.member(column))
                    })?;
                }
                _ => push_id_part(id, &found.json, found.kind)?,
            }
        }
        Ok(())
    }

    fn version(&self, view: &View<'_>) -> Result<Version, DecodeError> {
        if self.version == [Field::Offset] {
            return Ok(view.record.place().into());
        }
        let mut parts = [0; Number::MAX_PARTS];
        for (part, field) in parts.iter_mut().zip(&self.version) {
            let found = view.require("version", field)?;
            let read = VersionPart::read(&found.json, found.kind)
                .and_then(|part| self.number(field, part));
            *part = read.map_err(|error| error.within(format_args!("version {field}")))?;
        }
        Ok(Number::new(&parts[..self.version.len()]).unwrap_or(0.into()).into())
    }

    /// A time counts in nanoseconds, as events can be closer than a microsecond.
    fn number(&self, field: &Field, part: VersionPart) -> Result<i64, DecodeError> {
        let time = match (field, part) {
            (Field::Timestamp, VersionPart::Count(millis)) => {
                Timestamp::from_millisecond(millis).unwrap_or(Timestamp::MAX)
            }
            (_, VersionPart::Count(count)) => return Ok(count),
            (_, VersionPart::Time(time)) => time,
        };
        if time.duration_since(Timestamp::now()) > self.max_future {
            return Err(DecodeError::bad(format_args!(
                "it is over {:#} in the future (max_future), and would freeze its key until then",
                self.max_future
            )));
        }
        Ok(time.as_nanosecond().clamp(i64::MIN.into(), i64::MAX.into()) as i64)
    }

    fn is_delete(&self, view: &View<'_>) -> Result<bool, DecodeError> {
        let Some((field, marks)) = &self.delete else { return Ok(false) };
        let Some(found) = view.get(field)? else { return Ok(false) };
        let text = json::unquoted(&found.json)?;
        Ok(marks.iter().any(|mark| *mark == text))
    }
}

impl Connector for Events {
    fn decode(&mut self, record: &Record<'_>, emit: &mut Emit<'_>) -> Result<(), DecodeError> {
        let Self { rules, id, unwrapped, converted, .. } = self;
        let key = if rules.reads_key { self.keys.read(record)? } else { None };
        let view = View::new(record, key, self.values.read(record)?, rules.preset, unwrapped)?;
        rules.id(&view, id.clear())?;
        let version = rules.version(&view)?;

        // A null from the outbox router that has a schema is an event without a payload.
        let is_null = record.value.is_none() || view.is_null() && rules.preset.is_none();
        if is_null || rules.is_delete(&view)? {
            emit(Change::delete(id.as_str(), version));
            return Ok(());
        }
        let found = view.require("value", &rules.value)?;
        let value = Preset::payload(rules.preset, &found, converted)?;
        let action =
            if rules.patch { Action::Merge(Merge::Patch, value) } else { Action::Put(value) };
        let needs_predecessor = match (version, rules.consecutive_from) {
            (Version::Number(number), Some(first)) => {
                number.parts().last().is_some_and(|&last| last > first)
            }
            _ => false,
        };
        emit(Change { needs_predecessor, ..Change::new(id.as_str(), version, action) });
        Ok(())
    }

    fn merges(&self) -> bool {
        self.rules.patch
    }

    fn key_is_id(&self) -> bool {
        self.rules.id.iter().all(|field| matches!(field, Field::Key(_)))
    }

    fn folds(&self) -> bool {
        self.rules.patch
    }
}
