//! The servers and processes of a history, and the steps that change them.

use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ifnewer_store::simulation::{Faults, SimulatedRedis};
use rand::Rng as _;
use rand::rngs::StdRng;
use rand::seq::IteratorRandom as _;
use tokio::time::{Instant, sleep};

use super::checker::{Checker, Violation};
use super::debezium::{Debezium, Outgoing, snapshot_record};
use super::kafka::{Cluster, Network, SESSION_TIMEOUT};
use super::monitor::Monitor;
use super::process::Process;
use super::programs;
use super::scenario::{Event, Scenario};
use super::trace::Trace;
use crate::runtime::clock::now_ms;
use crate::runtime::lock;

/// Compaction leaves the newest records alone, as it does the active segment.
const MIN_COMPACTION_LAG_MS: i64 = 8000;

/// The place of one consumer, as a supervisor keeps it filled.
struct Slot {
    process: Option<Process>,
    /// When a stalled process resumes, or a missing one starts.
    returns_at: Instant,
}

pub(super) struct World {
    pub scenario: Scenario,
    pub redis: SimulatedRedis,
    pub checker: Arc<Mutex<Checker>>,
    pub monitor: Rc<Monitor>,
    cluster: Cluster,
    debezium: Debezium,
    consumers: Vec<Slot>,
    replay: Option<Process>,
    /// When the outage or the faults of each network end.
    kafka_heals_at: Instant,
    redis_heals_at: Instant,
    has_resent: bool,
    has_redis_lost_writes: bool,
    random: StdRng,
    trace: Trace,
}

impl World {
    pub(super) fn start(scenario: Scenario, mut random: StdRng, trace: Trace) -> Self {
        let cluster = Cluster::new(scenario.kafka, random.random(), trace.clone());
        let redis = SimulatedRedis::new(random.random());
        let checker = Arc::new(Mutex::new(Checker::new(trace.clone())));
        let observer = checker.clone();
        redis.observe(move |change| lock(&observer).check_change(change));

        let monitor = Rc::new(Monitor::new(
            scenario.config(),
            cluster.clone(),
            redis.clone(),
            checker.clone(),
            trace.clone(),
        ));
        let serving = monitor.clone();
        tokio::task::spawn_local(async move { serving.serve().await });

        let now = Instant::now();
        let consumers = (0..scenario.consumers).map(|_| Slot { process: None, returns_at: now });
        Self {
            consumers: consumers.collect(),
            scenario,
            redis,
            checker,
            monitor,
            cluster,
            debezium: Debezium::default(),
            replay: None,
            kafka_heals_at: now,
            redis_heals_at: now,
            has_resent: false,
            has_redis_lost_writes: false,
            random,
            trace,
        }
    }

    pub(super) fn verdict(&self) -> Result<(), Violation> {
        lock(&self.checker).violation.clone().map_or(Ok(()), Err)
    }

    /// Whether Kafka may have removed records that the consumers need. Only then may they give up.
    pub(super) fn has_lost_records(&self) -> bool {
        let topic = &self.cluster.broker().topic;
        let may_lack_history = self.scenario.kafka.is_compacted || topic.incarnation > 0;
        topic.has_expired_records()
            || topic.has_compacted_records()
            || may_lack_history && self.has_redis_lost_writes
    }

    /// Whether the consumers can restore every tombstone that Redis has lost.
    pub(super) fn can_restore_tombstones(&self) -> bool {
        // A failover resets the count of evictions, and a TRUNCATE is no record of the key.
        let obstacles = [Event::Failover, Event::Truncate, Event::RecreatedTopic];
        !self.has_lost_records() && !obstacles.into_iter().any(|event| self.scenario.has(event))
    }

    pub(super) async fn step(&mut self) {
        self.supervise().await;
        let event = self.scenario.events.iter().copied().choose(&mut self.random);
        match event.filter(|_| self.random.random_bool(0.4)) {
            Some(event) => self.cause(event).await,
            None => self.change_rows(),
        }
        self.monitor.request_check();
        // After a short pause, the next step meets the work that this one has caused.
        let mut longest_ms = [10, 60, 500, 3000][self.random.random_range(0..4)];
        if self.scenario.has(Event::Compaction) && self.random.random_bool(0.06) {
            // Compaction needs time to remove a null.
            longest_ms = 12_000;
            self.cause(Event::Compaction).await;
        }
        sleep(self.up_to(longest_ms)).await;
    }

