//! The poll loop of one group member.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer as _};
use rdkafka::error::RDKafkaErrorCode as Code;
use tracing::{debug, info, warn};

use super::assignment::{Assignment, Held};
use super::catalog::Topics;
use super::client::Consumer;
use super::events::{Event, Events};
use super::offsets::{list, place};
use super::opening::{self, Opening};
use super::start::Span;
use super::subscription::Subscription;
use super::trouble::Trouble;
use super::watch::persist;
use super::{Catalog, Message, Offsets, Place, gaps, turns};
use crate::job::Job;
use crate::lifetime::{lease, now_ms};
use crate::outage::Outage;
use crate::pipeline::{Feed, Pass};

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
    subscription: Subscription,
    /// With `--until-end`: the partitions that are not done, and their ends.
    remaining: Option<Offsets>,
    has_joined: bool,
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
        let (subscription, ending, outage) = Default::default();
        Some(Self {
            job,
            consumer,
            catalog,
            events,
            assignment,
            subscription,
            remaining: ends,
            has_joined: false,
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
            if !feed.drain(DRAIN)? {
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
                if let Some((topics, ends)) = news.try_iter().last() {
                    self.learn(topics)?;
                    turns::review(self.assignment.all_mut(), &ends);
                }
                turns::end_if_served(self.assignment.all_mut());
                self.assignment.restart_those_due()?;
                self.assignment.steer(|held| {
                    is_stalled || held.turn.is_resting || held.partition.is_stopped()
                })?;
                let is_due = now >= next_commit;
                if is_due && self.ending.is_none() {
                    next_commit = now + COMMIT_INTERVAL;
                    self.assignment.commit(CommitMode::Async)?;
                }
                if self.job.shutdown.is_requested()
                    || self.ending.is_none() && self.is_at_end(is_due)
                {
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
                        pass_gap(held, message.offset(), &self.subscription);
                        (held.next, held.is_at_end) = (message.offset() + 1, false);
                        let size = message.size();
                        feed.push(held.partition.clone(), message, size);
                    }
                }
                Event::End(place, end) => {
                    self.outage.over();
                    if let Some(held) = self.assignment.get(&place) {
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
                Event::CommitFailed(code) => {
                    debug!("a commit failed, and will be repeated: {code}");
                    self.assignment.forget_commits();
                }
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
        let idle = self
            .assignment
            .all()
            .iter()
            .filter(|held| held.is_at_end && held.partition.confirmed() >= held.next);
        idle.filter(|held| held.partition.is_active())
            .for_each(|held| held.partition.freshen(now_ms()));
        if self.subscription.facts.values().any(|facts| facts.deletes_kept.is_some()) {
            self.assignment.forget_commits();
        }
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
        self.has_joined = true;
        if !places.is_empty() {
            info!("consuming {} partitions", self.assignment.all().len());
        }
        Ok(())
    }

    fn open(&self, places: &[Place]) -> Result<Vec<Held>> {
        let Subscription { facts, topics } = &self.subscription;
        let openings =
            places.iter().zip(self.spans(places)?).map(|((name, number), span)| Opening {
                topic: topics[name].clone(),
                number: *number,
                span,
                is_compacted: facts[name].deletes_kept.is_some(),
            });
        let openings: Vec<_> = openings.collect();
        let known = opening::are_known(self.job, &openings);
        let known = known.chunks(openings.first().map_or(1, |first| first.topic.keyspaces.len()));
        let lease = lease(
            openings
                .iter()
                .map(|opening| opening.span.end.saturating_sub(opening.span.earliest))
                .sum(),
            None,
        );

        let (mut held, mut rewound) = (Vec::new(), Vec::new());
        for (opening, known) in openings.into_iter().zip(known) {
            let is_forgotten = opening.is_forgotten(known);
            let new = opening.open(self.job, known, lease);
            if is_forgotten && new.partition.is_active() {
                rewound.push((
                    place(&new.partition),
                    Offset::Offset(new.partition.start.cast_signed()),
                ));
            }
            held.push(new);
        }
        // Before Redis hears of them, or a crash would leave them known and unread.
        if !rewound.is_empty() {
            self.consumer.commit(&list(rewound)?, CommitMode::Sync)?;
        }
        opening::note_known(self.job, &held);
        Ok(held)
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

    fn on_trouble(&mut self, trouble: &Trouble) -> Result<()> {
        match &trouble.place {
            _ if trouble.is_final() => bail!("{trouble}"),
            Some(place) if trouble.is_out_of_range() => return self.out_of_range(place, trouble),
            Some(place) if trouble.is_unreadable() => {
                _ = self.assignment.get(place).inspect(|held| held.partition.stop(trouble))
            }
            // The watcher says what has become of the topic.
            _ if matches!(trouble.code, Code::UnknownTopicOrPartition | Code::UnknownPartition) => {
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
        let Some(held) = self.assignment.get(place) else { return Ok(()) };
        match (Span { committed: Some(held.next.max(held.partition.start)), ..span }).start(false) {
            Err(refusal) => held.partition.stop(refusal),
            // Only the records that were read to look back have expired.
            Ok(_) if held.next < span.earliest => self.ending = Some(Ending::StartOver),
            Ok(_) => held.partition.stop(format_args!("{trouble}; restart to go on")),
        }
        Ok(())
    }

    /// Partitions that other members hold are judged by their commits, if `may_ask`.
    fn is_at_end(&mut self, may_ask: bool) -> bool {
        // Until then a commit at the end may be one that is about to be taken back.
        let Some(remaining) = self.remaining.as_mut().filter(|_| self.has_joined) else {
            return false;
        };
        let mut elsewhere = Vec::new();
        remaining.retain(|place, end| {
            match self.assignment.get(place).map(|held| &held.partition) {
                Some(partition) => {
                    partition.is_active()
                        && (partition.confirmed() < *end || partition.pass != Pass::Whole)
                }
                None => {
                    elsewhere.push(place.clone());
                    *end > 0
                }
            }
        });
        if may_ask && let Ok(commits) = self.catalog.committed(&elsewhere, &self.subscription.facts)
        {
            remaining
                .retain(|place, end| commits.get(place).is_none_or(|commit| commit.offset < *end));
        }
        remaining.is_empty()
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
