//! The poll loop of one group member.

use std::collections::HashMap;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rdkafka::consumer::{CommitMode, Consumer as _};
use rdkafka::error::RDKafkaErrorCode as Code;
use tracing::{debug, info, warn};

use super::assignment::Assignment;
use super::catalog::Topics;
use super::client::Consumer;
use super::events::{Event, Events};
use super::start::Span;
use super::watch::persist;
use super::{Catalog, Message, Offsets, Place};
use crate::job::Job;
use crate::outage::Outage;
use crate::pipeline::{Feed, Partition, Topic};

/// The longest that the loop waits for anything before it looks around.
const TICK: Duration = Duration::from_millis(100);
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
/// A pause drops what was prefetched, so short stalls are waited out.
const PAUSE_AFTER: Duration = Duration::from_secs(1);
/// The longest that a rebalance or a shutdown waits for Redis.
const DRAIN: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Done,
    /// A topic was deleted and created again, so all that is known about it is void.
    Recreated,
}

pub(super) struct Session<'c> {
    job: &'c Job,
    consumer: &'c Consumer,
    catalog: &'c Catalog,
    events: Events<'c>,
    assignment: Assignment<'c>,
    facts: Topics,
    topics: HashMap<String, Arc<Topic>>,
    /// With `--until-end`: the partitions that are not done, and their ends.
    remaining: Option<Offsets>,
    ending: Option<Ending>,
    outage: Outage,
}

impl<'c> Session<'c> {
    pub(super) fn new(
        job: &'c Job,
        consumer: &'c Consumer,
        catalog: &'c Catalog,
        ends: Option<Offsets>,
    ) -> Option<Self> {
        let (events, assignment) = (Events::of(consumer)?, Assignment::new(consumer));
        let (facts, topics, ending, outage) = Default::default();
        Some(Self {
            job,
            consumer,
            catalog,
            events,
            assignment,
            facts,
            topics,
            remaining: ends,
            ending,
            outage,
        })
    }

    pub(super) fn run(mut self, topics: Topics, news: &mpsc::Receiver<Topics>) -> Result<Ending> {
        let job = self.job;
        let ending = job.with_feed(|feed| {
            self.learn(topics)?;
            let ending = self.poll_until_ended(feed, news)?;
            if !feed.drain(DRAIN)? {
                warn!("Redis has not confirmed the last records; they will be read again");
            }
            Ok(ending)
        });
        self.commit_and_wait();
        job.note_stopped(self.assignment.partitions());
        ending
    }

    fn poll_until_ended(
        &mut self,
        feed: &mut Feed<Message<'c>>,
        news: &mpsc::Receiver<Topics>,
    ) -> Result<Ending> {
        let (mut last_flush, mut next_tick, mut next_commit) =
            (Instant::now(), Instant::now(), Instant::now());
        let mut is_stalled = false;
        loop {
            let is_flushed = feed.flush(TICK)?;
            let now = Instant::now();
            last_flush = if is_flushed { now } else { last_flush };
            let was_stalled = std::mem::replace(&mut is_stalled, now - last_flush > PAUSE_AFTER);
            if now >= next_tick || is_stalled != was_stalled {
                next_tick = now + TICK / 2;
                self.assignment.pause(is_stalled)?;
                news.try_iter().last().map(|topics| self.learn(topics)).transpose()?;
                let is_due = now >= next_commit;
                if is_due {
                    next_commit = now + COMMIT_INTERVAL;
                    self.assignment.commit(CommitMode::Async)?;
                }
                if self.job.shutdown.is_requested() || self.is_at_end(is_due) {
                    self.ending = Some(Ending::Done);
                }
            }
            if let Some(ending) = self.ending {
                return Ok(ending);
            }
            // While stalled it goes on polling, to stay in its group.
            if is_flushed || is_stalled {
                self.gather(feed, if is_stalled { Duration::ZERO } else { TICK })?;
            }
        }
    }

    /// Waits for one event, and takes those that are there with it.
    fn gather(&mut self, feed: &mut Feed<Message<'c>>, mut patience: Duration) -> Result<()> {
        while let Some(event) = self.events.poll(std::mem::take(&mut patience)) {
            match event {
                Event::Record(message) => {
                    if let Some(held) = self.assignment.of(&message) {
                        held.next = held.next.max(message.offset() + 1);
                        let size = message.size();
                        feed.push(held.partition.clone(), message, size);
                    }
                }
                Event::End(place, end) => {
                    self.outage.over();
                    if let Some(held) = self.assignment.get(&place).filter(|held| held.next < end) {
                        held.next = end;
                        feed.reach(held.partition.clone(), end);
                    }
                }
                Event::Assign(places) => return self.assign(&places),
                Event::Revoke(places) => return self.revoke(feed, &places),
                Event::CommitFailed(code) => {
                    debug!("a commit failed, and will be repeated: {code}");
                    self.assignment.forget_commits();
                }
                Event::Error { code, text, place, is_fatal } => {
                    return self.on_error(code, &text, place, is_fatal);
                }
                Event::Other => {}
            }
            if feed.is_full() {
                break;
            }
        }
        Ok(())
    }