    /// Ends the stalls and outages that are over, and starts the consumers that are missing.
    pub(super) async fn supervise(&mut self) {
        let now = Instant::now();
        if self.kafka_heals_at <= now {
            self.cluster.broker().network = Network::HEALTHY;
        }
        if self.redis_heals_at <= now {
            self.redis.set_outage(false);
            self.redis.set_faults(Faults::default());
        }
        if let Some(replay) = self.replay.take_if(|replay| replay.has_ended()) {
            // It may give up, as when Kafka is away or the group has no offsets.
            let result = replay.join().await;
            self.trace
                .add(format_args!("the replay ends: {:?}", result.map_err(|it| it.to_string())));
        }
        for index in 0..self.consumers.len() {
            if let Some(process) = self.consumers[index].process.take_if(|it| it.has_ended()) {
                self.judge_exit(process).await;
            }
            let slot = &mut self.consumers[index];
            match &slot.process {
                _ if now < slot.returns_at => {}
                Some(process) => process.resume(),
                None => {
                    let config = self.scenario.config();
                    let process =
                        Process::start(&self.cluster, &self.redis, config, programs::consume);
                    self.trace.add(format_args!("process {} starts", process.id()));
                    slot.process = Some(process);
                }
            }
        }
    }

    /// A consumer ends only on request, or if it refuses to start on a topic that lacks records.
    async fn judge_exit(&self, process: Process) {
        let (id, was_terminated) = (process.id(), process.was_terminated());
        let result = process.join().await.map_err(|error| format!("{error:#}"));
        let what = format!("process {id} ends: {result:?}");
        self.trace.add(&what);
        let may_refuse = result.is_err() && self.cluster.broker().topic.has_expired_records();
        if !was_terminated && !may_refuse {
            lock(&self.checker).report(Violation::NeedlessStop(what));
        }
    }

    /// Has the next [`Self::supervise`] end every fault.
    pub(super) fn heal(&mut self) {
        self.trace.add("all faults end");
        let now = Instant::now();
        (self.kafka_heals_at, self.redis_heals_at) = (now, now);
        self.consumers.iter_mut().for_each(|slot| slot.returns_at = now);
        self.replay.iter().for_each(Process::resume);
    }

    async fn cause(&mut self, event: Event) {
        self.trace.add(format_args!("{event:?}"));
        match event {
            Event::PartialUpdate => self.change_rows(),
            Event::Truncate => {
                self.change_rows();
                lock(&self.checker).database.truncate(now_ms());
                self.send_changes();
            }
            Event::ConnectorRestart => {
                self.debezium.restart();
                self.has_resent = true;
                self.send_changes();
            }
            Event::IncrementalSnapshot => self.send_snapshot(),
            Event::BadRecord => {
                let record = Outgoing { id: Some(0), lsn: 0, value: Some("{ no JSON".into()) };
                self.cluster.append(record, now_ms());
            }
            Event::Crash | Event::Restart | Event::Stall => self.disturb_consumer(event),
            Event::Replay => self.start_or_disturb_replay(),
            Event::Rebalance => self.cluster.broker().rebalance(),
            Event::KafkaNetwork => self.disturb_kafka(),
            Event::AddedPartition => self.cluster.broker().add_partition(),
            Event::Compaction => {
                let before_ms =
                    now_ms() - MIN_COMPACTION_LAG_MS - self.random.random_range(0..5000);
                self.cluster.broker().topic.compact(before_ms, now_ms());
            }
            Event::Retention => {
                let before_ms = now_ms() - self.random.random_range(3000..40_000);
                self.cluster.broker().topic.expire(before_ms);
            }
            Event::ExpiredOffsets => self.expire_offsets().await,
            Event::RecreatedTopic => self.recreate_topic().await,
            Event::RedisNetwork => self.disturb_redis(),
            Event::Failover => {
                let lost = self.up_to(5000);
                self.redis.fail_over(lost);
                self.note_lost_writes();
            }
            Event::Flush => {
                self.redis.flush();
                self.note_lost_writes();
            }
            Event::Eviction => drop(self.redis.evict(self.random.random_range(1..=4))),
        }
        let has_bare_nulls = self.cluster.broker().topic.has_compacted_records();
        lock(&self.checker).allows_steps_back = self.has_resent && has_bare_nulls;
    }

