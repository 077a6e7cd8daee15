//! Shows sample records to the connector's inspector, and reports what it finds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ifnewer_connectors::{Finding, Inspector, SampledRecord};
use ifnewer_store::Position;

use super::Findings;
use crate::pipeline::decode::Incoming;
use crate::pipeline::decode::owned_record::OwnedRecord;
use crate::pipeline::resolve::batch::Batch;
use crate::projection::Projection;
use crate::view::partition::Partition;

/// Collects the inspector's findings over all topics of one projection.
pub(crate) struct InspectionReport {
    inspector: Box<dyn Inspector>,
    /// The topics or columns that show each problem, by the problem and its fix.
    places: BTreeMap<(String, String), BTreeSet<String>>,
    has_inspected: bool,
}

impl InspectionReport {
    /// Returns `None` if the projection's connector has no inspector.
    pub(crate) fn new(projection: &Projection) -> Option<Self> {
        let connector = (projection.connector)().ok()?;
        let inspector = connector.inspector()?;
        Some(Self { inspector, places: BTreeMap::new(), has_inspected: false })
    }

    /// `batch` holds the changes of `records`.
    pub(crate) fn look_at(
        &mut self,
        topic: &str,
        records: &[(Arc<Partition>, OwnedRecord)],
        batch: &Batch<'_>,
    ) {
        let mut merges = BTreeSet::new();
        let mut with_position = BTreeSet::new();
        for step in &batch.steps {
            let place = (step.partition.number, step.record.offset);
            if step.item.is_merge() {
                merges.insert(place);
            }
            if step.item.origin.position() != Position::None {
                with_position.insert(place);
            }
        }
        let mut sample = Vec::new();
        for (partition, owned) in records {
            let place = (partition.number, owned.offset);
            let mut sampled = SampledRecord::new(owned.record(partition));
            sampled.is_merge = merges.contains(&place);
            sampled.has_position = with_position.contains(&place);
            sample.push(sampled);
        }
        let Some(findings) = self.inspector.inspect(&sample) else { return };
        self.has_inspected = true;
        for Finding { problem, fix, column, .. } in findings {
            let place = match column {
                Some(name) => format!("{topic} column {name}"),
                None => topic.to_owned(),
            };
            self.places.entry((problem, fix)).or_default().insert(place);
        }
    }

    pub(crate) fn report(self, findings: Findings<'_>) {
        if self.has_inspected && self.places.is_empty() {
            findings.ok("the records show no setting that damages data");
        }
        for ((problem, fix), places) in self.places {
            findings.warn(format_args!("{problem}: {}", Vec::from_iter(places).join(", ")), fix);
        }
    }
}
