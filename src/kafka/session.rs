//! The poll loop of one group member.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rdkafka::consumer::{CommitMode, Consumer as _};
use rdkafka::error::RDKafkaErrorCode as Code;
use tracing::{debug, info, warn};

use super::assignment::{Assignment, Held};
use super::backfill::Backfiller;
use super::catalog::Topics;
use super::client::Consumer;
use super::custody::Custody;
use super::events::{Event, Events, is_member};
use super::goal::Goal;
use super::offsets::place;
use super::opening::Opening;
use super::start::{LOST_BY_KAFKA, Span};
use super::subscription::Subscription;
use super::trouble::Trouble;
use super::watch::persist;
use super::{Catalog, Kafka, Message, Offsets, Place, gaps, turns};
use crate::job::Job;
use crate::lifetime::now_ms;
use crate::outage::Outage;
use crate::pipeline::{Feed, Partition, Pass};
use crate::vitals::Membership;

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
    /// What is known about a topic is void, as when it was deleted and created again.
    StartOver,
}

pub(super) struct Session<'c> {
    job: &'c Job,
    consumer: &'c Consumer,
    catalog: &'c Catalog,
    events: Events<'c>,
    assignment: Assignment<'c>,
    kafka: &'c Kafka,
    custody: Custody<'c>,
    backfiller: Backfiller,
    subscription: Subscription,
    goal: Option<Goal<'c>>,
    was_assigned: bool,
    ending: Option<Ending>,
    outage: Outage,
}

impl<'c> Session<'c> {
    pub(super) fn new(
        job: &'c Job,
        kafka: &'c Kafka,
        consumer: &'c Consumer,
        catalog: &'c Catalog,
        ends: Option<Offsets>,
    ) -> Option<Self> {
        let (events, assignment) = (Events::of(consumer)?, Assignment::new(consumer));
        let (subscription, ending, outage) = Default::default();
        let group = kafka.group_of(&job.projection.name);
        Some(Self {
            job,
            consumer,
            catalog,
            events,
            assignment,
            kafka,
            custody: Custody::new(job, kafka),
            backfiller: Backfiller::default(),
            subscription,
            goal: ends.map(|ends| Goal { job, catalog, group, ends, stopped_since: None }),
            was_assigned: false,
            ending,
            outage,
        })
    }

    pub(super) fn run(
        mut self,
        topics: Topics,
        news: &mpsc::Receiver<(Topics, Offsets)>,
    ) -> Result<Ending> {
        let job = self.job;
        let ending = job.with_feed(|feed| {
            self.learn(topics)?;
            let ending = self.poll_until_ended(feed, news)?;
            if !self.settle(feed)? {
                warn!("Redis has not confirmed the last records; they will be read again");
            }
            Ok(ending)
        });
        if self.ending != Some(Ending::StartOver) {
            self.commit_and_wait();
            job.note_stopped(self.assignment.all().iter().map(|held| &*held.partition));
        }
        ending
    }

