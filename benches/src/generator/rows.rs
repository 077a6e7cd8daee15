//! A table's columns, and the values that a revision of a row has in them.

use std::{fmt::Write, ops::Range, sync::LazyLock};

use base64::prelude::*;
use jiff::{Timestamp, civil::DateTime, tz::Offset};
use rand::{Rng, SeedableRng, distr::Alphanumeric, distr::SampleString, rngs::SmallRng};

use crate::workload::{Shape, Table};

const TOAST_BYTES: Range<usize> = 4_000..6_000;
const UNAVAILABLE: &str = "__debezium_unavailable_value";
/// The years 2020 to 2026, in microseconds.
const TIMES: Range<i64> = 1_577_836_800_000_000..1_798_761_600_000_000;
const MICROS_A_DAY: i64 = 86_400_000_000;

static ASCII: LazyLock<String> =
    LazyLock::new(|| Alphanumeric.sample_string(&mut SmallRng::seed_from_u64(0), 1 << 20));
static NON_ASCII: LazyLock<String> = LazyLock::new(|| {
    let scripts = ASCII.bytes().zip([0x400, 0x4e00, 0x1f400].into_iter().cycle());
    scripts.filter_map(|(byte, first)| char::from_u32(first + u32::from(byte))).collect()
});

/// Every value follows from these numbers, so the expected state of a million rows is small.
#[derive(Clone, Copy)]
pub struct Row {
    pub id: u32,
    pub revision: u32,
    /// The revision that last changed the `note` column. Markers have an empty note.
    pub note_revision: Option<u32>,
}

impl Row {
    pub fn new(id: u32, revision: u32) -> Self {
        Self { id, revision, note_revision: Some(revision) }
    }

    fn rng(&self, revision: u32) -> SmallRng {
        SmallRng::seed_from_u64(u64::from(self.id) << 32 | u64::from(revision))
    }
}

#[derive(Clone, Copy)]
enum Kind {
    Id,
    Revision,
    /// Text that pads the row to its size.
    Note,
    Bool,
    Int,
    Text(usize),
    Decimal,
    MicroTimestamp,
    Date,
    ZonedTimestamp,
    Json,
}

const UNTYPED: &[(&str, Kind)] = &[
    ("id", Kind::Id),
    ("in_stock", Kind::Bool),
    ("name", Kind::Text(16)),
    ("note", Kind::Note),
    ("owner", Kind::Int),
    ("price", Kind::Int),
    ("qty", Kind::Revision),
    ("sku", Kind::Text(10)),
    ("status", Kind::Text(6)),
    ("vendor", Kind::Text(8)),
];

const TYPED: &[(&str, Kind)] = &[
    ("id", Kind::Id),
    ("in_stock", Kind::Bool),
    ("made", Kind::MicroTimestamp),
    ("name", Kind::Text(8)),
    ("note", Kind::Note),
    ("price", Kind::Decimal),
    ("qty", Kind::Revision),
    ("seen", Kind::ZonedTimestamp),
    ("sold", Kind::Date),
    ("tags", Kind::Json),
];

static WIDE: LazyLock<Vec<(&str, Kind)>> = LazyLock::new(|| {
    let kinds = [Kind::Int, Kind::Text(8), Kind::Bool].into_iter().cycle();
    let more = (0..290).map(|number| &*format!("x{number:03}").leak()).zip(kinds);
    UNTYPED.iter().copied().chain(more).collect()
});

/// Whether the untyped table's column holds text.
pub fn is_text(column: &str) -> bool {
    UNTYPED.iter().any(|(name, kind)| *name == column && matches!(kind, Kind::Text(_) | Kind::Note))
}

impl Kind {
    /// The members of the column's Connect schema, but for its name.
    fn schema(self) -> String {
        let (wire, logical) = match self {
            Self::Id => return r#""type":"int32","optional":false"#.into(),
            Self::Revision | Self::Int => ("int64", None),
            Self::Note | Self::Text(_) => ("string", None),
            Self::Bool => ("boolean", None),
            Self::Decimal => ("bytes", Some("org.apache.kafka.connect.data.Decimal")),
            Self::MicroTimestamp => ("int64", Some("io.debezium.time.MicroTimestamp")),
            Self::Date => ("int32", Some("io.debezium.time.Date")),
            Self::ZonedTimestamp => ("string", Some("io.debezium.time.ZonedTimestamp")),
            Self::Json => ("string", Some("io.debezium.data.Json")),
        };
        let mut schema = format!(r#""type":"{wire}","optional":true"#);
        if let Some(name) = logical {
            schema += &format!(r#","name":"{name}","version":1"#);
        }
        if let Self::Decimal = self {
            schema += r#","parameters":{"scale":"3","connect.decimal.precision":"12"}"#;
        }
        schema
    }
}

#[derive(Clone, Copy)]
pub enum Cell {
    Null,
    Bool(bool),
    Int(i64),
    Text(&'static str),
    Thousandths(i32),
    Micros(i64),
    Days(i64),
    ZonedMicros(i64),
    Tag(&'static str),
}

/// How a row is shown.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// As Debezium's `after`.
    After,
    /// As the `before` of a delete under the default replica identity: the id, then nulls.
    Before,
    /// As it belongs in Redis.
    Stored,
}

pub struct Columns {
    columns: &'static [(&'static str, Kind)],
    note_bytes: Range<usize>,
    /// All text is cut from this.
    pool: &'static str,
}

impl Columns {
    pub fn new(shape: &Shape) -> Self {
        let columns = match shape.table {
            Table::Typed => TYPED,
            Table::Wide => &WIDE,
            _ => UNTYPED,
        };
        let pool = if shape.table == Table::NonAscii { &NON_ASCII } else { &ASCII };
        let mut this = Self { columns, note_bytes: TOAST_BYTES, pool };
        if shape.table != Table::Toast {
            let mut bare = String::new();
            let typical = Row { id: 500_000, revision: 100_000, note_revision: None };
            this.write_json(&mut bare, &typical, Form::After);
            let padding = shape.row_bytes.saturating_sub(bare.len());
            this.note_bytes = padding..padding + 1;
        }
        this
    }

