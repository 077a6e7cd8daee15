//! What Kafka says about offsets.

use std::collections::BTreeMap;

use rdkafka::consumer::Consumer as _;
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};

use super::catalog::{Failure, Topics};
use super::client::REQUEST_TIMEOUT;
use super::{Catalog, Place};

pub(crate) type Offsets = BTreeMap<Place, u64>;

#[derive(Clone, Copy)]
pub(crate) enum Edge {
    Earliest,
    /// The end of what is committed.
    End,
}

/// Every partition of `topics`.
pub(super) fn places(topics: &Topics) -> Vec<Place> {
    topics
        .iter()
        .flat_map(|(name, facts)| (0..facts.partitions).map(|number| (name.clone(), number)))
        .collect()
}

pub(super) fn list<'a>(
    offsets: impl IntoIterator<Item = (&'a Place, Offset)>,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for ((topic, number), offset) in offsets {
        list.add_partition(topic, *number).set_offset(offset)?;
    }
    Ok(list)
}

/// The same offset for each of `places`.
pub(super) fn list_at(places: &[Place], offset: Offset) -> KafkaResult<TopicPartitionList> {
    list(places.iter().map(|place| (place, offset)))
}

/// A commit carries its topic's id after this, so that it cannot pass for one of a later topic.
pub(super) const COMMIT_TAG: &str = "ifnewer topic ";

impl Catalog {
    pub(crate) fn edges(&self, places: &[Place], edge: Edge) -> Result<Offsets, Failure> {
        let at = match edge {
            Edge::Earliest => Offset::Beginning,
            Edge::End => Offset::End,
        };
        self.ask(
            places,
            at,
            |list| self.client.offsets_for_times(list, REQUEST_TIMEOUT),
            |_, _| true,
        )
    }

    /// The group's offsets. A partition without one is left out.
    pub(crate) fn committed(&self, places: &[Place], topics: &Topics) -> Result<Offsets, Failure> {
        let is_current = |topic: &str, metadata: &str| {
            let ids = metadata.strip_prefix(COMMIT_TAG).zip(topics.get(topic));
            ids.is_none_or(|(id, facts)| id == facts.id)
        };
        self.ask(
            places,
            Offset::Invalid,
            |list| self.client.committed_offsets(list, REQUEST_TIMEOUT),
            is_current,
        )
    }

    /// How many offsets the group has still to pass in all of `topics`.
    pub(crate) fn behind(&self, ends: &Offsets, topics: &Topics) -> Result<u64, Failure> {
        let places: Vec<_> = ends.keys().cloned().collect();
        let (earliest, committed) =
            (self.edges(&places, Edge::Earliest)?, self.committed(&places, topics)?);
        let done = |place| committed.get(place).or(earliest.get(place)).copied().unwrap_or(0);
        Ok(ends.iter().map(|(place, end)| end.saturating_sub(done(place))).sum())
    }

    /// The end of every partition of `topics`.
    pub(crate) fn ends(&self, topics: &Topics) -> Result<Offsets, Failure> {
        self.edges(&places(topics), Edge::End)
    }

    fn ask(
        &self,
        places: &[Place],
        at: Offset,
        request: impl FnOnce(TopicPartitionList) -> KafkaResult<TopicPartitionList>,
        keep: impl Fn(&str, &str) -> bool,
    ) -> Result<Offsets, Failure> {
        let mut offsets = Offsets::new();
        if places.is_empty() {
            return Ok(offsets);
        }
        let answers =
            list_at(places, at).and_then(request).map_err(|error| self.failure(&error))?;
        for answer in answers.elements() {
            answer.error().map_err(|error| self.failure(&error))?;
            if let (Offset::Offset(offset), true) =
                (answer.offset(), keep(answer.topic(), answer.metadata()))
            {
                offsets.insert(
                    (answer.topic().to_owned(), answer.partition()),
                    offset.cast_unsigned(),
                );
            }
        }
        Ok(offsets)
    }
}
