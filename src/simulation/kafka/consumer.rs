//! A consumer of the simulated Kafka, which prefetches as librdkafka does.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures_util::future::LocalBoxFuture;
use ifnewer_connectors::Record;
use rand::Rng as _;
use rdkafka::error::RDKafkaErrorCode;
use serde_bytes::ByteBuf;
use tokio::time::{Instant, timeout_at};

use super::group::{MemberId, Order};
use super::{Appended, Broker, Client, TOPIC};
use crate::kafka::api::{
    CommitMode, CommittedOffset, Consumer, Event, Message, Offsets, TopicPartition,
};
use crate::kafka::error::ClientError;
use crate::pipeline::decode::Incoming;
use crate::pipeline::decode::owned_record::OwnedRecord;
use crate::view::partition::Partition;

/// A member that was dropped goes on fetching until its next heartbeat.
const HEARTBEAT: Duration = Duration::from_secs(2);
/// Even on a healthy network, one partition can fall this far behind the others.
const SLOW_FETCH_MS: u64 = 500;
const MAX_RECORDS_IN_A_FETCH: usize = 12;

pub(super) struct SimulatedConsumer {
    client: Client,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    membership: Membership,
    assigned: BTreeSet<i32>,
    /// The assigned partitions that are not paused.
    fetchers: BTreeMap<i32, Fetcher>,
    /// The topic's id when it was last fetched.
    topic_id: Option<String>,
}

#[derive(Default, Clone, Copy, PartialEq, Eq)]
enum Membership {
    #[default]
    NotSubscribed,
    Joining,
    Member(MemberId),
    /// The group has dropped it, which it learns at this time.
    Dropped(Instant),
    /// It knows that, and has yet to give its partitions up.
    Lost,
}

struct Fetcher {
    /// It is `None` after an offset was out of range.
    next: Option<u64>,
    reported_end: Option<u64>,
    /// The answer to the last fetch, and when it arrives.
    answer: VecDeque<Event<'static>>,
    arrives_at: Instant,
}

impl Fetcher {
    fn new(offset: u64) -> Self {
        let answer = VecDeque::new();
        Self { next: Some(offset), reported_end: None, answer, arrives_at: Instant::now() }
    }

    fn fetch(&mut self, partition: i32, broker: &mut Broker) {
        let log = &broker.topic.logs[partition as usize];
        let Some(mut next) = self.next else { return };
        if next < log.earliest || next > log.end() {
            self.next = None;
            self.answer.push_back(Event::Error(ClientError {
                code: RDKafkaErrorCode::AutoOffsetReset,
                text: format!("the offset {next} is out of range"),
                place: Some(named(partition)),
                is_fatal: false,
            }));
        } else if next == log.end() && self.reported_end == Some(next) {
            return;
        } else {
            let count = broker.random.random_range(1..=MAX_RECORDS_IN_A_FETCH);
            for (offset, appended) in log.read(next).take(count) {
                self.answer
                    .push_back(Event::Record(Box::new(Fetched::new(partition, offset, appended))));
                next = offset + 1;
            }
            if log.read(next).next().is_none() {
                next = log.end();
                self.reported_end = Some(next);
                self.answer.push_back(Event::End(named(partition), next));
            }
            self.next = Some(next);
        }
        let mut max_delay_ms = broker.network.max_delay.as_millis() as u64;
        if broker.random.random_bool(0.1) {
            max_delay_ms += SLOW_FETCH_MS;
        }
        let delay = Duration::from_millis(broker.random.random_range(1..=max_delay_ms));
        self.arrives_at = Instant::now() + delay;
    }
}

impl SimulatedConsumer {
    pub(super) fn new(client: Client) -> Self {
        let topic_id = Some(client.cluster.broker().topic_id());
        Self { client, state: RefCell::new(State { topic_id, ..State::default() }) }
    }

    /// Joins the group, or takes its next order.
    fn follow_group(&self, state: &mut State, broker: &mut Broker) -> Option<Event<'static>> {
        let order = match state.membership {
            Membership::NotSubscribed => None,
            Membership::Joining => {
                state.membership = Membership::Member(broker.group.join(self.client.id));
                None
            }
            Membership::Member(member) if broker.group.has(member) => {
                broker.group.next_order(member)
            }
            Membership::Member(_) => {
                let delay = broker.random.random_range(Duration::ZERO..HEARTBEAT);
                state.membership = Membership::Dropped(Instant::now() + delay);
                None
            }
            Membership::Dropped(learns_at) if Instant::now() < learns_at => None,
            Membership::Dropped(_) | Membership::Lost => {
                state.membership = Membership::Lost;
                Some(Order::Revoke(state.assigned.clone()))
            }
        };
        let (trace, id) = (&self.client.cluster.trace, self.client.id);
        match order? {
            Order::Assign(partitions) => {
                trace.add(format_args!("  process {id} is assigned {partitions:?}"));
                Some(Event::Assign(partitions.into_iter().map(named).collect()))
            }
            Order::Revoke(partitions) => {
                trace.add(format_args!("  process {id} must give up {partitions:?}"));
                Some(Event::Revoke(partitions.into_iter().map(named).collect()))
            }
        }
    }

    fn next_arrival(&self) -> Option<Instant> {
        let state = self.state.borrow();
        let under_way = state.fetchers.values().filter(|fetcher| !fetcher.answer.is_empty());
        under_way.map(|fetcher| fetcher.arrives_at).min()
    }
}

