//! Finds the source table behind each topic of an entity.

use anyhow::{Context as _, Result, bail, ensure};
use ifnewer_connectors::{DecodeError, Signals, SourceTable};

use crate::group::topic_snapshot::TopicSnapshot;
use crate::kafka::api::Kafka;
use crate::kafka::ranges::RangeReader;
use crate::view::View;
use crate::view::metadata::known_schema::KnownSchema;
use crate::view::partition::Pass;

/// How many offsets at the end of each partition are read. Some of them are tombstones or markers.
const SAMPLE: u64 = 16;

/// A topic, and the table whose changes it carries.
pub(super) struct TableTopic {
    pub topic: String,
    pub table: SourceTable,
}

pub(super) fn signals_of(view: &View) -> Result<Box<dyn Signals>> {
    let name = &view.projection.name;
    let signals = (view.projection.connector)()?.signals();
    signals.with_context(|| format!("the connector of {name} cannot ask its source for rows"))
}

/// Returns one table for each topic. It fails if a topic may carry more than one.
pub(super) async fn find_tables(
    kafka: &dyn Kafka,
    view: &View,
    topic_snapshot: &TopicSnapshot,
) -> Result<Vec<TableTopic>> {
    let mut signals = signals_of(view)?;
    let mut tables = Vec::new();
    for topic in topic_snapshot.topics() {
        let name = &topic.name;
        let schema = KnownSchema::read(view.metadata(), topic.newest()).await?;
        let known = schema.only_table();
        let own = topic_snapshot.partition_ranges.iter().filter(|it| it.topic.name == *name);
        let ranges = own.map(|range| {
            (range, range.end.saturating_sub(SAMPLE).max(range.earliest)..range.end, Pass::Whole)
        });
        let mut newest = (i64::MIN, signals.table(name, known, None)?);
        RangeReader::new(kafka, ranges)?
            .for_each(async |_, record| {
                match signals.table(name, known, Some(&record)) {
                    Ok(table @ Some(_)) if record.timestamp_ms >= newest.0 => {
                        newest = (record.timestamp_ms, table);
                    }
                    Err(unavailable @ DecodeError::Unavailable(_)) => bail!(unavailable),
                    _ => {}
                }
                Ok(())
            })
            .await?;
        let table = newest.1.with_context(|| {
            format!("neither the name of the topic {name} nor its last records name its table")
        })?;
        let is_own_topic = *name == format!("{}.{}", table.source, table.name);
        ensure!(
            !schema.has_several_tables() || is_own_topic && topic_snapshot.topics().count() > 1,
            "the topic {name} has carried several tables, and ifnewer cannot list them all; have \
             every row of each sent again, and then run ifnewer prune"
        );
        tables.push(TableTopic { topic: name.clone(), table });
    }
    Ok(tables)
}