    /// The items of `fields` in the row's Connect schema.
    pub fn schema(&self) -> String {
        let field = |(name, kind): &(_, Kind)| format!(r#"{{{},"field":"{name}"}}"#, kind.schema());
        self.columns.iter().map(field).collect::<Vec<_>>().join(",")
    }

    pub fn cells(&self, row: &Row, form: Form) -> impl Iterator<Item = (&'static str, Cell)> {
        let mut rng = row.rng(row.revision);
        self.columns.iter().map(move |&(name, kind)| {
            let cell = match kind {
                Kind::Id => Cell::Int(row.id.into()),
                _ if form == Form::Before => Cell::Null,
                Kind::Revision => Cell::Int(row.revision.into()),
                Kind::Note => Cell::Text(self.note(row, form)),
                Kind::Bool => Cell::Bool(rng.random()),
                Kind::Int => Cell::Int(rng.random_range(10_000..100_000)),
                Kind::Text(len) => Cell::Text(self.text(&mut rng, len)),
                // Four bytes are the shortest encoding of each number in this range.
                Kind::Decimal => Cell::Thousandths(rng.random_range(10_000_000..100_000_000)),
                Kind::MicroTimestamp => Cell::Micros(rng.random_range(TIMES)),
                Kind::Date => Cell::Days(rng.random_range(TIMES) / MICROS_A_DAY),
                // An odd number has no trailing zeros, and so only one spelling.
                Kind::ZonedTimestamp => Cell::ZonedMicros(rng.random_range(TIMES) | 1),
                Kind::Json => Cell::Tag(self.text(&mut rng, 4)),
            };
            (name, cell)
        })
    }

    fn note(&self, row: &Row, form: Form) -> &'static str {
        match row.note_revision {
            None => "",
            Some(revision) if revision != row.revision && form != Form::Stored => UNAVAILABLE,
            Some(revision) => {
                let mut rng = row.rng(!revision);
                let len = rng.random_range(self.note_bytes.clone());
                self.text(&mut rng, len)
            }
        }
    }

    /// About `len` bytes.
    fn text(&self, rng: &mut SmallRng, len: usize) -> &'static str {
        let start = rng.random_range(0..self.pool.len() - len);
        let [start, end] = [start, start + len].map(|at| self.pool.floor_char_boundary(at));
        &self.pool[start..end]
    }

    /// The row as it belongs in Redis.
    pub fn stored(&self, row: &Row) -> String {
        let mut json = String::with_capacity(self.note_bytes.end + 256);
        self.write_json(&mut json, row, Form::Stored);
        json
    }

    pub fn write_json(&self, out: &mut String, row: &Row, form: Form) {
        let mut opening = "{\"";
        for (name, cell) in self.cells(row, form) {
            out.extend([opening, name, "\":"]);
            opening = ",\"";
            match (cell, form) {
                (Cell::Null, _) => write!(out, "null"),
                (Cell::Bool(value), _) => write!(out, "{value}"),
                (Cell::Text(value), _) => write!(out, "\"{value}\""),
                (Cell::Thousandths(n), Form::Stored) => {
                    write!(out, "\"{}.{:03}\"", n / 1000, n % 1000)
                }
                (Cell::Thousandths(n), _) => {
                    write!(out, "\"{}\"", BASE64_STANDARD.encode(n.to_be_bytes()))
                }
                (Cell::Micros(n), Form::Stored) => write!(out, "\"{}\"", utc(n)),
                (Cell::Days(n), Form::Stored) => {
                    write!(out, "\"{}\"", utc(n * MICROS_A_DAY).date())
                }
                (Cell::Int(n) | Cell::Micros(n) | Cell::Days(n), _) => write!(out, "{n}"),
                (Cell::ZonedMicros(n), _) => write!(out, "\"{}Z\"", utc(n)),
                (Cell::Tag(tag), Form::Stored) => write!(out, r#"{{"a":"{tag}"}}"#),
                (Cell::Tag(tag), _) => write!(out, r#""{{\"a\": \"{tag}\"}}""#),
            }
            .expect("a String takes any text");
        }
        out.push('}');
    }
}

fn utc(micros: i64) -> DateTime {
    Offset::UTC.to_datetime(Timestamp::from_microsecond(micros).expect("a time of this century"))
}
