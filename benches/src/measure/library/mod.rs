//! The library beside a plain Redis client and two in-process caches, all in this process.

mod local;
mod remote;
mod subscribers;

use anyhow::Result;
use ifnewer_store::{Client, Keyspace, Policy, VersionedStore};
use serde::{Deserialize, Serialize};
use tokio::runtime::{self, Runtime};

use self::subscribers::Subscribers;
use super::in_turns;
use crate::{
    contenders::Contender,
    measure::state,
    results::Figure,
    servers::{kafka::Kafka, redis::Redis},
    step::Step,
};

pub const OURS: &str = "ifnewer";
pub const LOCAL_HIT: &str = "Local hit, one thread";
pub const LOCAL_HITS: &str = "Local hit, a thread on each core";
pub const READ: &str = "Redis read, one at a time";
pub const READS: &str = "Redis read, 64 at a time";
pub const WRITES: &str = "Writes";
pub const INVALIDATION: &str = "From a write's start to a peer's invalidation";

pub const PLAIN_GET: &str = "plain GET";
pub const DECODED_GET: &str = "plain GET and serde";
pub const WITHOUT_COPIES: &str = "ifnewer, local copies off";
pub const CONSUMER: &str = "the consumer";
pub const SUBSCRIBED: &str = "the consumer, with two subscribers";
pub const BATCHES: &str = "put_all_if_newer";
pub const P99: &str = "p99";

const KEYS: u32 = 10_000;
/// The subjects of a measure take turns this often, and each keeps its median.
const ROUNDS: usize = 5;

/// About 200 bytes of JSON.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Order {
    id: u32,
    customer: String,
    status: String,
    cents: i64,
    note: String,
}

impl Order {
    fn new(id: u32) -> Self {
        let (customer, status) = (format!("customer-{id}@example.com"), "paid".into());
        Self { id, customer, status, cents: 1999, note: "n".repeat(105) }
    }
}

fn keyspace() -> Result<Keyspace> {
    Ok(Keyspace::new("library", "order", 1)?)
}

/// Another instance, with connections of its own.
async fn instance<V>(url: &str, policy: Policy) -> Result<VersionedStore<u32, V>>
where
    V: Serialize + serde::de::DeserializeOwned + Send + Sync + 'static,
{
    Ok(Client::redis(url)?.store(keyspace()?).policy(policy).build().await?)
}

fn one_thread() -> Result<Runtime> {
    Ok(runtime::Builder::new_current_thread().enable_all().build()?)
}

/// Ids in an order that no prefetcher follows.
fn scattered(start: u32, count: u32) -> impl Iterator<Item = u32> {
    (start..start + count).map(|at| at.wrapping_mul(2_654_435_761) % KEYS)
}

/// All but the rates of writing. Each sample is `shortened` times shorter than in a full run.
pub fn measure(redis: &mut Redis, shortened: u32) -> Result<Vec<Figure>> {
    redis.flush()?;
    let (runtime, url) = (one_thread()?, redis.url.as_str());
    let rows: Vec<_> = (0..KEYS).map(|id| (id, Order::new(id), 1)).collect();
    runtime.block_on(async {
        anyhow::Ok(instance(url, Policy::new()).await?.put_all_if_newer(&rows).await?)
    })?;
    let mut figures = local::hits(&runtime, url, shortened)?;
    figures.extend(remote::reads(&runtime, url, shortened)?);
    figures.extend(subscribers::invalidation(&runtime, url, shortened)?);
    Ok(figures)
}

/// The consumer's rate alone and with subscribers, and that of the library's batches, in which
/// the first half of the rows are new and the rest update those, as in the topic.
pub fn writes(step: &Step, kafka: &Kafka, redis: &mut Redis) -> Result<[Figure; 3]> {
    let plan = kafka.load(&step.shape)?;
    Step { contender: Contender::Fetch, ..*step }.pass(kafka, redis, &plan)?;
    let subjects = [CONSUMER, SUBSCRIBED, BATCHES];
    in_turns((WRITES, "rows/s"), subjects, 3, |subject| {
        redis.flush()?;
        if subjects[subject] == BATCHES {
            return one_thread()?.block_on(remote::write(&redis.url, step.shape.records));
        }
        let subscribers = (subjects[subject] == SUBSCRIBED)
            .then(|| Subscribers::attach(&redis.url))
            .transpose()?;
        let run = step.pass(kafka, redis, &plan)?;
        subscribers.map(Subscribers::check).transpose()?;
        state::check(redis, &step.shape, &plan.rows).map(|()| run.records_per_s)
    })
}