    fn change_rows(&mut self) {
        for _ in 0..self.random.random_range(1..=6) {
            // Low ids change often and race. High ids change seldom, so damage to them stays visible.
            let highest = if self.random.random() { self.scenario.last_id } else { 3 };
            let id = self.random.random_range(1..=highest);
            let database = &mut lock(&self.checker).database;
            if self.random.random_bool(0.25) {
                database.delete(id, now_ms());
            } else {
                let keeps_body = self.scenario.has(Event::PartialUpdate) && self.random.random();
                database.upsert(id, keeps_body, now_ms());
            }
        }
        self.send_changes();
        if self.random.random_bool(0.3) {
            self.debezium.flush_offset();
        }
    }

    fn send_changes(&mut self) {
        let records = self.debezium.poll(&lock(&self.checker).database, now_ms());
        records.into_iter().for_each(|record| self.cluster.append(record, now_ms()));
    }

    fn send_snapshot(&mut self) {
        let database = &lock(&self.checker).database;
        for row in (1..=self.scenario.last_id).filter_map(|id| database.row(id)) {
            self.cluster.append(snapshot_record(row, database.lsn(), now_ms()), now_ms());
        }
        // A repeat that follows a snapshot row cannot be recognised, so there is none.
        self.debezium.flush_offset();
    }

    fn disturb_consumer(&mut self, event: Event) {
        let returns_at = Instant::now() + self.up_to(20_000);
        if event == Event::Crash && self.random.random_bool(0.2) {
            self.trace.add("  of all consumers");
            return self.consumers.fill_with(|| Slot { process: None, returns_at });
        }
        let index = self.random.random_range(0..self.consumers.len());
        let slot = &mut self.consumers[index];
        let Some(process) = &slot.process else { return };
        self.trace.add(format_args!("  of process {}", process.id()));
        match event {
            Event::Stall => process.stall(),
            Event::Restart => process.terminate(),
            _ => slot.process = None,
        }
        slot.returns_at = returns_at;
    }

    fn start_or_disturb_replay(&mut self) {
        match &self.replay {
            None => {
                let config = self.scenario.config();
                self.replay =
                    Some(Process::start(&self.cluster, &self.redis, config, programs::replay));
            }
            Some(replay) => match self.random.random_range(0..3) {
                0 => replay.stall(),
                1 => replay.resume(),
                _ => self.replay = None,
            },
        }
    }

    fn disturb_kafka(&mut self) {
        let network = Network {
            is_down: self.random.random_bool(0.3),
            lost_commits: self.random.random_range(0.0..1.0),
            max_delay: self.up_to(3000),
        };
        self.trace.add(format_args!("  {network:?}"));
        self.cluster.broker().network = network;
        self.kafka_heals_at = Instant::now() + self.up_to(10_000);
    }

    fn disturb_redis(&mut self) {
        let is_down = self.random.random_bool(0.25);
        let faults = Faults {
            lost_requests: self.random.random_range(0.0..0.05),
            lost_replies: self.random.random_range(0.0..0.05),
            late_requests: self.random.random_range(0.0..0.1),
            max_delay: self.up_to(200),
            ..Faults::default()
        };
        self.trace.add(format_args!("  is_down: {is_down}, {faults:?}"));
        self.redis.set_outage(is_down);
        self.redis.set_faults(faults);
        self.redis_heals_at = Instant::now() + self.up_to(10_000);
    }

    /// Stops the group for so long that Kafka forgets it.
    async fn expire_offsets(&mut self) {
        let returns_at = Instant::now() + SESSION_TIMEOUT + self.up_to(20_000);
        self.consumers.fill_with(|| Slot { process: None, returns_at });
        self.change_rows();
        sleep(SESSION_TIMEOUT).await;
        self.cluster.broker().expire_offsets();
    }

    /// Waits for the consumers first, because nobody can know what a deleted topic still held.
    async fn recreate_topic(&mut self) {
        sleep(Duration::from_secs(2)).await;
        let mut broker = self.cluster.broker();
        if broker.is_consumed() {
            self.trace.add("  the topic is deleted and created again");
            broker.recreate_topic();
            self.debezium.flush_offset();
            self.monitor.note_loss();
        }
    }

    fn note_lost_writes(&mut self) {
        self.has_redis_lost_writes = true;
        self.monitor.note_loss();
    }

    fn up_to(&mut self, longest_ms: u64) -> Duration {
        Duration::from_millis(self.random.random_range(1..=longest_ms))
    }
}