    fn poll_until_ended(
        &mut self,
        feed: &mut Feed<Message<'c>>,
        news: &mpsc::Receiver<(Topics, Offsets)>,
    ) -> Result<Ending> {
        let (mut last_flush, mut next_tick) = (Instant::now(), Instant::now());
        let mut is_stalled = false;
        loop {
            let is_flushed = feed.flush(TICK)?;
            let now = Instant::now();
            last_flush = if is_flushed { now } else { last_flush };
            let was_stalled = std::mem::replace(&mut is_stalled, now - last_flush > PAUSE_AFTER);
            if now >= next_tick || is_stalled != was_stalled {
                next_tick = now + TICK / 2;
                if let Some((topics, ends)) = news.try_iter().last() {
                    self.learn(topics)?;
                    // librdkafka does not say when a commit has failed, as in a rebalance.
                    self.assignment.forget_commits();
                    turns::review(self.assignment.all_mut(), &ends);
                    self.job.projection.vitals.learn_ends(ends);
                }
                self.show_vitals();
                turns::end_if_served(self.assignment.all_mut());
                let has_certified = self.ending.is_none() && self.tend()?;
                self.assignment.steer(|held| {
                    is_stalled || held.turn.is_resting || held.awaits_backfill || !held.is_reading()
                })?;
                if self.job.shutdown.is_requested() || has_certified && self.is_at_end() {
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

    /// Begins the readings that are due, and commits if Redis has vouched for more. It says if so.
    fn tend(&mut self) -> Result<bool> {
        let void = self.assignment.all().iter().filter(|held| held.partition.is_void());
        self.reopen(&void.map(|held| place(&held.partition)).collect::<Vec<_>>())?;
        self.assignment.restart_those_due()?;
        self.backfiller.tend(
            self.job,
            self.kafka,
            self.assignment.all_mut(),
            self.goal.is_some(),
        )?;
        let is_near = self.goal.as_ref().is_some_and(|goal| goal.is_near(&self.assignment));
        let interval = if is_near { TICK } else { COMMIT_INTERVAL };
        let has_certified = self.custody.tend(&mut self.assignment, interval)?;
        if has_certified {
            self.assignment.commit(CommitMode::Async)?;
        }
        Ok(has_certified)
    }

    /// Has Redis confirm and vouch for all that was read, and says whether it has confirmed it.
    fn settle(&mut self, feed: &mut Feed<Message<'c>>) -> Result<bool> {
        let deadline = Instant::now() + DRAIN;
        let is_drained = feed.drain(DRAIN)?;
        let left = deadline.saturating_duration_since(Instant::now());
        self.custody.certify_now(&self.assignment, left.max(TICK));
        Ok(is_drained)
    }

    fn show_vitals(&self) {
        let membership = match self.has_joined() {
            true => Membership::Joined,
            false if self.subscription.topics.is_empty() => Membership::WithoutTopics,
            false => Membership::Joining,
        };
        let open = self.assignment.all().iter().filter(|held| !held.is_waiting);
        open.clone().filter(|held| held.is_idle()).for_each(|held| held.partition.reach(now_ms()));
        let ends = open.map(|held| (held.partition.clone(), held.next.max(held.known_end)));
        self.job.projection.vitals.show(membership, ends);
    }

    /// Waits for one event, and takes those that are there with it.
    fn gather(&mut self, feed: &mut Feed<Message<'c>>, mut patience: Duration) -> Result<()> {
        while let Some(event) = self.events.poll(std::mem::take(&mut patience)) {
            match event {
                Event::Record(message) => {
                    if let Some(held) = self.assignment.of(&message) {
                        pass_gap(held, message.offset(), &self.subscription);
                        (held.next, held.is_at_end) = (message.offset() + 1, false);
                        let size = message.size();
                        feed.push(held.partition.clone(), message, size);
                    }
                }
                Event::End(place, end) => {
                    self.outage.over();
                    if let Some(held) = self.assignment.get(&place).filter(|held| !held.is_waiting)
                    {
                        if held.next < end {
                            pass_gap(held, end, &self.subscription);
                            held.next = end;
                            feed.reach(held.partition.clone(), end);
                        }
                        held.is_at_end = true;
                        gaps::close(held, end);
                    }
                }
                Event::Assign(places) => return self.assign(&places),
                Event::Revoke(places) => return self.revoke(feed, &places),
                Event::Trouble(trouble) => return self.on_trouble(&trouble),
                Event::Other => {}
            }
            if feed.is_full() {
                break;
            }
        }
        Ok(())
    }

    /// News also shows that Kafka can be reached, so a partition at its end has missed nothing.
    fn learn(&mut self, topics: Topics) -> Result<()> {
        let news = self.subscription.learn(&self.job.projection, topics);
        if news.has_recreated_topic {
            self.ending = Some(Ending::StartOver);
        } else if news.has_new_topic {
            self.consumer.subscribe(
                &self.subscription.topics.keys().map(String::as_str).collect::<Vec<_>>(),
            )?;
        }
        let idle = self.assignment.all().iter().filter(|held| held.is_idle());
        idle.for_each(|held| held.partition.freshen(now_ms()));
        Ok(())
    }

    fn spans(&self, places: &[Place]) -> Result<Vec<Span>> {
        Ok(persist(&self.job.shutdown, None, || {
            Span::read(self.catalog, places, &self.subscription.facts)
        })?)
    }

    fn assign(&mut self, places: &[Place]) -> Result<()> {
        // Without an answer to the event, the consumer could not even close.
        let held = self.open(places).inspect_err(|_| drop(self.assignment.add(Vec::new())))?;
        self.assignment.add(held)?;
        self.was_assigned = true;
        if !places.is_empty() {
            info!("consuming {} partitions", self.assignment.all().len());
        }
        Ok(())
    }

    fn open(&mut self, places: &[Place]) -> Result<Vec<Held>> {
        let Subscription { facts, topics } = &self.subscription;
        let openings =
            places.iter().zip(self.spans(places)?).map(|((name, number), span)| Opening {
                waiting: Partition::new(topics[name].clone(), *number, span.earliest, Pass::Whole),
                span,
                deletes_kept: facts[name].deletes_kept,
            });
        self.custody.open(openings.collect(), PAUSE_AFTER)
    }

    fn reopen(&mut self, places: &[Place]) -> Result<()> {
        for place in places {
            self.assignment.get(place).inspect(|held| held.partition.revoke());
        }
        self.open(places)?.into_iter().try_for_each(|held| self.assignment.replace(held))
    }

    fn revoke(&mut self, feed: &mut Feed<Message<'c>>, places: &[Place]) -> Result<()> {
        if !self.consumer.assignment_lost() {
            // A failed writer is reported by the next flush.
            let _ = self.settle(feed);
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

    fn on_trouble(&mut self, trouble: &Trouble) -> Result<()> {
        match &trouble.place {
            _ if trouble.is_final() => bail!("{trouble}"),
            Some(place) if trouble.is_out_of_range() => return self.out_of_range(place, trouble),
            Some(place) if trouble.is_unreadable() => {
                _ = self.assignment.get(place).inspect(|held| held.partition.stop(trouble))
            }
            // The watcher says what has become of the topic or the brokers.
            _ if matches!(
                trouble.code,
                Code::UnknownTopicOrPartition | Code::UnknownPartition | Code::AllBrokersDown
            ) =>
            {
                debug!("{trouble}")
            }
            _ => _ = self.outage.failed(trouble),
        }
        Ok(())
    }

    fn out_of_range(&mut self, place: &Place, trouble: &Trouble) -> Result<()> {
        self.learn(persist(&self.job.shutdown, None, || {
            self.catalog.topics(&self.job.projection.topics)
        })?)?;
        if self.ending.is_some() {
            return Ok(());
        }
        let span = self.spans(std::slice::from_ref(place))?.remove(0);
        let Some(held) = self.assignment.get(place).filter(|held| !held.is_waiting) else {
            return Ok(());
        };
        if held.next < span.earliest && held.partition.memo().rebuild_until >= Some(span.earliest) {
            return self.reopen(std::slice::from_ref(place));
        }
        match (Span { committed: Some(held.next.max(held.partition.start)), ..span }).start(false) {
            Err(refusal) => held.partition.stop(refusal),
            // The log has been filled again since, so a restart would skip the new records.
            Ok(_) if trouble.is_truncation() => {
                held.partition.stop(format_args!("{trouble}. {LOST_BY_KAFKA}"))
            }
            // Only the records that were read to look back have expired.
            Ok(_) if held.next < span.earliest => self.ending = Some(Ending::StartOver),
            Ok(_) => held.partition.stop(format_args!("{trouble}; restart to go on")),
        }
        Ok(())
    }

    /// A classic member that ends before its first assignment does not leave, and holds up the rest.
    fn has_joined(&self) -> bool {
        self.was_assigned || !self.kafka.is_classic() && is_member(self.consumer)
    }

    fn is_at_end(&mut self) -> bool {
        self.has_joined()
            && (self.goal.as_mut())
                .is_some_and(|goal| goal.is_reached(&mut self.assignment, &self.subscription))
    }
}

/// Looks at the offsets that were never delivered, from the last one up to `offset`.
fn pass_gap(held: &Held, offset: u64, subscription: &Subscription) {
    let gap = held.next.max(held.partition.start)..offset;
    if !gap.is_empty()
        && let Some(deletes_kept) =
            subscription.facts.get(&held.partition.topic.name).and_then(|facts| facts.deletes_kept)
    {
        gaps::judge(held, gap, deletes_kept);
    }
}
