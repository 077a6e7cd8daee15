//! Removes the rows that a snapshot, which a person has started, did not bring back.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use ifnewer_connectors::{Action, Connector, Record, SnapshotEdge};
use ifnewer_store::{Position, Version};
use jiff::Timestamp;

use super::came_back::{
    find_unwritten, read_since, remove_others, with_former_logs, written_keyspaces,
};
use super::replay::{Replay, ReplayStart};
use crate::group::mapping_check::register_mapping;
use crate::group::topic_snapshot::TopicSnapshot;
use crate::kafka::api::Kafka;
use crate::kafka::ranges::RangeReader;
use crate::pipeline::Pipeline;
use crate::pipeline::write::row_writer::RowWriter;
use crate::pipeline::write::sweep::Sweeper;
use crate::view::View;
use crate::view::metadata::cut::Cut;
use crate::view::metadata::floor::Floor;
use crate::view::partition::Pass;
use crate::view::partition_range::PartitionRange;

/// How many offsets before the cut are searched first for a snapshot's row.
const FIRST_SEARCH: u64 = 1000;

pub(crate) struct Prune<'a> {
    pub pipeline: &'a Pipeline,
    pub entity: &'a str,
    pub before: Timestamp,
    /// Also remove the rows that have come back only in bad records.
    pub accepts_bad: bool,
    /// Go on even if `before` seems to lie inside or after the last snapshot.
    pub is_forced: bool,
    /// Receives a phase's name, how many offsets it has passed, and their total.
    pub progress: &'a dyn Fn(&str, u64, u64),
}

/// Which rows a prune removes.
pub(crate) enum PrunePlan {
    /// Those whose last record is before the cut.
    Offsets(Cut, TopicSnapshot),
    /// Those whose last record has an earlier timestamp. It needs no Kafka.
    Time,
}

impl Prune<'_> {
    /// Turns the time into offsets, and fails if it is not safe to remove the rows before them.
    pub(crate) async fn plan(&self, kafka: &dyn Kafka) -> Result<PrunePlan> {
        let Self { pipeline, entity, before, .. } = *self;
        let view = pipeline.view();
        register_mapping(kafka, &pipeline.writer, Some(entity)).await?;
        // Until the consumers have written the whole snapshot, its rows would be taken for missing
        // ones.
        let topic_snapshot = TopicSnapshot::take(kafka, view, Some(entity)).await?;
        let behind = topic_snapshot.await_consumers().await?;
        ensure!(
            behind == 0,
            "the consumers are {behind} records behind; let ifnewer run catch up, then prune again"
        );
        let offsets = self.offsets(&topic_snapshot).await?;
        ensure!(
            self.is_forced || !splits_snapshot(kafka, view, &topic_snapshot, &offsets).await?,
            "the last snapshot seems to have begun before {before}, so nothing was removed. Its \
             rows have earlier Kafka timestamps if the connector's clock is behind. Give an \
             earlier time, or take a new snapshot, or give --force to remove these rows too"
        );
        if topic_snapshot.partition_ranges.iter().any(|range| range.committed.is_some()) {
            self.write_again(kafka, &topic_snapshot, &offsets).await?;
        }
        let cut = with_former_logs(kafka, &pipeline.writer, entity, &offsets).await?;
        if !self.accepts_bad {
            let mut bad = 0;
            let nameless = find_unwritten(kafka, view, &topic_snapshot, &cut, async |_, rows| {
                bad += rows.len() as u64;
                Ok(())
            })
            .await?;
            ensure!(
                bad + nameless == 0,
                "{} rows have come back since {before}, but their records are bad, so nothing was \
                 removed. Mend the cause and prune again, or take another snapshot and give its \
                 time, or give --accept-bad to remove these rows too",
                bad + nameless
            );
        }
        Ok(PrunePlan::Offsets(cut, topic_snapshot))
    }

    /// The time of a loss stands for the offsets that were noted with it, so that it is never
    /// compared with the records' timestamps, which come from another clock.
    async fn offsets(&self, topic_snapshot: &TopicSnapshot) -> Result<Cut> {
        let mut noted = Cut::default();
        for keyspace in &written_keyspaces(topic_snapshot) {
            let loss = Floor::read(self.pipeline.view().metadata(), keyspace).await?.loss;
            if let Some(loss) = loss.filter(|loss| loss.since_ms == self.before.as_millisecond()) {
                noted = noted.joined(&loss.noted);
            }
        }
        let by_time = topic_snapshot.offsets_at(self.before).await?;
        let offsets = topic_snapshot.partition_ranges.iter().map(|range| {
            let log = range.topic.log(range.number);
            let by_time = by_time.get(&range.topic_partition()).copied().unwrap_or(range.end);
            (log, noted.offset(log).unwrap_or(by_time).min(range.end))
        });
        Ok(offsets.collect())
    }

    /// Writes the records since `cut` once more. A record that was bad may be good by now.
    async fn write_again(
        &self,
        kafka: &dyn Kafka,
        topic_snapshot: &TopicSnapshot,
        cut: &Cut,
    ) -> Result<()> {
        let mut starts = BTreeMap::new();
        for range in &topic_snapshot.partition_ranges {
            let start = cut.offset(range.topic.log(range.number)).unwrap_or(0);
            starts.insert((Some(range.topic.name.clone()), range.number), start);
        }
        let from = ReplayStart::Offsets(starts);
        let replay = Replay { from, rate: None, writes_rows: true, progress: self.progress };
        replay.run(kafka, self.pipeline, Some(self.entity)).await
    }

    /// Removes the rows, and counts them. With a dry run's `writer`, it only counts them.
    pub(crate) async fn sweep(&self, plan: &PrunePlan, writer: &RowWriter) -> Result<u64> {
        let before_ms = self.before.as_millisecond();
        let PrunePlan::Offsets(cut, topic_snapshot) = plan else {
            let tombstone_ttl = writer.view.projection.settings.tombstone_ttl(None);
            let mut removed = 0;
            for keyspace in &writer.view.keyspaces(self.entity)? {
                removed += Sweeper::new(writer, keyspace, tombstone_ttl).prune(before_ms).await?;
            }
            return Ok(removed);
        };
        remove_others(writer, topic_snapshot, cut, before_ms).await
    }
}

