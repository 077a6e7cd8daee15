//! The poll loop of one group member.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::Instant;
use tracing::{debug, info, warn};

use super::assignment::{AssignedPartition, Assignment};
use super::coordinator::CheckpointCoordinator;
use super::end_offsets::EndOffsets;
use super::gaps::GapCheck;
use super::health::{ConsumerHealth, Membership};
use super::mending::backfill::Backfiller;
use super::mending::mender::Mender;
use super::mending::read_ahead::ReadAhead;
use super::mending::resyncer::Resyncer;
use super::mending::waiting_keys::WaitingKeys;
use super::opening::Opening;
use super::subscription::Subscription;
use super::topic_watch::TopicWatch;
use super::{gaps, turns};
use crate::group::lineage;
use crate::group::offsets::{LOST_BY_KAFKA, PartitionOffsets};
use crate::group::topics::learn_partitioning;
use crate::kafka::api::CommitMode;
use crate::kafka::api::{
    Catalog, Consumer, Event, Fetched, Kafka, Offsets, TopicPartition, Topics,
};
use crate::kafka::error::{ClientError, RequestError};
use crate::kafka::{ask_kafka, next_event};
use crate::pipeline::Pipeline;
use crate::pipeline::feed::Feed;

use crate::runtime::clock::now_ms;
use crate::runtime::retry::Outage;
use crate::runtime::shutdown::Shutdown;
use crate::view::partition::Partition;

/// The longest that the loop waits for anything before it does its periodic work.
const TICK: Duration = Duration::from_millis(100);
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
/// A pause drops what was prefetched, so short stalls are waited out.
const PAUSE_AFTER: Duration = Duration::from_secs(1);
/// The longest that a rebalance or a shutdown waits for Redis.
const DRAIN: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    Done,
    /// What is known about a topic no longer holds, for example because it was deleted and created
    /// again.
    StartOver,
}

/// A group member's clients, and where it reports its health.
#[derive(Clone, Copy)]
pub(crate) struct Member<'c> {
    pub kafka: &'c Arc<dyn Kafka>,
    pub catalog: &'c Arc<dyn Catalog>,
    pub consumer: &'c dyn Consumer,
    pub health: &'c ConsumerHealth,
}

pub(crate) struct Session<'c> {
    member: Member<'c>,
    pipeline: &'c Pipeline,
    shutdown: &'c Shutdown,
    assignment: Assignment<'c>,
    coordinator: CheckpointCoordinator<'c>,
    backfiller: Backfiller,
    resyncer: Resyncer,
    mender: Mender,
    waiting_keys: WaitingKeys,
    read_ahead: ReadAhead,
    subscription: Subscription,
    end_offsets: Option<EndOffsets<'c>>,
    was_assigned: bool,
    ending: Option<Ending>,
    outage: Outage,
}

impl<'c> Session<'c> {
    /// With `ends`, the session ends when the group has reached them.
    pub(crate) fn new(
        member: Member<'c>,
        pipeline: &'c Pipeline,
        shutdown: &'c Shutdown,
        ends: Option<Offsets>,
    ) -> Self {
        let group = member.kafka.group().to_owned();
        let catalog = &**member.catalog;
        Self {
            member,
            pipeline,
            shutdown,
            assignment: Assignment::new(member.consumer),
            coordinator: CheckpointCoordinator::new(pipeline, member.kafka),
            backfiller: Backfiller::default(),
            resyncer: Resyncer::default(),
            mender: Mender::default(),
            waiting_keys: WaitingKeys::default(),
            read_ahead: ReadAhead::default(),
            subscription: Subscription::default(),
            end_offsets: ends.map(|ends| EndOffsets {
                pipeline,
                catalog,
                group,
                ends,
                stopped_since: None,
            }),
            was_assigned: false,
            ending: None,
            outage: Outage::default(),
        }
    }

    pub(crate) async fn run(mut self, topics: Topics) -> Result<Ending> {
        let Member { kafka, catalog, .. } = self.member;
        let watch = TopicWatch::start(catalog.clone(), self.pipeline.view().clone(), kafka.group());
        let mut feed = self.pipeline.feed()?;
        let ending = self.consume(&mut feed, topics, &watch).await;
        let written = feed.abandon().await;
        if self.ending != Some(Ending::StartOver) {
            self.commit_and_wait();
            self.pipeline
                .tally
                .add_stopped(self.assignment.all().iter().map(|assigned| &*assigned.partition));
        }
        written.and(ending)
    }

