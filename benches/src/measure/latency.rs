//! The time from Kafka to Redis for inserts into one partition, and the CPU used when idle.
//!
//! A keyspace notification tells when a row is readable, so nothing polls. The broker's append
//! lies between the producer's send and its acknowledgement, and both are reported: the first
//! overstates the latency and the second understates it.

use std::{
    thread::{self, sleep},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use super::state;
use crate::{
    contenders::{Contender, Job},
    generator::{Change, KEY_PREFIX, Op, Row},
    results::{Latency, Percentiles, Phase},
    servers::{
        kafka::{Kafka, Producer},
        redis::Redis,
    },
    workload::Shape,
};

const PATIENCE: Duration = Duration::from_secs(30);

/// Records are sent in bursts of `burst`, one burst every `period`.
#[derive(Clone, Copy)]
struct Pace {
    burst: u32,
    period: Duration,
    /// Only the ids that end in this are timed, so that notifications stay cheap.
    timed_suffix: &'static str,
}

const LOADED: Pace = Pace { burst: 10, period: Duration::from_millis(1), timed_suffix: "5" };
const IDLE: Pace = Pace { burst: 1, period: Duration::from_millis(20), timed_suffix: "" };

/// Each phase (warm-up, loaded, idle, silent) lasts `phase`.
pub fn measure(
    contender: Contender,
    kafka: &Kafka,
    redis: &mut Redis,
    phase: Duration,
) -> Result<Latency> {
    let shape = Shape { partitions: 1, ..Shape::uniform(0) };
    let producer =
        kafka.recreate(&shape, &[("linger.ms", "0"), ("socket.nagle.disable", "true")])?;
    redis.flush()?;
    let mut running = contender.start(&Job::new(shape, &kafka.brokers, &redis.url))?;
    let mut feed =
        Feed { producer, redis: redis::Client::open(redis.url.as_str())?, rows: Vec::new() };

    redis.configure("notify-keyspace-events", "K$")?;
    let phases = [(IDLE, IDLE.period), (LOADED, phase), (LOADED, phase), (IDLE, phase)]
        .into_iter()
        .map(|(pace, length)| feed.run(pace, length))
        .collect::<Result<Vec<_>>>();
    redis.configure("notify-keyspace-events", "")?;
    running.ensure_alive()?;
    let phases = phases?;

    let mut cpu = || anyhow::Ok([running.cpu_seconds()?, redis.cpu_seconds()?]);
    let before = cpu()?;
    sleep(2 * phase);
    let after = cpu()?;
    let [idle_cpu_percent, idle_redis_percent] =
        [0, 1].map(|at| (after[at] - before[at]) / (2 * phase).as_secs_f64() * 100.0);
    running.stop()?;
    kafka.delete(&shape)?;
    state::check(redis, &shape, &feed.rows)?;
    Ok(Latency { loaded: phases[2], idle: phases[3], idle_cpu_percent, idle_redis_percent })
}

struct Feed {
    producer: Producer,
    redis: redis::Client,
    rows: Vec<Option<Row>>,
}

impl Feed {
    fn run(&mut self, pace: Pace, length: Duration) -> Result<Phase> {
        let bursts = length.div_duration_f64(pace.period).round() as u32;
        let first_id = self.rows.len() as u32;
        let ids = first_id..first_id + bursts * pace.burst;
        let is_timed = |id: u32| id.to_string().ends_with(pace.timed_suffix);
        let timed = ids.clone().filter(|&id| is_timed(id)).count();

        let mut connection = self.redis.get_connection()?;
        let mut events = connection.as_pubsub();
        events.psubscribe(format!("__keyspace@0__:{KEY_PREFIX}*{}", pace.timed_suffix))?;
        events.set_read_timeout(Some(PATIENCE))?;
        let listen = move || {
            let mut readable = Vec::new();
            while readable.len() < timed {
                let event = events.get_message().context("a row did not arrive")?;
                let id = event
                    .get_channel_name()
                    .rsplit(':')
                    .next()
                    .unwrap_or_default()
                    .parse::<u32>()?;
                if id >= first_id {
                    readable.push((id, Instant::now()));
                }
            }
            readable.sort();
            anyhow::Ok(readable.into_iter().map(|(_, at)| at).collect::<Vec<_>>())
        };

        let (started, mut sent) = (Instant::now(), Vec::new());
        let (readable, elapsed) = thread::scope(|scope| {
            let listener = scope.spawn(listen);
            for id in ids.clone() {
                let due = started + pace.period * ((id - first_id) / pace.burst);
                sleep(due.saturating_duration_since(Instant::now()));
                let (row, timed) = (Row::new(id, 1), is_timed(id));
                sent.extend(timed.then(Instant::now));
                self.producer.send(&Change { op: Op::Create, row, partition: 0 }, timed)?;
                self.rows.push(Some(row));
            }
            let elapsed = started.elapsed().max(length);
            anyhow::Ok((listener.join().expect("the listener does not panic")?, elapsed))
        })?;
        let acked = self.producer.flush()?;
        ensure!(acked.len() == timed, "Kafka did not confirm every record");
        Ok(Phase {
            records_per_s: ids.len() as f64 / elapsed.as_secs_f64(),
            samples: timed,
            from_send: percentiles(&sent, &readable),
            from_ack: percentiles(&acked, &readable),
        })
    }
}

fn percentiles(from: &[Instant], to: &[Instant]) -> Percentiles {
    let mut delays: Vec<_> =
        from.iter().zip(to).map(|(from, to)| to.saturating_duration_since(*from)).collect();
    delays.sort();
    let ms =
        |percent: usize| delays[(delays.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1e3;
    Percentiles { p50_ms: ms(50), p99_ms: ms(99) }
}
