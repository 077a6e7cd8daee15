//! Reads a topic again beside its live consumers, deletes first.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Result, ensure};
use jiff::Timestamp;

use crate::group::lease::Lease;
use crate::group::topic_snapshot::TopicSnapshot;
use crate::kafka::api::Kafka;
use crate::kafka::ranges::{Pace, RangeReader};
use crate::pipeline::Pipeline;
use crate::pipeline::rounds::while_keys_wait;
use crate::view::partition::Pass;
use crate::view::partition_range::PartitionRange;

/// Where a replay begins.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum ReplayStart {
    Earliest,
    Time(Timestamp),
    /// Only these partitions, of one topic or of all.
    Offsets(BTreeMap<(Option<String>, i32), u64>),
}

impl FromStr for ReplayStart {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let offset = |entry: &str| {
            let (place, offset) = entry.trim().rsplit_once([':', '='])?;
            let (topic, partition) = place
                .rsplit_once(':')
                .map_or((None, place), |(topic, partition)| (Some(topic.to_owned()), partition));
            Some(((topic, partition.parse().ok()?), offset.parse().ok()?))
        };
        match (text, text.parse(), text.split(',').map(offset).collect()) {
            ("earliest", ..) => Ok(Self::Earliest),
            (_, Ok(time), _) => Ok(Self::Time(time)),
            // A time without its offset must not pass for a topic, a partition and an offset.
            (_, _, Some(offsets)) if text.parse::<jiff::civil::DateTime>().is_err() => {
                Ok(Self::Offsets(offsets))
            }
            _ => Err("write earliest, a time such as 2027-01-02T15:04:05Z, or \
                 [TOPIC:]PARTITION:OFFSET,…"),
        }
    }
}

pub(crate) struct Replay<'a> {
    pub from: ReplayStart,
    /// The most records to read in a second, in the pass that writes rows.
    pub rate: Option<u64>,
    /// If this is false, only the pass of deletes runs.
    pub writes_rows: bool,
    /// Receives the pass's name, how many offsets it has passed, and their total.
    pub progress: &'a dyn Fn(&str, u64, u64),
}

impl Replay<'_> {
    pub(crate) async fn run(
        &self,
        kafka: &dyn Kafka,
        pipeline: &Pipeline,
        entity: Option<&str>,
    ) -> Result<()> {
        let Lease { topic_snapshot, duration: lease, deadline } =
            Lease::take(kafka, pipeline.view(), entity, self.rate).await?;
        let mut pipeline = pipeline.clone();
        pipeline.is_replay = true;
        if !pipeline.writer.is_dry_run() {
            pipeline.writer = pipeline.writer.until(deadline);
        }
        ensure!(
            topic_snapshot.partition_ranges.iter().any(|range| range.committed.is_some()),
            "the group has no offsets, and a replay never runs ahead of it; use ifnewer run"
        );
        let starts = self.starts(&topic_snapshot).await?;
        let ranges = topic_snapshot
            .partition_ranges
            .iter()
            .zip(starts)
            .filter_map(|(range, start)| Some((range, start?.max(range.earliest))));
        let read = async |name, readings: Vec<_>, rate, is_again| {
            let ranges =
                RangeReader::new(kafka, readings)?.watching_gaps(topic_snapshot.compacted_logs());
            topic_snapshot.ensure_same_topics(pipeline.view()).await?;
            if is_again {
                ranges.read_again();
            }
            // A dry run holds no key, so it has no second round.
            if is_again || pipeline.writer.is_dry_run() {
                ranges.trust_order();
            }
            let pace = Pace {
                rate,
                progress: &|passed, total| (self.progress)(name, passed, total),
                ..Pace::default()
            };
            ranges.feed(pipeline.feed()?, &pace).await
        };
        let consumed = |range: &PartitionRange| range.committed.unwrap_or(0).min(range.end);
        if !pipeline.writer.is_dry_run() {
            // This pass also reads past the committed offsets, because a delete there may be
            // written and not yet committed.
            let pass = |range| Pass::Deletes { lease, unconsumed: consumed(range) };
            let readings =
                ranges.clone().map(|(range, start)| (range, start..range.end, pass(range)));
            read("deletes", readings.collect(), None, false).await?;
        }
        if !self.writes_rows {
            return Ok(());
        }
        // A merge needs every earlier record of its key, so the rest is left to the consumers.
        let readings = ranges.map(|(range, start)| (range, start..consumed(range), Pass::Whole));
        let readings: Vec<_> = readings.collect();
        read("rows", readings.clone(), self.rate, false).await?;
        // Otherwise a moved key's earlier record may be unread, and the consumers see to that key.
        let all = &topic_snapshot.partition_ranges;
        let has_read_all =
            self.from == ReplayStart::Earliest && all.iter().all(|it| consumed(it) == it.end);
        if has_read_all && !pipeline.writer.is_dry_run() {
            let topics: Vec<_> = topic_snapshot.topics().collect();
            let again = async || read("moved keys", readings.clone(), self.rate, true).await;
            while_keys_wait(pipeline.view(), &topics, again).await?;
        }
        Ok(())
    }

    async fn starts(&self, topic_snapshot: &TopicSnapshot) -> Result<Vec<Option<u64>>> {
        let partition_ranges = topic_snapshot.partition_ranges.iter();
        Ok(match &self.from {
            ReplayStart::Earliest => partition_ranges.map(|_| Some(0)).collect(),
            ReplayStart::Time(time) => {
                let offsets = topic_snapshot.offsets_at(*time).await?;
                partition_ranges
                    .map(|range| offsets.get(&range.topic_partition()).copied())
                    .collect()
            }
            ReplayStart::Offsets(offsets) => {
                let names = |(topic, number): &(Option<String>, i32), range: &PartitionRange| {
                    *number == range.number
                        && topic.as_ref().is_none_or(|topic| *topic == range.topic.name)
                };
                for place in offsets.keys() {
                    ensure!(
                        partition_ranges.clone().any(|range| names(place, range)),
                        "--from: there is no partition {}",
                        place.1
                    );
                }
                partition_ranges
                    .map(|range| {
                        offsets
                            .iter()
                            .rfind(|(place, _)| names(place, range))
                            .map(|(_, &offset)| offset)
                    })
                    .collect()
            }
        })
    }
}