    async fn consume(
        &mut self,
        feed: &mut Feed<Fetched<'c>>,
        topics: Topics,
        watch: &TopicWatch,
    ) -> Result<Ending> {
        self.learn(topics)?;

        let ending = self.poll_until_ended(feed, watch).await?;
        if !self.settle(feed).await? {
            warn!("Redis has not confirmed the last records; they will be read again");
        } else if ending == Ending::Done && self.end_offsets.is_some() {
            let topics = self.subscription.topics.values().map(|topic| &**topic);
            self.shutdown.interrupt(self.pipeline.count_problems(topics)).await?;
        }

        Ok(ending)
    }

    async fn poll_until_ended(
        &mut self,
        feed: &mut Feed<Fetched<'c>>,
        watch: &TopicWatch,
    ) -> Result<Ending> {
        let mut last_flush = Instant::now();
        let mut next_tick = Instant::now();
        let mut is_stalled = false;
        loop {
            let is_flushed = feed.flush(TICK).await?;
            let now = Instant::now();
            if is_flushed {
                last_flush = now;
            }
            let was_stalled = std::mem::replace(&mut is_stalled, now - last_flush > PAUSE_AFTER);
            if now >= next_tick || is_stalled != was_stalled {
                next_tick = now + TICK / 2;
                if let Some((topics, ends)) = watch.news() {
                    self.learn(topics)?;
                    // librdkafka does not say when a commit has failed, as in a rebalance.
                    self.assignment.forget_commits();
                    self.subscription.learn_ends(&ends);
                    turns::review(self.assignment.all_mut(), &ends);
                    self.member.health.learn_ends(ends);
                }
                self.show_health();
                turns::end_if_served(self.assignment.all_mut());
                let has_saved = self.ending.is_none() && self.tend().await?;
                self.assignment.steer(|assigned| {
                    is_stalled
                        || assigned.turn.is_resting
                        || assigned.awaits_backfill
                        || !assigned.is_reading()
                })?;
                if self.shutdown.is_requested() || has_saved && self.is_at_end().await {
                    self.ending = Some(Ending::Done);
                }
            }
            if let Some(ending) = self.ending {
                return Ok(ending);
            }
            // A stalled consumer goes on polling, to stay in its group.
            if is_flushed || is_stalled {
                self.gather(feed, if is_stalled { Duration::ZERO } else { TICK }).await?;
            }
        }
    }

    /// Begins the readings that are due, and commits new checkpoints. It returns whether there were
    /// any.
    async fn tend(&mut self) -> Result<bool> {
        let void = self.assignment.all().iter().filter(|assigned| assigned.partition.is_void());
        self.reopen(&void.map(|assigned| assigned.partition.topic_partition()).collect::<Vec<_>>())
            .await?;
        self.assignment.restart_those_due()?;
        self.backfiller.tend(
            self.pipeline,
            self.member.kafka,
            self.assignment.all_mut(),
            self.end_offsets.is_some(),
        )?;
        self.resyncer.tend(self.pipeline, self.member.kafka, self.assignment.all());
        let Member { kafka, catalog, .. } = self.member;
        let must_end = self.end_offsets.is_some();
        self.mender.tend(self.pipeline, kafka, self.assignment.all(), must_end)?;
        self.waiting_keys.tend(
            self.pipeline.view(),
            kafka.group(),
            catalog,
            &mut self.assignment,
        )?;
        self.read_ahead.tend(self.pipeline, kafka, self.assignment.all());
        let is_near = self
            .end_offsets
            .as_ref()
            .is_some_and(|end_offsets| end_offsets.is_near(&self.assignment));
        let interval = if is_near { TICK } else { COMMIT_INTERVAL };
        let has_saved = self.coordinator.tend(&mut self.assignment, interval).await?;
        if has_saved {
            self.assignment.commit(CommitMode::Async)?;
        }
        Ok(has_saved)
    }

    /// Writes all that was read and saves checkpoints. It returns whether Redis has confirmed it
    /// all.
    async fn settle(&mut self, feed: &mut Feed<Fetched<'c>>) -> Result<bool> {
        let deadline = Instant::now() + DRAIN;
        let is_drained = feed.drain(DRAIN).await?;
        let left = deadline.saturating_duration_since(Instant::now());
        self.coordinator.save_now(&self.assignment, left.max(TICK)).await;
        Ok(is_drained)
    }

    fn show_health(&self) {
        let membership = match self.has_joined() {
            true => Membership::Joined,
            false if self.subscription.topics.is_empty() => Membership::WithoutTopics,
            false => Membership::Joining,
        };
        let open = self.assignment.all().iter().filter(|assigned| !assigned.partition.is_opening());
        for assigned in open.clone().filter(|assigned| assigned.is_idle()) {
            assigned.partition.reach(now_ms());
        }
        let first_topic = self.subscription.topics.keys().next();
        let first = open
            .clone()
            .map(|assigned| &assigned.partition)
            .find(|partition| partition.number == 0 && Some(&partition.topic.name) == first_topic);
        self.member.health.set_first_partition(first.cloned());
        let ends = open
            .map(|assigned| (assigned.partition.clone(), assigned.next.max(assigned.known_end)));
        self.member.health.show(membership, ends);
    }

