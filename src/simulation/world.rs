//! The servers and processes of a history, and the steps that change them.

use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ifnewer_store::simulation::{Faults, SimulatedRedis};
use rand::Rng as _;
use rand::rngs::StdRng;
use rand::seq::IteratorRandom as _;
use tokio::time::{Instant, sleep};

use super::checker::{Checker, Violation, id_of};
use super::database::Id;
use super::debezium::{Debezium, Outgoing, snapshot_record};
use super::kafka::{Cluster, Network, SESSION_TIMEOUT};
use super::monitor::Monitor;
use super::process::Process;
use super::programs;
use super::scenario::{Event, Scenario};
use super::trace::Trace;
use crate::runtime::clock::now_ms;
use crate::runtime::lock;
use crate::view::metadata::sample::{Sample, SampledRow};

/// Compaction leaves the newest records alone, as it does the active segment.
const MIN_COMPACTION_LAG_MS: i64 = 8000;
const SAMPLE_KEY: &str = "ifnewer:sample:shop:item:v1";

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
    has_bad_records: bool,
    /// The operator has followed the advice for a topic whose beginning has expired.
    allows_partial_view: bool,
    /// Something has happened that only Redis or only the commits can show, until both know of it.
    is_evidence_single: bool,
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
            has_bad_records: false,
            allows_partial_view: false,
            is_evidence_single: false,
            has_redis_lost_writes: false,
            random,
            trace,
        }
    }

    pub(super) fn verdict(&self) -> Result<(), Violation> {
        if let Some(wrong) = self.redis.direct_writes().wrong.pop() {
            return Err(Violation::Unguarded(wrong));
        }
        lock(&self.checker).violation.clone().map_or(Ok(()), Err)
    }

    /// Whether Kafka may have removed records that the consumers need. Only then may they give up.
    pub(super) fn has_lost_records(&self) -> bool {
        let topic = &self.cluster.broker().topic;
        topic.has_expired_records()
            || topic.has_compacted_records()
            || topic.incarnation > 0
            || self.scenario.kafka.is_compacted
                && (self.has_redis_lost_writes || self.scenario.has(Event::ExpiredOffsets))
    }

    /// Whether anything has happened that the consumers cannot make up for by reading the topic.
    pub(super) fn may_need_operator(&self) -> bool {
        // A former row is lost if its key waits, or if Redis keeps the delete and loses the create.
        let may_lose_former_row = self.scenario.has(Event::KeyChange)
            && self.scenario.has(Event::PartialUpdate)
            && (self.cluster.broker().topic.logs.len() > 1
                || self.has_redis_lost_writes
                || self.scenario.has(Event::Eviction)
                || self.scenario.has(Event::Replay));
        // Without topic ids, offsets that are gone look like a topic that was created again.
        let has_no_ids = !self.scenario.kafka.has_topic_ids;
        // A partial change that meets a vanished row holds its key.
        // So does one on a compacted topic whose commits were lost.
        let may_lose_base = self.scenario.has(Event::PartialUpdate)
            && (self.scenario.has(Event::DeletedKeys)
                || self.scenario.kafka.is_compacted && self.scenario.has(Event::KafkaNetwork));
        self.has_lost_records()
            || self.has_bad_records
            || may_lose_base
            || may_lose_former_row
            || has_no_ids
    }

    /// Follows the advice of the status: has every row sent again, and removes the others.
    pub(super) async fn resend_and_prune(&mut self) -> Result<(), Violation> {
        self.trace.add("the operator has every row sent again");
        self.allows_partial_view = true;
        // The new setting needs a restart.
        self.consumers.iter().filter_map(|slot| slot.process.as_ref()).for_each(Process::terminate);
        let (cluster, checker) = (self.cluster.clone(), self.checker.clone());
        let last_id = self.scenario.last_id;
        let send_rows = move || send_snapshot(&cluster, &checker, last_id);
        let program = |environment| programs::resync(environment, send_rows);
        let process = Process::start(&self.cluster, &self.redis, self.config(), program);
        let began = Instant::now();
        while !process.has_ended() {
            if began.elapsed() > Duration::from_secs(120) {
                return Err(Violation::NeedlessStop("the snapshot is not consumed".into()));
            }
            sleep(Duration::from_millis(500)).await;
            self.supervise().await;
        }
        let result = process.join().await;
        result.map_err(|error| Violation::NeedlessStop(format!("the prune fails: {error:#}")))
    }

    fn config(&self) -> String {
        format!("{}allow_partial_view = {}", self.scenario.config(), self.allows_partial_view)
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
            let config = self.config();
            let slot = &mut self.consumers[index];
            match &slot.process {
                _ if now < slot.returns_at => {}
                Some(process) => process.resume(),
                None => {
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

    /// Whether `event` would leave nothing in Kafka or Redis that shows an earlier event.
    fn would_erase_evidence(&mut self, event: Event) -> bool {
        use Event::{AddedPartition, ExpiredOffsets, Failover, Flush, RecreatedTopic};
        let broker = self.cluster.broker();
        if broker.is_consumed() && self.monitor.has_handled_losses() {
            self.is_evidence_single = false;
        }
        let erases_redis = matches!(event, Flush | Failover);
        let erases_commits = matches!(event, ExpiredOffsets | RecreatedTopic);
        let has_both = self.scenario.has(ExpiredOffsets) || self.scenario.has(RecreatedTopic);
        // Only the commits know how many partitions a compacted topic had.
        let is_grown = self.scenario.kafka.is_compacted && self.scenario.has(AddedPartition);
        if is_grown && (event == ExpiredOffsets || event == AddedPartition && !broker.has_commits())
        {
            return true;
        }
        // Without an id, only records that were read tell one topic from the next.
        let is_read = broker.is_consumed() && broker.topic.logs.iter().any(|log| log.end() > 0);
        if event == RecreatedTopic && !self.scenario.kafka.has_topic_ids && !is_read {
            return true;
        }
        if !has_both || !erases_redis && !erases_commits {
            return false;
        }
        std::mem::replace(&mut self.is_evidence_single, true) || !broker.has_commits()
    }

    async fn cause(&mut self, event: Event) {
        if self.would_erase_evidence(event) {
            return;
        }
        self.trace.add(format_args!("{event:?}"));
        match event {
            Event::PartialUpdate => self.change_rows(),
            Event::KeyChange => self.change_key(),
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
            Event::IncrementalSnapshot => {
                send_snapshot(&self.cluster, &self.checker, self.scenario.last_id);
                // A repeat that follows a snapshot row cannot be recognised, so there is none.
                self.debezium.flush_offset();
            }
            Event::BadRecord => {
                let id = self.some_id();
                let database = &mut lock(&self.checker).database;
                database.upsert(id, false, now_ms());
                for record in self.debezium.poll(database, now_ms()) {
                    self.cluster
                        .append(Outgoing { value: Some("{ no JSON".into()), ..record }, now_ms());
                }
                self.has_bad_records = true;
            }
            Event::Crash | Event::Restart | Event::Stall => self.disturb_consumer(event),
            Event::Replay => self.start_or_disturb_replay(),
            Event::Rebalance => self.cluster.broker().rebalance(),
            Event::KafkaNetwork => self.disturb_kafka(),
            Event::AddedPartition => self.add_partition(),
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
            Event::DeletedKeys => self.delete_keys(),
        }
        let has_bare_nulls = self.cluster.broker().topic.has_compacted_records();
        lock(&self.checker).allows_steps_back = self.has_resent && has_bare_nulls;
    }

    fn change_rows(&mut self) {
        for _ in 0..self.random.random_range(1..=6) {
            let id = self.some_id();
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

    /// Low ids change often and race. High ids change seldom, so damage to them stays visible.
    fn some_id(&mut self) -> Id {
        let highest = if self.random.random() { self.scenario.last_id } else { 3 };
        self.random.random_range(1..=highest)
    }

    fn change_key(&mut self) {
        let (from, to) = (self.some_id(), self.some_id());
        let keeps_body = self.scenario.has(Event::PartialUpdate);
        lock(&self.checker).database.change_key(from, to, keeps_body, now_ms());
        self.send_changes();
    }

    fn send_changes(&mut self) {
        let records = self.debezium.poll(&lock(&self.checker).database, now_ms());
        records.into_iter().for_each(|record| self.cluster.append(record, now_ms()));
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

    fn add_partition(&mut self) {
        self.cluster.broker().add_partition();
        let partitions = self.cluster.broker().topic.logs.len();
        // A key can now have left its partition and come back.
        if partitions >= self.scenario.kafka.partitions + 2 {
            lock(&self.checker).allows_outdated_merges = true;
        }
    }

    /// Stops the group for so long that Kafka forgets it.
    async fn expire_offsets(&mut self) {
        let returns_at = Instant::now() + SESSION_TIMEOUT + self.up_to(20_000);
        self.consumers.fill_with(|| Slot { process: None, returns_at });
        self.change_rows();
        sleep(SESSION_TIMEOUT).await;
        self.cluster.broker().expire_offsets();
    }

    async fn recreate_topic(&mut self) {
        // Without ids, a running consumer cannot notice a topic that has outgrown its offsets.
        if !self.scenario.kafka.has_topic_ids {
            self.expire_offsets().await;
        }
        self.cluster.broker().recreate_topic();
        self.debezium.flush_offset();
        self.monitor.note_loss();
    }

    /// Removes the sampled rows. Nothing is promised about a few rows outside the sample.
    fn delete_keys(&mut self) {
        let sample = self.redis.entry(SAMPLE_KEY).and_then(|entry| entry.value);
        let sample: Sample =
            sample.and_then(|it| serde_json::from_str(&it).ok()).unwrap_or_default();
        let is_unchanged = |(key, row): &(String, SampledRow)| {
            let entry = self.redis.entry(key).filter(|entry| entry.value.is_some());
            entry
                .and_then(|entry| entry.origin)
                .is_some_and(|origin| SampledRow::new(origin) == *row)
        };
        let keys: Vec<_> =
            sample.rows.into_iter().filter(is_unchanged).map(|(key, _)| key).collect();
        self.redis.remove(&keys);
        let mut checker = lock(&self.checker);
        // An earlier removal's repair, or a replay, can put an old state in a removed row's place.
        checker.allows_outdated_merges |=
            !checker.removed_ms.is_empty() || self.scenario.has(Event::Replay);
        checker.removed_ms.extend(keys.iter().filter_map(|key| Some((id_of(key)?, now_ms()))));
        drop(checker);
        self.note_lost_writes();
    }

    fn note_lost_writes(&mut self) {
        self.has_redis_lost_writes = true;
        self.monitor.note_loss();
    }

    fn up_to(&mut self, longest_ms: u64) -> Duration {
        Duration::from_millis(self.random.random_range(1..=longest_ms))
    }
}

fn send_snapshot(cluster: &Cluster, checker: &Mutex<Checker>, last_id: Id) {
    let database = &lock(checker).database;
    for row in (1..=last_id).filter_map(|id| database.row(id)) {
        cluster.append(snapshot_record(row, database.lsn(), now_ms()), now_ms());
    }
}