/// A row that a snapshot has sent.
struct SnapshotRow {
    id: String,
    edge: Option<SnapshotEdge>,
}

fn snapshot_row(connector: &mut dyn Connector, record: &Record<'_>) -> Option<SnapshotRow> {
    let (mut id, mut edge) = (None, None);
    let decoded = connector.decode(record, &mut |change| {
        let origin = match change.version {
            Version::Change(place) => Some(place),
            Version::Number(_) => change.origin,
        };
        if let Action::Snapshot(own) = change.action {
            edge = Some(own);
        } else if origin.is_some_and(|it| matches!(it.position(), Position::Snapshot { .. })) {
            id = Some(change.id.to_owned());
        }
    });
    decoded.ok().and(id).map(|id| SnapshotRow { id, edge })
}

/// Whether `cut` lies inside or after the last snapshot.
///
/// It looks at each partition's last snapshot row before the cut. If those belong to an earlier
/// snapshot, the later one has sent them again, unless all of them were deleted.
async fn splits_snapshot(
    kafka: &dyn Kafka,
    view: &View,
    topic_snapshot: &TopicSnapshot,
    cut: &Cut,
) -> Result<bool> {
    let mut connector = (view.projection.connector)()?;
    let mut last_ids = BTreeSet::new();
    let mut has_ended = false;
    for range in &topic_snapshot.partition_ranges {
        if let Some(row) = last_snapshot_row(kafka, &mut *connector, range, cut).await? {
            has_ended |= row.edge == Some(SnapshotEdge::Last);
            last_ids.insert(row.id);
        }
    }
    if last_ids.is_empty() {
        return Ok(false);
    }
    let mut has_later_snapshot = false;
    read_since(kafka, &topic_snapshot.partition_ranges, cut, async |_, record| {
        if !has_later_snapshot && let Some(row) = snapshot_row(&mut *connector, &record) {
            has_later_snapshot =
                has_ended || row.edge == Some(SnapshotEdge::First) || last_ids.contains(&row.id);
        }
        Ok(())
    })
    .await?;
    Ok(!has_later_snapshot)
}

/// Searches backwards from the cut, in steps that grow.
async fn last_snapshot_row(
    kafka: &dyn Kafka,
    connector: &mut dyn Connector,
    range: &PartitionRange,
    cut: &Cut,
) -> Result<Option<SnapshotRow>> {
    let mut end = cut.offset(range.topic.log(range.number)).unwrap_or(0);
    let mut step = FIRST_SEARCH;
    let mut last = None;
    while last.is_none() && end > range.earliest {
        let start = end.saturating_sub(step).max(range.earliest);
        RangeReader::new(kafka, [(range, start..end, Pass::Whole)])?
            .for_each(async |_, record| {
                last = snapshot_row(connector, &record).or(last.take());
                Ok(())
            })
            .await?;
        end = start;
        step = step.saturating_mul(8);
    }
    Ok(last)
}