    /// Waits for one event, and handles it together with the events that are already waiting.
    async fn gather(&mut self, feed: &mut Feed<Fetched<'c>>, mut patience: Duration) -> Result<()> {
        while let Some(event) =
            next_event(self.member.consumer, std::mem::take(&mut patience)).await
        {
            let gap_check = GapCheck {
                consumer: self.member.consumer,
                subscription: &self.subscription,
                projection: &self.pipeline.view().projection,
                shutdown: self.shutdown,
            };
            match event {
                Event::Record(message) => {
                    if let Some(assigned) = self.assignment.of(&*message) {
                        if assigned.next < message.offset() {
                            gap_check.pass(assigned, message.offset()).await?;
                        }
                        assigned.check_offset_is_not_reused(&*message);
                        assigned.next = message.offset() + 1;
                        assigned.is_at_end = false;
                        let size = message.size();
                        feed.push(assigned.partition.clone(), message, size);
                    }
                }
                Event::End(place, end) => {
                    self.outage.over();
                    if let Some(assigned) = self.assignment.get_open(&place) {
                        if assigned.next < end {
                            gap_check.pass(assigned, end).await?;
                            assigned.next = end;
                            feed.reach(assigned.partition.clone(), end);
                        }
                        assigned.is_at_end = true;
                        gaps::close(&assigned.partition, end);
                    }
                }
                Event::Assign(partitions) => return self.assign(&partitions).await,
                Event::Revoke(partitions) => return self.revoke(feed, &partitions).await,
                Event::Error(error) => return self.on_error(&error).await,
                Event::Other => {}
            }
            if feed.is_full() {
                break;
            }
        }
        Ok(())
    }

    /// Applies what Kafka has said about the topics. The answer also shows that Kafka can be
    /// reached, so a partition at its end has missed nothing.
    fn learn(&mut self, topics: Topics) -> Result<()> {
        let news = self.subscription.learn(self.pipeline.view(), topics);
        if news.has_recreated_topic {
            self.ending = Some(Ending::StartOver);
        } else if news.has_new_topic {
            self.member.consumer.subscribe(
                &self.subscription.topics.keys().map(String::as_str).collect::<Vec<_>>(),
            )?;
        }
        for assigned in self.assignment.all().iter().filter(|assigned| assigned.is_idle()) {
            assigned.partition.freshen(now_ms());
        }
        Ok(())
    }

    /// Repeats `request` until Kafka answers, or until a shutdown.
    async fn ask<T>(&self, request: impl Fn(&dyn Catalog) -> Result<T, RequestError>) -> Result<T> {
        match request(&**self.member.catalog) {
            // A shutdown must not keep a member from answering a rebalance while Kafka is there.
            Ok(answer) => Ok(answer),
            Err(_) => {
                self.shutdown.interrupt(ask_kafka(None, || request(&**self.member.catalog))).await
            }
        }
    }

    /// Asks about the topics now, where the next regular answer would come too late.
    async fn look_at_topics(&mut self) -> Result<()> {
        let view = self.pipeline.view();
        let mut topics = self.ask(|catalog| catalog.topics(&view.projection.topics)).await?;
        let Member { kafka, catalog, .. } = self.member;
        let identifying =
            lineage::identify_anew(view, &**catalog, kafka.group(), &mut topics, false);
        self.shutdown.interrupt(identifying).await?;
        self.learn(topics)
    }

    async fn all_offsets(&self, partitions: &[TopicPartition]) -> Result<Vec<PartitionOffsets>> {
        self.ask(|catalog| PartitionOffsets::read(catalog, partitions, &self.subscription.facts))
            .await
    }

    async fn assign(&mut self, partitions: &[TopicPartition]) -> Result<()> {
        // librdkafka needs an answer to the event even after a failure, or the consumer could not
        // close.
        let assigned = match self.open(partitions, false).await {
            Ok(assigned) => assigned,
            Err(error) => {
                let _ = self.assignment.add(Vec::new());
                return Err(error);
            }
        };
        self.assignment.add(assigned)?;
        self.was_assigned = true;
        if !partitions.is_empty() {
            info!("consuming {} partitions", self.assignment.all().len());
        }
        Ok(())
    }

