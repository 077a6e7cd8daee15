//! The connector for Debezium's change events.

mod envelope_template;
mod event;
mod filter;
mod flattened;
mod id;
mod inspector;
mod metadata;
mod mongo;
mod parser;
mod recognition;
mod row;
mod signals;
mod source;
mod version_column;
mod whole_rows;

use std::sync::Arc;

use ifnewer_core::{Position, Version};
use schemars::JsonSchema;
use serde::Deserialize;

use self::event::{Event, Op};
use self::id::{IdReader, Key};
use self::inspector::DebeziumInspector;
use self::parser::EventParser;
use self::row::RowReader;
use self::row::left_out::Evidence;
use self::signals::DebeziumSignals;
use crate::decoding::topic_facts::FactsByTopic;
use crate::{
    Action, Advice, Capabilities, Change, Columns, Connector, Database, DecodeError, Emit,
    Inspector, Merge, Reader, Record, Registry, Side, Signals, Type, Values, VersionKind,
};

/// What a Debezium topic's records do not say themselves.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DebeziumSettings {
    /// The columns that make the id. By default it is the record's key.
    pub key_columns: Vec<String>,
    /// A column that rises with every change, to be the version instead of the place in the log.
    pub version: Option<String>,
    /// Whether columns are converted.
    pub values: Values,
    /// The types of columns, where there is no schema or it is to be overruled. A schema's
    /// scale or unit is never overruled.
    pub types: Columns,
    /// Debezium's `unavailable.value.placeholder`, if that was changed.
    pub placeholder: Option<String>,
    /// Declares that MongoDB updates carry whole documents, so that one without is of a document
    /// that is gone by now. Otherwise such an update is applied to the stored document.
    pub full_documents: bool,
    /// Declares that every update carries all columns, for a connector that is not known to.
    pub full_rows: bool,
    /// Declares that every delete carries the whole old row, even if its columns are empty.
    pub full_old_rows: bool,
    /// Declares that the values are flattened rows, even if they look like another tool's envelope.
    pub flattened: bool,
    /// Whether keys are the binary integers of `LongConverter` or `IntegerConverter`. By default
    /// each record shows it.
    pub integer_keys: Option<bool>,
}

impl DebeziumSettings {
    fn type_of<'a>(&'a self, column: &str, row: &'a Type) -> &'a Type {
        match self.types.get(column) {
            Some(_) => self.types.of(column, row.declared_member(column)),
            None => row.member(column),
        }
    }
}

/// Reads the envelope and the flattened rows of `ExtractNewRecordState`, from any database.
pub struct Debezium {
    registry: Registry,
    keys: Reader,
    values: Reader,
    parser: EventParser,
    emitter: ChangeEmitter,
}

/// Turns an event into changes. It is separate from the readers, because the event borrows from
/// them.
struct ChangeEmitter {
    settings: Arc<DebeziumSettings>,
    ids: IdReader,
    rows: RowReader,
    topics: FactsByTopic,
    table: String,
}

impl Debezium {
    /// A connector that finds Avro schemas in `registry`.
    pub fn new(settings: DebeziumSettings, registry: &Registry) -> Self {
        let settings = Arc::new(settings);
        Self {
            registry: registry.clone(),
            keys: Reader::new(Side::Key, registry.clone()).with_integer_keys(settings.integer_keys),
            values: Reader::new(Side::Value, registry.clone()),
            parser: EventParser::new(settings.clone()),
            emitter: ChangeEmitter {
                ids: IdReader::new(settings.clone()),
                rows: RowReader::new(settings.clone()),
                topics: FactsByTopic::default(),
                table: String::new(),
                settings,
            },
        }
    }
}

impl Default for Debezium {
    fn default() -> Self {
        Self::new(DebeziumSettings::default(), &Registry::default())
    }
}

impl Connector for Debezium {
    fn decode(&mut self, record: &Record<'_>, emit: &mut Emit<'_>) -> Result<(), DecodeError> {
        let value = self.values.read(record)?;
        let key = self.keys.read(record).map(|key| self.parser.unwrap_key(key?));
        let event = match value {
            Some(value) => self.parser.read(record, key.as_ref().ok().copied().flatten(), value)?,
            None => Some(flattened::null(record)),
        };
        match event {
            Some(event) => self.emitter.emit(record, key, &event, emit),
            None => Ok(()),
        }
    }

