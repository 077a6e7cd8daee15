//! The repair that the consumers run by themselves when one has been asked for.

use anyhow::Result;
use tracing::{info, warn};

use super::Audit;
use crate::group::topic_snapshot::TopicSnapshot;
use crate::kafka::api::Kafka;
use crate::pipeline::Pipeline;
use crate::view::metadata::cut::Cut;
use crate::view::metadata::loss::LossCause;
use crate::view::metadata::repair::RepairCause;
use crate::view::topic::Topic;

/// Repairs the entity of `topic` from its topics, if a repair is due.
pub(crate) async fn repair_on_request(
    kafka: &dyn Kafka,
    pipeline: &Pipeline,
    topic: &Topic,
) -> Result<()> {
    let view = pipeline.view();
    let floors = view.floors_of(topic).await?;
    let due = floors.iter().map(|floor| floor.repair).filter(|request| request.is_due());
    let Some(request) = due.max_by_key(|request| request.cause) else { return Ok(()) };
    let target = view.projection.target_of(&topic.name);
    warn!("repairing {target}: {}", request.why().unwrap_or_default());

    let entity = view.projection.identity.entity_of(&topic.name);
    let mut audit = Audit { kafka, pipeline, progress: &|_, _, _| {}, report: &mut |_, _| Ok(()) };
    let (findings, _) = audit.verify(Some(&entity)).await?;
    if request.cause == RepairCause::Vanished {
        // The topics are looked at again, because records may have expired meanwhile.
        let topic_snapshot = TopicSnapshot::take(kafka, view, Some(&entity)).await?;
        let is_adopted =
            view.metadata().is_adopted(&view.projection, topic.newest().version()).await?;
        let has_other_rows = is_adopted || audit.has_other_logs(&topic_snapshot).await?;
        let ranges = topic_snapshot.partition_ranges.iter();
        let lacking = ranges.filter(|range| range.earliest > 0 || has_other_rows);
        let lost: Cut =
            lacking.map(|range| (range.topic.log(range.number), range.earliest)).collect();
        if !lost.is_empty() {
            view.add_loss(topic, &lost, LossCause::Forgotten).await?;
        }
        for topic in topic_snapshot.topics().filter(|topic| topic.keeps_moved_rows()) {
            view.add_loss(topic, &topic.ends(), LossCause::MovedKeys).await?;
        }
    }
    if findings.doubtful > 0 && view.projection.can_be_incomplete() {
        view.add_loss(topic, &topic.ends(), LossCause::ReturnedKeys).await?;
    }
    for ((keyspace, _), floor) in topic.written().zip(floors) {
        if findings.outrun > 0 {
            view.metadata().request_repair(keyspace, RepairCause::Overtaken).await?;
        }
        view.metadata().finish_repair(keyspace, floor.repair).await?;
    }
    info!("the repair of {target} has mended {} of {} keys", findings.repaired, findings.keys);
    Ok(())
}
