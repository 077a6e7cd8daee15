//! Tells the shapes of Debezium's records apart, and reads the envelope.

use ifnewer_store::{ChangeVersion, Position};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::flattened;
use super::source::{Field, Source, micros};
use super::stencil::Stencil;
use crate::{DecodeError, Document, Record, SnapshotEdge, Type, json};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Op {
    Read,
    Create,
    Update,
    Delete,
    Truncate,
    /// A null value.
    Null,
    /// A flattened row that does not say.
    Unknown,
}

impl Op {
    pub(super) fn parse(code: &str) -> Result<Self, DecodeError> {
        Ok(match code {
            "r" => Self::Read,
            "c" => Self::Create,
            "u" => Self::Update,
            "d" => Self::Delete,
            "t" => Self::Truncate,
            _ => return Err(DecodeError::bad("\"op\" is none of r, c, u, d, t and m")),
        })
    }
}

/// A change of a row, whichever shape it came in.
pub(super) struct Event<'a> {
    pub op: Op,
    pub before: Option<&'a str>,
    pub after: Option<&'a str>,
    /// MongoDB's `updateDescription`.
    pub update: Option<&'a str>,
    pub row_type: &'a Type,
    /// The row may hold `__` fields.
    pub is_flattened: bool,
    pub source: Source<'a>,
    /// The connector's clock, or 0.
    pub sent_us: i64,
}

/// A flattened row has its key's columns besides, so it never consists of these alone.
const ENVELOPE_MEMBERS: [&str; 9] = [
    "before",
    "after",
    "updateDescription",
    "source",
    "transaction",
    "op",
    "ts_ms",
    "ts_us",
    "ts_ns",
];

#[derive(Debug, Default, Deserialize)]
pub(super) struct Envelope<'a> {
    #[serde(borrow)]
    pub before: Option<&'a RawValue>,
    pub after: Option<&'a RawValue>,
    #[serde(rename = "updateDescription")]
    pub update: Option<&'a RawValue>,
    pub patch: Option<&'a RawValue>,
    #[serde(default)]
    pub source: Source<'a>,
    pub op: &'a str,
    #[serde(default)]
    pub ts_ms: Field<'a>,
    #[serde(default)]
    pub ts_us: Field<'a>,
}

impl<'a> Event<'a> {
    /// `None` for a heartbeat, a transaction boundary, a schema change or a message.
    pub(super) fn read(
        record: &Record<'a>,
        value: Document<'a>,
        stencil: &mut Stencil,
    ) -> Result<Option<Self>, DecodeError> {
        // Nearly always right, and then the text is read only once.
        if value.text.starts_with("{\"before\"")
            && let Some(envelope) = stencil.read(value.text)
            && envelope.source.has_connector()
        {
            return envelope.into_event(value.schema);
        }
        let members = json::all_members(value.text)
            .map_err(|error| error.within("the value is no Debezium envelope or flattened row"))?;
        let get =
            |wanted: &str| members.iter().find(|(name, _)| name == wanted).map(|(_, value)| *value);
        let has = |names: &[&str]| names.iter().all(|name| get(name).is_some());
        let is_object = |name| get(name).is_some_and(|value| value.starts_with('{'));
        let has_image = has(&["before"]) || has(&["after"]);
        let names_connector = || {
            get("source")
                .is_some_and(|source| matches!(json::member(source, "connector"), Ok(Some(_))))
        };

        let is_heartbeat =
            members.len() == 1 && has(&["ts_ms"]) && key_mentions(record, b"serverName");
        let is_boundary = has(&["status", "id", "event_count", "data_collections"]);
        if is_heartbeat || is_boundary || is_object("source") && has(&["ddl", "databaseName"]) {
            Ok(None)
        } else if has(&["specversion", "type", "source", "id"]) {
            Err(DecodeError::bad(
                "the CloudEvents shape of Debezium's CloudEventsConverter is not supported",
            ))
        } else if members.len() == 2 && has(&["schemaId", "payload"]) {
            Err(DecodeError::bad("Apicurio's ExtJsonConverter is not supported"))
        } else if (has_image || has(&["op"])) && names_connector()
            || has_image && members.iter().all(|(name, _)| ENVELOPE_MEMBERS.contains(&&**name))
        {
            let envelope = serde_json::from_str::<Envelope<'_>>(value.text);
            envelope
                .map_err(|error| DecodeError::from(error).within("the envelope"))?
                .into_event(value.schema)
        } else {
            flattened::row(record, value, &members).map(Some)
        }
    }

    /// The row that identifies the event: the new one, or the old one if there is none.
    pub(super) fn row(&self) -> Option<&'a str> {
        self.after.or(self.before)
    }

    pub(super) fn place(&self, record: &Record<'_>) -> ChangeVersion {
        let time = self.source.time_us();
        let position = match self.op {
            Op::Read => Position::Snapshot { sent_us: self.sent_us.try_into().unwrap_or(0) },
            // Without its time a position could belong to a database that was restored since, and
            // without its op to a snapshot row.
            _ if time.is_none() || self.op == Op::Unknown => Position::None,
            _ => self.source.position(),
        };
        record.place().with_source(time.unwrap_or(0), position)
    }

    /// Without the old row, PostgreSQL's connector sends the key and fills NOT NULL columns with
    /// their types' zeros. A real row can look the same.
    pub(super) fn before_is_filler(&self) -> Result<bool, DecodeError> {
        let is_postgres = self.source.connector.text() == Some("postgresql");
        let Some(before) = self.before.filter(|_| is_postgres) else { return Ok(false) };
        let (mut columns, mut filled) = (0, 0);
        json::members(before, |name, value| {
            if !(self.is_flattened && flattened::is_added(&name)) {
                let is_zero = matches!(value, "null" | "0" | "0.0" | "false" | "[]")
                    || matches!(value, r#""""# | r#""AA==""# | r#""{}""#)
                    || value.starts_with(r#""1970-01-01T00:00:00"#);
                columns += 1;
                filled += usize::from(!is_zero);
            }
            Ok(())
        })?;
        Ok(columns > 2 && filled <= 1)
    }

    pub(super) fn snapshot_edge(&self) -> Option<SnapshotEdge> {
        match self.source.snapshot.text().filter(|_| self.op == Op::Read)? {
            "first" | "first_in_data_collection" => Some(SnapshotEdge::First),
            "last" | "last_in_data_collection" => Some(SnapshotEdge::Last),
            _ => None,
        }
    }
}

/// A binary key has no names in it, and is given the benefit of the doubt.
fn key_mentions(record: &Record<'_>, name: &[u8]) -> bool {
    record.key.is_none_or(|key| !key.starts_with(b"{") || memchr::memmem::find(key, name).is_some())
}

impl<'a> Envelope<'a> {
    fn into_event(self, schema: &'a Type) -> Result<Option<Event<'a>>, DecodeError> {
        if self.op == "m" {
            return Ok(None);
        }
        if self.patch.is_some() {
            return Err(DecodeError::bad(
                "the patches of MongoDB's capture.mode=oplog are not supported",
            ));
        }
        let [before, after, update] =
            [self.before, self.after, self.update].map(|json| json.map(RawValue::get));
        Ok(Some(Event {
            op: Op::parse(self.op)?,
            before,
            after,
            update,
            row_type: schema.member("after"),
            is_flattened: false,
            source: self.source,
            sent_us: micros(self.ts_us, self.ts_ms).unwrap_or(0),
        }))
    }
}