impl Consumer for SimulatedConsumer {
    /// The simulated producer has no transactions.
    fn was_compacted(&self, _: &TopicPartition, _: Range<u64>) -> Result<bool, ClientError> {
        Ok(true)
    }

    fn poll(&self) -> Option<Event<'_>> {
        let state = &mut *self.state.borrow_mut();
        if let Ok(mut broker) = self.client.reach() {
            if let Some(event) = self.follow_group(state, &mut broker) {
                return Some(event);
            }
            if state.topic_id.replace(broker.topic_id()).is_some_and(|id| id != broker.topic_id()) {
                return Some(Event::Error(ClientError::replaced_topic(TOPIC)));
            }
            for (&partition, fetcher) in &mut state.fetchers {
                if fetcher.answer.is_empty() {
                    fetcher.fetch(partition, &mut broker);
                }
            }
        }
        let now = Instant::now();
        let arrived = state.fetchers.values_mut();
        let arrived = arrived.filter(|it| !it.answer.is_empty() && it.arrives_at <= now);
        arrived.min_by_key(|fetcher| fetcher.arrives_at)?.answer.pop_front()
    }

    fn wait(&self, timeout: Duration) -> LocalBoxFuture<'_, Option<Event<'_>>> {
        let deadline = Instant::now() + timeout;
        Box::pin(async move {
            loop {
                let event = self.poll();
                if event.is_some() || Instant::now() >= deadline {
                    return event;
                }
                let until = self.next_arrival().map_or(deadline, |arrival| arrival.min(deadline));
                let _ = timeout_at(until, self.client.cluster.appended.notified()).await;
            }
        })
    }

    fn subscribe(&self, _: &[&str]) -> Result<()> {
        let mut state = self.state.borrow_mut();
        if state.membership == Membership::NotSubscribed {
            state.membership = Membership::Joining;
        }
        Ok(())
    }

    fn assign(&self, offsets: &Offsets) -> Result<()> {
        for (_, partition) in offsets.keys() {
            let is_new = self.state.borrow_mut().assigned.insert(*partition);
            ensure!(is_new, "partition {partition} is already assigned");
        }
        self.resume(offsets)
    }

    fn unassign(&self, partitions: &[TopicPartition]) -> Result<()> {
        let mut state = self.state.borrow_mut();
        for (_, partition) in partitions {
            state.assigned.remove(partition);
            state.fetchers.remove(partition);
            if let Membership::Member(member) = state.membership {
                self.client.cluster.broker().group.give_back(member, *partition);
            }
        }
        if state.membership == Membership::Lost {
            state.membership = Membership::Joining;
        }
        Ok(())
    }

    fn pause(&self, partitions: &[TopicPartition]) -> Result<()> {
        for (_, partition) in partitions {
            self.state.borrow_mut().fetchers.remove(partition);
        }
        Ok(())
    }

    fn resume(&self, offsets: &Offsets) -> Result<()> {
        let mut state = self.state.borrow_mut();
        for ((_, partition), &offset) in offsets {
            ensure!(state.assigned.contains(partition), "partition {partition} is not assigned");
            state.fetchers.insert(*partition, Fetcher::new(offset));
        }
        Ok(())
    }

    fn commit(
        &self,
        offsets: &[(TopicPartition, CommittedOffset)],
        mode: CommitMode,
    ) -> Result<()> {
        if let Membership::Member(member) = self.state.borrow().membership
            && let Ok(mut broker) = self.client.reach()
            && broker.group.has(member)
        {
            let lost_commits = broker.network.lost_commits;
            if !broker.random.random_bool(lost_commits) {
                self.client.store_offsets(&mut broker, offsets);
                return Ok(());
            }
        }
        match mode {
            CommitMode::Async => Ok(()),
            CommitMode::Sync => bail!("the commit has failed"),
        }
    }

    fn is_assignment_lost(&self) -> bool {
        self.state.borrow().membership == Membership::Lost
    }

    fn has_joined_silently(&self) -> bool {
        false
    }
}

impl Drop for SimulatedConsumer {
    fn drop(&mut self) {
        if let Membership::Member(member) = self.state.get_mut().membership {
            // The member of a crashed process stays until its session times out.
            let mut broker = self.client.cluster.broker();
            if !broker.group.silent.contains_key(&self.client.id) {
                broker.group.leave(member);
            }
        }
    }
}

fn named(partition: i32) -> TopicPartition {
    (TOPIC.to_owned(), partition)
}

struct Fetched(OwnedRecord);

impl Fetched {
    fn new(partition: i32, offset: u64, appended: &Appended) -> Self {
        let record = &appended.record;
        Self(OwnedRecord {
            topic: TOPIC.to_owned(),
            partition: partition.cast_unsigned(),
            offset,
            ts: Some(appended.timestamp_ms),
            headers: Vec::from_iter(
                record.header.map(|name| (ByteBuf::from(name), Some(ByteBuf::from("{}")))),
            ),
            key: record.id.map(|id| super::topic::key_of(id).into_bytes().into()),
            payload: record.value.clone().map(|value| value.into_bytes().into()),
        })
    }
}

impl Incoming for Fetched {
    fn record<'a>(&'a self, partition: &'a Partition) -> Record<'a> {
        self.0.record(partition)
    }
}

impl Message for Fetched {
    fn topic(&self) -> &str {
        TOPIC
    }

    fn partition(&self) -> i32 {
        self.0.partition.cast_signed()
    }

    fn offset(&self) -> u64 {
        self.0.offset
    }

    fn size(&self) -> usize {
        self.0.size()
    }
}
