//! The connector for Debezium's change events.

mod event;
mod flattened;
mod identity;
mod mongo;
mod placeholder;
mod row;
mod source;
mod stencil;
mod version_column;

use std::sync::Arc;

use ifnewer_store::{Position, Version};
use schemars::JsonSchema;
use serde::Deserialize;

use self::event::{Event, Op};
use self::identity::Identity;
use self::row::Rows;
use self::stencil::Stencil;
use crate::{
    Action, Change, Columns, Connector, DecodeError, Emit, Merge, Reader, Record, Registry, Side,
    Type, Values,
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
    /// The types of columns, where there is no schema or it is to be overruled.
    pub types: Columns,
    /// Debezium's `unavailable.value.placeholder`, if that was changed.
    pub placeholder: Option<String>,
    /// Declares that MongoDB updates carry whole documents, so that one without is of a document
    /// that is gone by now. Otherwise such an update is applied to the stored document.
    pub full_documents: bool,
}

impl DebeziumSettings {
    fn type_of<'a>(&'a self, column: &str, row: &'a Type) -> &'a Type {
        self.types.get(column).unwrap_or_else(|| row.member(column))
    }
}

/// Reads the envelope and the flattened rows of `ExtractNewRecordState`, from any database.
pub struct Debezium {
    values: Reader,
    stencil: Stencil,
    changes: Changes,
}

/// Everything but the value's reader, which an event borrows from.
struct Changes {
    settings: Arc<DebeziumSettings>,
    identity: Identity,
    rows: Rows,
}

impl Debezium {
    /// A connector that finds Avro schemas in `registry`.
    pub fn new(settings: DebeziumSettings, registry: &Registry) -> Self {
        let settings = Arc::new(settings);
        let identity = Identity::new(settings.clone(), Reader::new(Side::Key, registry.clone()));
        let changes = Changes { identity, rows: Rows::new(settings.clone()), settings };
        Self {
            values: Reader::new(Side::Value, registry.clone()),
            stencil: Stencil::default(),
            changes,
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
        let event = match self.values.read(record)? {
            Some(value) => Event::read(record, value, &mut self.stencil)?,
            None => Some(flattened::null(record)),
        };
        event.map_or(Ok(()), |event| self.changes.emit(record, &event, emit))
    }

    fn fold(&mut self, state: Option<&str>, event: &str) -> Result<Option<String>, DecodeError> {
        mongo::apply_update(state, event, self.changes.settings.values).map(Some)
    }
}

impl Changes {
    fn emit(
        &mut self,
        record: &Record<'_>,
        event: &Event<'_>,
        emit: &mut Emit<'_>,
    ) -> Result<(), DecodeError> {
        let place = event.place(record);
        if event.op == Op::Truncate {
            self.identity.check_one_table(record, event)?;
            emit(Change::new("", place, Action::Truncate { sent_us: event.sent_us }));
            return Ok(());
        }
        let Some(ids) = self.identity.read(record, event)? else { return Ok(()) };

        let action = match (event.op, event.after) {
            (Op::Null, _) if place.position() == Position::None => Action::Null,
            (Op::Null | Op::Delete, _) => Action::Delete,
            (_, Some(after)) => self.rows.read(after, event)?,
            (_, None) => match event.update {
                Some(_) if self.settings.full_documents => return Ok(()),
                Some(update) => Action::Merge(Merge::Fold, update),
                // MongoDB looks the document up later. If it is gone by then, its delete follows.
                None if event.source.is_mongo() && event.op == Op::Update => return Ok(()),
                None => return Err(DecodeError::bad("the change event has no \"after\" row")),
            },
        };
        let mut change = |id, action: Action<'_>| {
            let (version, origin) = match &self.settings.version {
                None => (Version::Change(place), None),
                Some(column) => {
                    let kind = self.settings.type_of(column, event.row_type);
                    (version_column::read(column, kind, event, action)?.into(), Some(place))
                }
            };
            emit(Change { origin, ..Change::new(id, version, action) });
            Ok::<_, DecodeError>(())
        };
        if let Some(former) = ids.former {
            change(former, Action::Delete)?;
        }
        change(ids.current, action)?;
        if let Some(edge) = event.snapshot_edge() {
            emit(Change::new("", place, Action::Snapshot(edge)));
        }
        Ok(())
    }
}
