//! Recognises a topic that has a partitioned table's snapshot, and never gets its changes.
//!
//! By default PostgreSQL publishes a change under the name of the partition that holds the row. The
//! snapshot then goes to the table's own topic and to the partitions' topics, and the changes only to
//! the partitions' topics. Names alone prove nothing, so all of this must hold:
//!
//! 1. The topic ends in snapshot rows.
//! 2. Another table's topic begins with snapshot rows that this topic begins with too.
//! 3. A table with the same columns has changed since this topic's last record.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use ifnewer_connectors::{Action, Change};
use ifnewer_store::{Position, Version};
use serde::de::IgnoredAny;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::kafka::api::{Catalog, Kafka, OffsetAt, Topics, partitions_of};
use crate::kafka::ranges::RangeReader;
use crate::pipeline::decode::Incoming as _;
use crate::projection::Projection;
use crate::projection::topics::{Selector, table};
use crate::view::partition::Pass;
use crate::view::partition_range::PartitionRange;
use crate::view::topic::Topic;

/// How many records are read from one end of a partition. Nulls and transaction markers can lie
/// among them.
const FEW_RECORDS: u64 = 8;
/// The table's own topic can have fewer partitions than the other, so more of its rows are needed.
const MANY_RECORDS: u64 = 256;
const MOST_NEIGHBOURS: usize = 200;

/// Which other tables are considered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Search {
    /// Those whose names begin with the table's name.
    SimilarNames,
    /// All that the same connector captures.
    AllTables,
}

pub(crate) enum Verdict {
    /// The topic gets changes, so it need not be examined again.
    GetsChanges,
    NoSign,
    /// The changes go to this topic instead.
    ChangesGoTo(String),
}

/// One change of a topic.
struct Seen {
    position: Position,
    timestamp_ms: i64,
    /// The hash of the id and the whole row, if the change has one.
    row: Option<u64>,
    /// The hash of the names of that row's columns.
    columns: Option<u64>,
}

impl Seen {
    fn of(change: &Change<'_>, timestamp_ms: i64) -> Option<Self> {
        let origin = match change.version {
            Version::Change(place) => place,
            Version::Number(_) => change.origin?,
        };
        let (row, columns) = match change.action {
            Action::Put(json) => {
                let row = xxh3_64_with_seed(json.as_bytes(), xxh3_64(change.id.as_bytes()));
                (Some(row), hash_of_columns(json))
            }
            Action::Merge(_, json) => (None, hash_of_columns(json)),
            _ => (None, None),
        };
        Some(Self { position: origin.position(), timestamp_ms, row, columns })
    }

    fn is_snapshot(&self) -> bool {
        matches!(self.position, Position::Snapshot { .. })
    }
}

fn hash_of_columns(json: &str) -> Option<u64> {
    let columns: BTreeMap<String, IgnoredAny> = serde_json::from_str(json).ok()?;
    Some(xxh3_64(Vec::from_iter(columns.into_keys()).join(",").as_bytes()))
}

/// Says what is wrong with `topic`, whose changes go to `other`, and how to mend it.
pub(crate) fn explain(projection: &Projection, topic: &str, other: &str) -> (String, String) {
    let problem = format!(
        "{topic} holds only the snapshot of what seems to be a partitioned table, whose changes go \
         to topics such as {other}"
    );
    let advice = &projection.advice;
    let fix = format!(
        "{}; then {}, and run ifnewer prune",
        advice.partitioned_table.unwrap_or_default(),
        advice.resend_rows
    );
    (problem, fix)
}

pub(crate) struct Examiner<'a> {
    pub kafka: &'a dyn Kafka,
    pub catalog: &'a dyn Catalog,
    pub projection: &'a Projection,
    pub search: Search,
}