    fn fold(&mut self, state: Option<&str>, event: &str) -> Result<Option<String>, DecodeError> {
        mongo::apply_update(state, event, self.emitter.settings.values).map(Some)
    }

    fn capabilities(&self) -> Capabilities {
        let is_by_log = self.emitter.settings.version.is_none();
        let version_kind = if is_by_log { VersionKind::Log } else { VersionKind::Number };
        Capabilities {
            version_kind: Some(version_kind),
            is_ordered: is_by_log,
            topics_name_tables: true,
            ..Capabilities::default()
        }
    }

    fn advice(&self) -> Advice {
        Advice {
            resend_rows: "send Debezium's execute-snapshot signal",
            name_key_order: |columns| format!("name the order with key_columns = {columns:?}"),
            partitioned_table: Some(
                "run ALTER PUBLICATION dbz_publication SET (publish_via_partition_root = true) in \
                 PostgreSQL, with your publication.name if it is another",
            ),
            ..Advice::default()
        }
    }

    fn inspector(&self) -> Option<Box<dyn Inspector>> {
        let settings = self.emitter.settings.clone();
        Some(Box::new(DebeziumInspector::new(settings, self.registry.clone())))
    }

    fn signals(&self) -> Option<Box<dyn Signals>> {
        Some(Box::new(DebeziumSignals::new(self.emitter.settings.clone(), &self.registry)))
    }
}

impl ChangeEmitter {
    fn emit(
        &mut self,
        record: &Record<'_>,
        key: Key<'_>,
        event: &Event<'_>,
        emit: &mut Emit<'_>,
    ) -> Result<(), DecodeError> {
        let place = event.place(record);
        let table = event.source.table_name(&mut self.table);
        if event.op == Op::Truncate {
            let action = Action::Truncate { sent_us: event.sent_us };
            emit(Change { table, ..Change::new("", place, action) });
            return Ok(());
        }
        whole_rows::check(event, &self.settings)?;
        let topic = self.topics.facts(record.topic);
        if event.database != Database::Unknown {
            topic.database = event.database;
        }
        let readable_key = key.as_ref().ok().copied().flatten();
        let follows_no_delete =
            topic.deletes.note(record, matches!(event.op, Op::Delete | Op::Null));
        let ids = self.ids.read(record, key, event, topic)?;

        let change = |id, action| {
            let (version, origin) = match &self.settings.version {
                None => (Version::Change(place), None),
                Some(column) => {
                    let kind = self.settings.type_of(column, event.row_type);
                    let number = version_column::read(column, kind, event, action, topic.database)?;
                    (number.into(), Some(place))
                }
            };
            let key_fields = ids.key_fields;
            Ok::<_, DecodeError>(Change {
                origin,
                table,
                key_fields,
                ..Change::new(id, version, action)
            })
        };
        if let Some(former) = ids.former {
            emit(Change { has_new_id: true, ..change(former, Action::Delete)? });
        }
        if let Some(id) = ids.current {
            let action = match (event.op, event.after) {
                (Op::Null, _) if place.position() == Position::None => Action::Null,
                (Op::Null | Op::Delete, _) => Action::Delete,
                (_, Some(after)) => {
                    let evidence = Evidence { record, key: readable_key, event, follows_no_delete };
                    self.rows.read(after, &evidence)?
                }
                (_, None) => match event.update {
                    Some(_) if self.settings.full_documents => return Ok(()),
                    Some(update) => Action::Merge(Merge::Fold, update),
                    // Debezium looks the document up after the update. If it is gone by then, a
                    // delete event follows.
                    None if event.source.is_mongo() && event.op == Op::Update => return Ok(()),
                    None => return Err(DecodeError::bad("the change event has no \"after\" row")),
                },
            };
            // MySQL checks a unique key after each row, so two rows never share one. A change
            // without a position is not checked, because a repeat would look like a second row.
            let defers_keys =
                matches!(event.database, Database::Postgres | Database::Oracle | Database::Unknown);
            let may_share_key =
                ids.former.is_some() || defers_keys && event.follows_key_change(record);
            let needs_free_id = may_share_key && place.position() != Position::None;
            let has_new_id = event.precedes_key_change(record);
            emit(Change { needs_free_id, has_new_id, ..change(id, action)? });
        }
        if let Some(edge) = event.snapshot_edge() {
            emit(Change::new("", place, Action::Snapshot(edge)));
        }
        Ok(())
    }
}