    fn learn(&mut self, facts: Topics) -> Result<()> {
        let projection = &self.job.projection;
        let mut is_new = false;
        for (name, facts) in facts {
            if !self.topics.contains_key(&name) {
                match Topic::new(projection, &name, facts.id.clone()) {
                    Ok(topic) => self.topics.insert(name.clone(), Arc::new(topic)),
                    // The tables that are running go on. The next start is refused.
                    Err(clash) if self.facts.insert(name.clone(), facts).is_none() => {
                        tracing::error!("the new topic {name} is not read: {clash}");
                        continue;
                    }
                    Err(_) => continue,
                };
                is_new = true;
            }
            let topic = &self.topics[&name];
            if topic.id != facts.id {
                warn!(
                    "the topic {name} was deleted and created again; reading it from its beginning"
                );
                self.ending = Some(Ending::Recreated);
            }
            topic.set_tombstone_ttl(projection.tombstone_ttl(facts.kept));
            self.facts.insert(name, facts);
        }
        if is_new {
            self.consumer.subscribe(&self.topics.keys().map(String::as_str).collect::<Vec<_>>())?;
        }
        Ok(())
    }

    fn spans(&self, places: &[Place]) -> Result<Vec<Span>> {
        Ok(persist(&self.job.shutdown, None, || Span::read(self.catalog, places, &self.facts))?)
    }

    fn assign(&mut self, places: &[Place]) -> Result<()> {
        // Without an answer to the event, the consumer could not even close.
        let spans = self.spans(places).inspect_err(|_| drop(self.assignment.add(Vec::new())))?;
        let partitions = places.iter().zip(spans).map(|((topic, number), span)| {
            let start = span.start(self.job.projection.settings.allow_partial_view);
            let partition =
                Partition::new(self.topics[topic].clone(), *number, start.unwrap_or(span.earliest));
            start.inspect_err(|refusal| partition.stop(refusal)).ok();
            (partition, span.earliest)
        });
        self.assignment.add(partitions.collect())?;
        if !places.is_empty() {
            info!("consuming {} partitions", self.assignment.partitions().count());
        }
        Ok(())
    }

    fn revoke(&mut self, feed: &mut Feed<Message<'c>>, places: &[Place]) -> Result<()> {
        if !self.consumer.assignment_lost() {
            // A failed writer is reported by the next flush.
            let _ = feed.drain(DRAIN);
            self.commit_and_wait();
        }
        self.assignment.remove(places)
    }

    fn commit_and_wait(&mut self) {
        if let Err(error) = self.assignment.commit(CommitMode::Sync) {
            warn!("{error}; the last records will be read again");
            self.assignment.forget_commits();
        }
    }

    fn on_error(
        &mut self,
        code: Code,
        text: &str,
        place: Option<Place>,
        is_fatal: bool,
    ) -> Result<()> {
        match (code, place) {
            _ if is_fatal => bail!("Kafka: {text}"),
            (Code::GroupAuthorizationFailed | Code::TopicAuthorizationFailed, _) => {
                bail!("Kafka: {text}; check this user's ACLs")
            }
            (Code::AutoOffsetReset | Code::OffsetOutOfRange | Code::LogTruncation, Some(place)) => {
                self.out_of_range(&place, text)
            }
            // librdkafka would go on after a batch that it cannot read.
            (Code::BadCompression | Code::BadMessage | Code::NotImplemented, Some(place)) => {
                self.assignment.get(&place).inspect(|held| held.partition.stop(text));
                Ok(())
            }
            _ => {
                self.outage.failed(&format_args!("Kafka: {text}"));
                Ok(())
            }
        }
    }

    fn out_of_range(&mut self, place: &Place, text: &str) -> Result<()> {
        self.learn(persist(&self.job.shutdown, None, || {
            self.catalog.topics(&self.job.projection.topics)
        })?)?;
        if self.ending.is_none() {
            let span = self.spans(std::slice::from_ref(place))?[0];
            if let Some(held) = self.assignment.get(place) {
                match (Span { committed: Some(held.next), ..span }).start(false) {
                    Err(refusal) => held.partition.stop(refusal),
                    Ok(_) => held.partition.stop(format_args!("{text}; restart to go on")),
                }
            }
        }
        Ok(())
    }

    /// Partitions that other members hold are judged by their commits, if `may_ask`.
    fn is_at_end(&mut self, may_ask: bool) -> bool {
        let Some(remaining) = &mut self.remaining else { return false };
        let mut elsewhere = Vec::new();
        remaining.retain(|place, end| match self.assignment.get(place) {
            Some(held) => held.partition.is_active() && held.partition.confirmed() < *end,
            None => {
                elsewhere.push(place.clone());
                *end > 0
            }
        });
        if may_ask && let Ok(committed) = self.catalog.committed(&elsewhere, &self.facts) {
            remaining.retain(|place, end| committed.get(place).is_none_or(|next| next < end));
        }
        remaining.is_empty()
    }
}