impl Examiner<'_> {
    /// Returns a verdict for those of `topics` that have a neighbour.
    pub(crate) async fn examine(&self, topics: &Topics) -> Result<BTreeMap<String, Verdict>> {
        let mut verdicts = BTreeMap::new();
        let patterns: BTreeSet<_> = topics.keys().filter_map(|name| self.pattern(name)).collect();
        if patterns.is_empty() || self.projection.advice.partitioned_table.is_none() {
            return Ok(verdicts);
        }
        let selector = Selector::new(&Vec::from_iter(patterns)).map_err(anyhow::Error::msg)?;
        let listed = self.catalog.topics(&selector)?;
        let mut suspects = topics.clone();
        suspects.retain(|name, _| listed.keys().any(|other| self.is_neighbour(name, other)));

        for (name, last) in self.read(&suspects, last_offsets).await? {
            let verdict =
                if last.iter().any(|it| !it.is_snapshot() && it.position != Position::None) {
                    Verdict::GetsChanges
                } else {
                    let own = Topics::from([(name.clone(), topics[&name].clone())]);
                    let other = self.find_partition(&name, &own, &last, &listed).await?;
                    other.map_or(Verdict::NoSign, Verdict::ChangesGoTo)
                };
            verdicts.insert(name, verdict);
        }
        Ok(verdicts)
    }

    /// Returns a topic that gets the changes of the topic `name`, which ends in `last`.
    async fn find_partition(
        &self,
        name: &str,
        own: &Topics,
        last: &[Seen],
        listed: &Topics,
    ) -> Result<Option<String>> {
        let mut others: Vec<_> = listed.clone().into_iter().collect();
        others.retain(|(other, _)| self.is_neighbour(name, other));
        others.sort_by_key(|(other, _)| !has_similar_name(name, other));
        let others: Topics = others.into_iter().take(MOST_NEIGHBOURS).collect();

        // Most neighbours are ruled out by their columns, and an idle one costs no fetch.
        let last_ms = last.iter().map(|seen| seen.timestamp_ms).max().unwrap_or(0);
        let later = self.catalog.offsets(&partitions_of(&others), OffsetAt::Time(last_ms + 1))?;
        let mut active = others.clone();
        active.retain(|other, _| later.keys().any(|(topic, _)| topic == other));
        let columns: BTreeSet<_> = last.iter().filter_map(|seen| seen.columns).collect();
        let mut changing = self.read(&active, last_offsets).await?;
        changing.retain(|_, changes| {
            let mut own_columns = changes.iter().filter_map(|seen| seen.columns).peekable();
            let is_alike =
                own_columns.peek().is_none() || own_columns.any(|it| columns.contains(&it));
            let is_later_change = |seen: &Seen| {
                matches!(seen.position, Position::Wal { .. }) && seen.timestamp_ms > last_ms
            };
            is_alike && changes.iter().any(is_later_change)
        });
        if changing.is_empty() {
            return Ok(None);
        }

        let first = self.read(own, |range| first_offsets(range, MANY_RECORDS)).await?;
        let rows = snapshot_rows(first.values().flatten());
        let mut copies = self.read(&others, |range| first_offsets(range, FEW_RECORDS)).await?;
        copies.retain(|_, changes| {
            let own_rows = snapshot_rows(changes.iter());
            !own_rows.is_empty() && own_rows.is_subset(&rows)
        });
        // Two small tables can begin with the same row by chance, so without a similar name it takes
        // two copies. A partition that was created after the snapshot is known only by its name.
        let has_similar_copy = copies.keys().any(|other| has_similar_name(name, other));
        let is_partitioned = has_similar_copy || copies.len() >= 2;
        let is_partition =
            |other: &String| has_similar_name(name, other) || copies.contains_key(other);
        Ok(changing.into_keys().find(is_partition).filter(|_| is_partitioned))
    }

    /// The pattern of the topics that could be neighbours of `topic`.
    fn pattern(&self, topic: &str) -> Option<String> {
        let prefix = prefix_of(topic)?;
        Some(match self.search {
            Search::SimilarNames => format!("{prefix}.*.{}*", table(topic).1),
            Search::AllTables => format!("{prefix}.*.*"),
        })
    }

    /// Whether `other` could hold a partition of the table of `topic`. A table of the same name in
    /// another schema cannot, and nor can one that `topic` itself is named after.
    fn is_neighbour(&self, topic: &str, other: &str) -> bool {
        let is_named_after = table(topic).1.starts_with(table(other).1);
        let is_searched = self.search == Search::AllTables || has_similar_name(topic, other);
        prefix_of(topic).is_some_and(|it| Some(it) == prefix_of(other))
            && is_searched
            && !is_named_after
    }

    /// Decodes the records at `offsets` of each partition. A topic without any is left out.
    async fn read(
        &self,
        topics: &Topics,
        offsets: impl Fn(&PartitionRange) -> Range<u64>,
    ) -> Result<BTreeMap<String, Vec<Seen>>> {
        let mut changes: BTreeMap<String, Vec<Seen>> = BTreeMap::new();
        let partitions = partitions_of(topics);
        if partitions.is_empty() {
            return Ok(changes);
        }
        let earliest = self.catalog.offsets(&partitions, OffsetAt::Beginning)?;
        let ends = self.catalog.offsets(&partitions, OffsetAt::End)?;
        let mut ranges = BTreeMap::new();
        for place in partitions {
            let range = PartitionRange {
                topic: Arc::new(Topic::unprojected(place.0.clone())),
                number: place.1,
                earliest: earliest.get(&place).copied().unwrap_or(0),
                committed: None,
                end: ends.get(&place).copied().unwrap_or(0),
                recovery: None,
            };
            ranges.insert(place, range);
        }
        let wanted = ranges.values().map(|range| (range, offsets(range), Pass::Whole));
        let reader = RangeReader::new(self.kafka, wanted)?;
        let mut cursor = reader.cursor()?;
        let mut connector = (self.projection.connector)()?;
        while let Some(record) = cursor.next_record().await? {
            let range = &ranges[&(record.topic.clone(), record.partition.cast_signed())];
            let partition = range.reading(&(0..0), Pass::Whole);
            let mut seen = Vec::new();
            let mut add =
                |change: Change<'_>| seen.extend(Seen::of(&change, record.ts.unwrap_or(0)));
            // Another table's records need not suit this projection's settings.
            if connector.decode(&record.record(&partition), &mut add).is_ok() {
                changes.entry(record.topic).or_default().extend(seen);
            }
        }
        Ok(changes)
    }
}

fn first_offsets(range: &PartitionRange, count: u64) -> Range<u64> {
    range.earliest..range.end.min(range.earliest + count)
}

fn last_offsets(range: &PartitionRange) -> Range<u64> {
    range.end.saturating_sub(FEW_RECORDS).max(range.earliest)..range.end
}

fn snapshot_rows<'a>(changes: impl IntoIterator<Item = &'a Seen>) -> BTreeSet<u64> {
    changes.into_iter().filter(|seen| seen.is_snapshot()).filter_map(|seen| seen.row).collect()
}

/// The `prefix` of `prefix.schema.table`.
fn prefix_of(topic: &str) -> Option<&str> {
    topic.rsplitn(3, '.').nth(2)
}

fn has_similar_name(topic: &str, other: &str) -> bool {
    table(other).1.starts_with(table(topic).1)
}
