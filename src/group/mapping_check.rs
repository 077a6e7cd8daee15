//! Asks Kafka which mapping a projection's consumers use, for the commands that write beside them.

use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;

use super::mapping_writers::{ConsumerGroup, register_command};
use super::topic_snapshot::TopicSnapshot;
use crate::kafka::api::Kafka;
use crate::pipeline::write::row_writer::RowWriter;
use crate::view::topic::Topic;

/// A consumer that has just started needs a moment for its first commit.
const FIRST_COMMIT: Duration = Duration::from_secs(5);

/// Refuses a command that would write rows of `entity`, or of any, with another mapping than the
/// consumers use.
pub(crate) async fn register_mapping(
    kafka: &dyn Kafka,
    writer: &RowWriter,
    entity: Option<&str>,
) -> Result<()> {
    if writer.is_dry_run() {
        return Ok(());
    }
    let began = Instant::now();
    let (snapshot, is_running) = loop {
        let snapshot = TopicSnapshot::take(kafka, &writer.view, entity).await?;
        let is_running = snapshot.members().await? > 0;
        let differs = |topic: &Topic| {
            group_of(&snapshot, topic, is_running).differs_from(&writer.view.mapping_digests(topic))
        };
        let may_change = is_running && began.elapsed() < FIRST_COMMIT;
        if !may_change || !snapshot.topics().any(differs) {
            break (snapshot, is_running);
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    };
    for topic in snapshot.topics() {
        let group = group_of(&snapshot, topic, is_running);
        let starts = snapshot.beginnings(topic);
        register_command(writer, topic, &starts, &group).await?;
    }
    Ok(())
}

fn group_of(snapshot: &TopicSnapshot, topic: &Topic, is_running: bool) -> ConsumerGroup {
    let partitions =
        snapshot.partition_ranges.iter().filter(|range| range.topic.name == topic.name);
    let mappings = partitions.filter_map(|range| Some(range.recovery.as_ref()?.mappings.clone()));
    ConsumerGroup { is_running, mappings: mappings.filter(|it| !it.is_empty()).collect() }
}
