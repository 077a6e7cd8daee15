//! The connector for events that carry their own id and version.

mod field;
mod id;
mod parsed_record;
mod preset;
mod settings;

use ifnewer_core::{Number, Version};
use jiff::Timestamp;

use self::field::Field;
use self::id::Id;
use self::parsed_record::ParsedRecord;
use self::preset::Preset;
pub use self::settings::EventSettings;
use self::settings::Rules;
use crate::decoding::key::KeyForm;
use crate::decoding::topic_facts::FactsByTopic;
use crate::{
    Action, Advice, Capabilities, Change, Connector, DecodeError, Emit, Merge, Reader, Record,
    Registry, SettingError, Side, VersionKind, VersionPart, json,
};

/// Reads events that carry an entity's whole state, or a patch for it.
pub struct Events {
    rules: Rules,
    keys: Reader,
    values: Reader,
    id: Id,
    topics: FactsByTopic,
    unwrapped: String,
    converted: String,
}

impl Events {
    /// Checks the settings and reads the schema files. An error begins with the setting's name.
    pub fn new(settings: EventSettings, registry: &Registry) -> Result<Self, String> {
        let reader = |side, setting, file: &Option<String>| match file {
            Some(file) => {
                Reader::with_schema(side, file).map_err(|error| SettingError::new(setting, error))
            }
            None => Ok(Reader::new(side, registry.clone())),
        };
        let keys = reader(Side::Key, "key_schema", &settings.key_schema)?
            .with_integer_keys(settings.integer_keys);
        let values = reader(Side::Value, "value_schema", &settings.value_schema)?;
        Ok(Self {
            rules: Rules::new(settings)?,
            keys,
            values,
            id: Id::default(),
            topics: FactsByTopic::default(),
            unwrapped: String::new(),
            converted: String::new(),
        })
    }
}

impl Rules {
    fn version(&self, parsed: &ParsedRecord<'_>) -> Result<Version, DecodeError> {
        if self.version == [Field::Offset] {
            return Ok(parsed.record.place().into());
        }
        let mut parts = [0; Number::MAX_PARTS];
        for (part, field) in parts.iter_mut().zip(&self.version) {
            let found = parsed.require("version", field)?;
            let read = VersionPart::read(&found.json, found.kind)
                .and_then(|part| self.number(field, part));
            *part = read.map_err(|error| error.within(format_args!("version {field}")))?;
        }
        Ok(Number::new(&parts[..self.version.len()]).unwrap_or(0.into()).into())
    }

    /// Converts one part of a version. A time counts in nanoseconds, because two events can be less
    /// than a microsecond apart.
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

    fn is_delete(&self, parsed: &ParsedRecord<'_>) -> Result<bool, DecodeError> {
        let Some((field, marks)) = &self.delete else { return Ok(false) };
        let Some(found) = parsed.get(field)? else { return Ok(false) };
        let text = json::unquoted(&found.json)?;
        Ok(marks.iter().any(|mark| *mark == text))
    }
}

impl Connector for Events {
    fn decode(&mut self, record: &Record<'_>, emit: &mut Emit<'_>) -> Result<(), DecodeError> {
        let Self { rules, id, unwrapped, converted, .. } = self;
        let topic = self.topics.facts(record.topic);
        // If the id is in the value, only a tombstone needs the key, so the key may be unreadable.
        let is_key_useless = !rules.reads_key && topic.has_other_keys;
        let key = if is_key_useless { Ok(None) } else { self.keys.read(record) };
        let key = match key {
            Err(DecodeError::Bad(_)) if !rules.reads_key => {
                topic.has_other_keys = true;
                None
            }
            key => key?,
        };
        if let Some(key) = key.filter(|_| rules.key_is_id && rules.guesses_integer_keys) {
            match KeyForm::of(record, key) {
                KeyForm::Integer(_) => topic.has_integer_keys = true,
                KeyForm::Either(_) => topic.check_is_text()?,
                KeyForm::Other => {}
            }
        }
        let parsed =
            ParsedRecord::new(record, key, self.values.read(record)?, rules.preset, unwrapped)?;
        if rules.has_default_shape
            && let Some(tool) = parsed.change_event_of()
        {
            return Err(change_event(tool));
        }

        // If the outbox router sends a null with a schema, it is an event without a payload.
        let is_null = record.value.is_none() || parsed.is_null() && rules.preset.is_none();
        if is_null && !rules.key_is_id && !parsed.has_all(&rules.id)? {
            id.read_from_key(&rules.id, key, topic)?;
        } else {
            id.read(&rules.id, &parsed)?;
            if let Some(key) = key.filter(|_| !rules.key_is_id && !topic.has_other_keys) {
                topic.has_other_keys = !id.is_named_by(&rules.id, key);
            }
        }
        let key_fields = id.key_fields();
        if is_null && !parsed.has_all(&rules.version)? {
            emit(Change { key_fields, ..Change::delete_unversioned(id.as_str()) });
            return Ok(());
        }
        let version = rules.version(&parsed)?;
        if is_null || rules.is_delete(&parsed)? {
            emit(Change { key_fields, ..Change::delete(id.as_str(), version) });
            return Ok(());
        }
        let found = parsed.require("value", &rules.value)?;
        let value = Preset::payload(rules.preset, &found, converted)?;
        let action =
            if rules.patch { Action::Merge(Merge::Patch, value) } else { Action::Put(value) };
        let needs_predecessor = match (version, rules.consecutive_from) {
            (Version::Number(number), Some(first)) => {
                number.parts().last().is_some_and(|&last| last > first)
            }
            _ => false,
        };
        emit(Change { needs_predecessor, key_fields, ..Change::new(id.as_str(), version, action) });
        Ok(())
    }

    fn merges(&self) -> bool {
        self.rules.patch
    }

    fn key_is_id(&self) -> bool {
        self.rules.key_is_id
    }

    fn folds(&self) -> bool {
        self.rules.patch
    }

    fn capabilities(&self) -> Capabilities {
        let is_by_offset = self.rules.version == [Field::Offset];
        let version_kind = if is_by_offset { VersionKind::Log } else { VersionKind::Number };
        Capabilities {
            version_kind: Some(version_kind),
            can_fold_in_cache: true,
            ..Capabilities::default()
        }
    }

    fn advice(&self) -> Advice {
        Advice {
            resend_rows: "have the producer send every row again",
            missing_topic: "the producer may not have created the topic yet",
            name_key_order,
            ..Advice::default()
        }
    }
}

fn name_key_order(columns: &[&str]) -> String {
    let fields: Vec<_> = columns.iter().map(|column| format!("key.{column}")).collect();
    format!(
        "name the order with id = {fields:?}. If id names an object in the value, list its members \
         instead, and raise key_version"
    )
}

/// Refuses another tool's change event. It would be stored with its envelope, and its deletes would
/// delete nothing.
fn change_event(tool: &str) -> DecodeError {
    let remedy = if tool == "Debezium" {
        "set connector = \"debezium\""
    } else {
        "name the row with value, and its deletes with delete_when"
    };
    DecodeError::bad(format_args!(
        "it is a change event of {tool}, not an entity's state; {remedy}. To store such events \
         whole, set value = \"value\""
    ))
}
