//! The catalogue of workloads: what is in the topic, where it is written and who takes part.

use serde::{Deserialize, Serialize};

use crate::contenders::Contender::{self, Connect, Fetch, Guard, Ifnewer, Plain, Quix, Redis};

/// The workloads on which the speed targets are judged.
pub const TARGETS: [&str; 5] =
    [UNIFORM, "uniform-1k", "uniform-20k", UNIFORM_INLINE, "uniform-1k-inline"];
pub const UNIFORM: &str = "uniform-200";
pub const UNIFORM_INLINE: &str = "uniform-200-inline";
pub const CLUSTER: &str = "cluster";
pub const FILLED: &str = "filled";
pub const REPLAY: &str = "replay";
pub const HUGE_ROWS: &str = "uniform-1m";
pub const TENTH: &str = "tenth";
pub const MANY_PARTITIONS: &str = "500-partitions";
pub const AVRO: &str = "avro";
/// Run only when named.
pub const TEN_TIMES: &str = "ten-times";
pub const TYPED: &str = "typed";
/// Selected like a workload, but it has no preloaded topic.
pub const LATENCY: &str = "latency";
/// The same for the measures whose subjects take turns.
pub const COMPARISONS: [&str; 4] = [LIBRARY, METRICS, KEY_VERSIONS, TOOLS];
pub const LIBRARY: &str = "library";
pub const METRICS: &str = "metrics";
pub const KEY_VERSIONS: &str = "key-versions";
pub const TOOLS: &str = "tools";

/// Selected like workloads too: whole commands, and, only when named, `verify` of five times as many
/// keys as there are records.
pub const COMMANDS: [&str; 2] = ["commands", "commands-large"];

/// The workloads that differ from `UNIFORM` by these settings, and in the last two by their records.
pub const VARIANTS: [(&str, &str); 5] = [
    ("layout-string", "layout = 'string'"),
    (HASH, "layout = 'hash'"),
    ("filter", "filter = \"qty > 0 && status != 'gone'\""),
    ("events", "version = 'qty'"),
    ("fold", "version = 'qty'\npatch = true"),
];
pub const HASH: &str = "layout-hash";

/// Which rows change.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Traffic {
    /// Every record is the snapshot of another row.
    Snapshot,
    /// Half of the records are a snapshot; the rest update its rows, all equally often.
    Uniform,
    /// Like `Uniform`, but by Zipf's law, and one change in ten is a delete.
    Skewed,
    /// Like `Uniform`, but every update is of the same row.
    HotKey,
    /// A third of the records are a snapshot; the rest delete its rows, each with an event and a null.
    Deletes,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Table {
    /// Numbers, text and a boolean.
    Untyped,
    /// Half of the columns have logical types that must be converted.
    Typed,
    /// `Untyped` with a column of 4 to 6 KB, which nine updates in ten do not carry.
    Toast,
    /// `Untyped` with 290 more columns.
    Wide,
    /// `Untyped` with text of two to four bytes a character.
    NonAscii,
    /// `Untyped` under keys that are random UUIDs.
    UuidKeys,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Format {
    Json,
    /// JSON with the schema in every record, Debezium's default.
    Inline,
    Avro,
    /// The row alone, as an application's event.
    Event,
}

/// Everything that decides a topic's records.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub traffic: Traffic,
    pub table: Table,
    pub format: Format,
    /// The size of a row as JSON, without the envelope.
    pub row_bytes: usize,
    /// Of all its topics together.
    pub partitions: u32,
    pub topics: u32,
    pub records: u32,
}

impl Shape {
    pub fn uniform(records: u32) -> Self {
        Self {
            traffic: Traffic::Uniform,
            table: Table::Untyped,
            format: Format::Json,
            row_bytes: 200,
            partitions: 12,
            topics: 1,
            records,
        }
    }

    /// The name of its first topic.
    pub fn topic(&self) -> String {
        let Self { traffic, table, format, row_bytes, partitions, records, .. } = self;
        format!("bench-{traffic:?}-{table:?}-{format:?}-{row_bytes}-{partitions}-{records}")
            .to_lowercase()
    }

    /// The partitions are dealt out to these in turn.
    pub fn topic_names(&self) -> Vec<String> {
        let first = self.topic();
        let others = (1..self.topics).map(|number| format!("{first}-{number}"));
        [first.clone()].into_iter().chain(others).collect()
    }

    /// Which of the topics has this partition, and its number there.
    pub fn place(&self, partition: u32) -> (usize, i32) {
        ((partition % self.topics) as usize, (partition / self.topics) as i32)
    }
}

/// The Redis that is written to.
#[derive(Clone, Copy, PartialEq)]
pub enum Destination {
    Empty,
    /// Already holds the topic's final state.
    UpToDate,
    /// Holds an older state of each row, and nothing else of ifnewer's.
    Filled,
    Cluster,
    /// Each round trip takes a millisecond longer.
    Delayed,
}