    async fn open(
        &mut self,
        partitions: &[TopicPartition],
        is_reopened: bool,
    ) -> Result<Vec<AssignedPartition>> {
        let mut openings = Vec::new();
        // A checkpoint must not be used on a topic that has just replaced its own.
        if !partitions.is_empty() {
            self.look_at_topics().await?;
        }
        if self.ending == Some(Ending::StartOver) {
            return Ok(Vec::new());
        }
        let Subscription { facts, topics } = &self.subscription;
        for (name, topic) in topics {
            let numbers = partitions.iter().filter(|(own, _)| own == name).map(|(_, it)| *it);
            // An assignment can name a new partition before the next look at the topics does.
            let Some(highest) = numbers.clone().max() else { continue };
            let count = facts[name].partitions.max(highest + 1);
            let all: Vec<_> = (0..count).map(|number| (name.clone(), number)).collect();
            let all_offsets = self.all_offsets(&all).await?;
            learn_partitioning(topic, &facts[name], &all_offsets);
            for number in numbers {
                let offsets = all_offsets[number as usize].clone();
                let waiting = Partition::opening(topic.clone(), number, offsets.earliest);
                openings.push(Opening {
                    waiting,
                    offsets,
                    deletes_kept: facts[name].deletes_kept,
                    is_reopened,
                });
            }
        }
        self.coordinator.open(openings, PAUSE_AFTER).await
    }

    async fn reopen(&mut self, partitions: &[TopicPartition]) -> Result<()> {
        self.assignment.revoke(partitions);
        for assigned in self.open(partitions, true).await? {
            self.assignment.replace(assigned)?;
        }
        Ok(())
    }

    async fn revoke(
        &mut self,
        feed: &mut Feed<Fetched<'c>>,
        partitions: &[TopicPartition],
    ) -> Result<()> {
        let mut settled = Ok(true);
        if !self.member.consumer.is_assignment_lost() {
            settled = self.settle(feed).await;
            self.commit_and_wait();
        }
        // The event must be answered even if the writer has failed.
        self.assignment.remove(partitions)?;
        settled.map(drop)
    }

    fn commit_and_wait(&mut self) {
        if let Err(error) = self.assignment.commit(CommitMode::Sync) {
            warn!("{error}; the last records will be read again");
            self.assignment.forget_commits();
        }
    }

    async fn on_error(&mut self, error: &ClientError) -> Result<()> {
        match &error.place {
            _ if error.is_final() => bail!("{error}"),
            Some(place) if error.is_out_of_range() => self.out_of_range(place, error).await?,
            Some(place) if error.is_unreadable() => {
                if let Some(assigned) = self.assignment.get(place) {
                    assigned.partition.stop(error);
                }
            }
            _ if error.is_about_absence() => debug!("{error}"),
            _ => _ = self.outage.failed(error),
        }
        Ok(())
    }

    async fn out_of_range(&mut self, place: &TopicPartition, error: &ClientError) -> Result<()> {
        let view = self.pipeline.view();
        self.look_at_topics().await?;
        if self.ending.is_some() {
            return Ok(());
        }
        let offsets = self.all_offsets(std::slice::from_ref(place)).await?.remove(0);
        let Some(assigned) = self.assignment.get_open(place) else {
            return Ok(());
        };
        // The plan of the new reading says what the expired records mean.
        let is_rebuilding = assigned.partition.recovery().rebuild_until >= Some(offsets.earliest);
        if assigned.next < offsets.earliest
            && (is_rebuilding || view.projection.can_be_incomplete())
        {
            return self.reopen(std::slice::from_ref(place)).await;
        }
        let next = assigned.next.max(assigned.partition.start);
        let from_next = PartitionOffsets { committed: Some(next), ..offsets };
        match from_next.start(false) {
            Err(refusal) => {
                assigned.partition.stop(refusal.explain(&self.pipeline.view().projection.advice))
            }
            // The log has been filled again since, so a restart would skip the new records.
            Ok(_) if error.is_truncation() => {
                assigned.partition.stop(format_args!("{error}. {LOST_BY_KAFKA}"))
            }
            // Only the records that were read to look back have expired.
            Ok(_) if assigned.next < offsets.earliest => self.ending = Some(Ending::StartOver),
            Ok(_) => assigned.partition.stop(format_args!("{error}; restart to go on")),
        }
        Ok(())
    }

    /// Whether the member has joined its group. With the classic protocol, a member that ends
    /// before its first assignment does not leave the group, and delays the other members.
    fn has_joined(&self) -> bool {
        self.was_assigned || self.member.consumer.has_joined_silently()
    }

    async fn is_at_end(&mut self) -> bool {
        let has_joined = self.has_joined();
        match &mut self.end_offsets {
            Some(end_offsets) if has_joined => {
                self.resyncer.is_done(self.pipeline, self.assignment.all())
                    && end_offsets.is_reached(&mut self.assignment, &self.subscription).await
            }
            _ => false,
        }
    }
}
