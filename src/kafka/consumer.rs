//! Consumes a projection's topics as a member of its group.

use std::sync::mpsc;

use anyhow::{Context as _, Result, bail};

use super::catalog::Topics;
use super::offsets::places;
use super::session::{Ending, Session};
use super::start::{Refusal, Span};
use super::subscription::admit;
use super::watch::{persist, watch};
use super::{Catalog, Kafka};
use crate::job::{Job, Until};
use crate::outage::PATIENCE;
use crate::projection::Projection;

pub(crate) fn consume(kafka: &Kafka, job: &Job, until: Until) -> Result<()> {
    let (projection, shutdown) = (&job.projection, &job.shutdown);
    let catalog = Catalog::new(kafka, &projection.name)?;
    let limit = (until == Until::End).then_some(PATIENCE);
    loop {
        let topics = persist(shutdown, limit, || catalog.topics(&projection.topics))?;
        match missing(projection, &topics) {
            Some(problem) if until == Until::End => {
                bail!("{problem}; check the projection's topics")
            }
            Some(problem) => tracing::warn!(
                "{problem}; waiting, as Debezium creates a topic with its first record"
            ),
            None => {}
        }
        topics.iter().try_for_each(|(name, facts)| admit(projection, name, facts).map(drop))?;
        let places = places(&topics);
        let spans = persist(shutdown, limit, || Span::read(&catalog, &places, &topics))?;
        for ((topic, number), span) in places.iter().zip(&spans) {
            match span.start(projection.settings.allow_partial_view) {
                // Records that were missed stop their partition alone, once it is assigned.
                Ok(_) | Err(Refusal::Missed { .. }) => {}
                Err(refusal) => bail!("topic {topic} partition {number} is refused: {refusal}"),
            }
        }

        let consumer = kafka.consumer(&projection.name)?;
        let ends = places.into_iter().zip(spans.iter().map(|span| span.end));
        let ends = (until == Until::End).then(|| ends.collect());
        let ending = std::thread::scope(|scope| {
            let ((news, arrivals), (alive, stop)) = (mpsc::channel(), mpsc::channel::<()>());
            let (catalog, span) = (&catalog, tracing::Span::current());
            scope.spawn(move || span.in_scope(|| watch(catalog, &projection.topics, &news, &stop)));
            let session = Session::new(job, kafka, &consumer, catalog, ends)
                .context("the consumer has no group");
            let ending = session?.run(topics, &arrivals);
            projection.vitals.clear();
            drop(alive);
            ending
        })?;
        if ending == Ending::Done {
            return Ok(());
        }
    }
}

pub(super) fn missing(projection: &Projection, topics: &Topics) -> Option<String> {
    match projection.topics.names().iter().find(|name| !topics.contains_key(*name)) {
        Some(name) => Some(format!("the topic {name} does not exist")),
        None => topics
            .is_empty()
            .then(|| format!("no topic matches {}", projection.settings.topics.join(", "))),
    }
}
