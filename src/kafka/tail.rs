//! Follows the end of a topic that feeds no keys, such as a connector's notifications.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use ifnewer_connectors::Record;

use super::api::{Catalog, Kafka, OffsetAt, Offsets, partitions_of};
use super::ask_kafka;
use super::ranges::{RangeReader, Reading};
use crate::projection::topics::Selector;
use crate::runtime::retry::PATIENCE;
use crate::view::partition::{Partition, Pass};
use crate::view::topic::Topic;

/// The first reading of each partition begins this many offsets before its end.
const RECENT: u64 = 1000;

pub(crate) struct Tail<'a> {
    kafka: &'a dyn Kafka,
    catalog: Arc<dyn Catalog>,
    selector: Selector,
    topic: Arc<Topic>,
    next: Offsets,
}

impl<'a> Tail<'a> {
    /// The topic need not exist yet.
    pub(crate) fn new(kafka: &'a dyn Kafka, catalog: Arc<dyn Catalog>, name: &str) -> Result<Self> {
        let selector = Selector::new(&[name.to_owned()]).map_err(|problem| anyhow!(problem))?;
        let topic = Arc::new(Topic::unprojected(name.to_owned()));
        Ok(Self { kafka, catalog, selector, topic, next: Offsets::new() })
    }

    /// Gives `each` the records that have arrived since the last call.
    pub(crate) async fn read(
        &mut self,
        mut each: impl FnMut(Record<'_>) -> Result<()>,
    ) -> Result<()> {
        let catalog = &*self.catalog;
        let (beginnings, ends) = ask_kafka(Some(PATIENCE), || {
            let partitions = partitions_of(&catalog.topics(&self.selector)?);
            let beginnings = catalog.offsets(&partitions, OffsetAt::Beginning)?;
            Ok((beginnings, catalog.offsets(&partitions, OffsetAt::End)?))
        })
        .await?;
        let mut readings = Vec::new();
        for (place, end) in ends {
            let earliest = beginnings.get(&place).copied().unwrap_or(0);
            let next = self.next.insert(place.clone(), end);
            let start = next.unwrap_or(end.saturating_sub(RECENT)).max(earliest);
            if start < end {
                let partition = Partition::new(self.topic.clone(), place.1, start, Pass::Whole);
                readings.push(Reading { partition, earliest, end });
            }
        }
        if readings.is_empty() {
            return Ok(());
        }
        RangeReader::of(self.kafka, readings)?.for_each(async |_, record| each(record)).await
    }
}