pub struct Workload {
    pub name: &'static str,
    shape: Shape,
    pub destination: Destination,
    pub contenders: &'static [Contender],
}

impl Workload {
    /// A contender that would take minutes gets a smaller topic of the same shape. Connect keeps
    /// enough records for its JIT compiler.
    pub fn shape_for(&self, contender: Contender) -> Shape {
        let share = match (contender, self.shape.format) {
            (Quix, _) | (Plain, Format::Inline) => 5,
            (Connect, Format::Inline) => 2,
            _ => 1,
        };
        let records = (self.shape.records / share).max(self.shape.records.min(100_000));
        Shape { records, ..self.shape }
    }

    pub fn settings(&self) -> &'static str {
        VARIANTS.iter().find(|(name, _)| *name == self.name).map_or("", |(_, settings)| settings)
    }
}

/// Workloads that share a topic are adjacent, so that it is loaded once.
#[rustfmt::skip]
pub fn catalogue(records: u32) -> Vec<Workload> {
    use Destination::{Cluster, Delayed, Empty, Filled, UpToDate};
    const ALL: &[Contender] = &[Fetch, Redis, Guard, Ifnewer, Plain, Connect, Quix];
    const FAST: &[Contender] = &[Redis, Ifnewer, Plain, Connect];
    const RUST: &[Contender] = &[Ifnewer, Plain];

    let base = Shape::uniform(records);
    let inline = Shape { format: Format::Inline, ..base };
    let [small, large, larger, small_inline, large_inline] = TARGETS;
    let [string, hash, filter, events, fold] = VARIANTS.map(|(name, _)| name);
    let event = Shape { format: Format::Event, ..base };
    let table: [(_, _, _, &[Contender]); _] = [
        (small, base, Empty, ALL),
        (REPLAY, base, UpToDate, &[Ifnewer]),
        (FILLED, base, Filled, &[Ifnewer]),
        (CLUSTER, base, Cluster, &[Redis, Ifnewer, Plain]),
        ("delay-1ms", base, Delayed, RUST),
        (string, base, Empty, RUST),
        (hash, base, Empty, RUST),
        (filter, base, Empty, &[Ifnewer]),
        (events, event, Empty, &[Ifnewer]),
        (fold, event, Empty, &[Ifnewer]),
        (large, Shape { row_bytes: 1_000, ..base }, Empty, ALL),
        (small_inline, inline, Empty, ALL),
        (large_inline, Shape { row_bytes: 1_000, ..inline }, Empty, ALL),
        (larger, Shape { row_bytes: 20_000, records: records / 20, ..base }, Empty, ALL),
        ("uuid-keys", Shape { table: Table::UuidKeys, ..base }, Empty, FAST),
        ("snapshot", Shape { traffic: Traffic::Snapshot, ..base }, Empty, RUST),
        ("skewed", Shape { traffic: Traffic::Skewed, ..base }, Empty, RUST),
        ("1-partition", Shape { partitions: 1, ..base }, Empty, RUST),
        (MANY_PARTITIONS, Shape { partitions: 500, ..base }, Empty, &[Ifnewer]),
        (TENTH, Shape { records: records / 10, ..base }, Empty, &[Ifnewer]),
        (AVRO, Shape { format: Format::Avro, ..base }, Empty, &[Ifnewer]),
        (TYPED, Shape { table: Table::Typed, ..inline }, Empty, &[Ifnewer]),
        ("toast", Shape { table: Table::Toast, records: records / 10, ..base }, Empty, &[Ifnewer]),
        ("300-columns", Shape { table: Table::Wide, records: records / 10, ..base }, Empty, RUST),
        ("300-columns-inline", Shape { table: Table::Wide, records: records / 80, ..inline }, Empty, RUST),
        ("non-ascii", Shape { table: Table::NonAscii, records: records / 2, ..base }, Empty, RUST),
        ("hot-key", Shape { traffic: Traffic::HotKey, records: records / 2, ..base }, Empty, RUST),
        ("mostly-deletes", Shape { traffic: Traffic::Deletes, records: records / 2, ..base }, Empty, RUST),
        ("200-topics", Shape { partitions: 200, topics: 200, ..base }, Empty, &[Ifnewer]),
        (HUGE_ROWS, Shape { row_bytes: 1_000_000, partitions: 2, records: records / 1000, ..base }, Empty, RUST),
        (TEN_TIMES, Shape { records: records.saturating_mul(10), ..base }, Empty, &[Ifnewer]),
    ];
    table
        .map(|(name, shape, destination, contenders)| Workload { name, shape, destination, contenders })
        .into()
}
