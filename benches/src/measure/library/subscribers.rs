//! Instances that hear invalidations.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use ifnewer_store::{Client, Count, Keyspace, Policy, VersionedStore};
use serde::{Deserialize, Serialize};
use tokio::{
    runtime::{self, Runtime},
    sync::mpsc,
};

use super::{INVALIDATION, KEYS, Order, P99, instance};
use crate::results::Figure;

const SAMPLES: u32 = 3000;
const LIFE: Duration = Duration::from_secs(3600);
const PATIENCE: Duration = Duration::from_secs(10);

static DROPS: Mutex<Option<mpsc::UnboundedSender<Instant>>> = Mutex::new(None);

/// Says when its local copy is dropped, which nothing else could see without spinning.
#[derive(Serialize, Deserialize)]
struct Watched {}

impl Drop for Watched {
    fn drop(&mut self) {
        if let Ok(drops) = DROPS.lock() {
            drops.iter().for_each(|drops| _ = drops.send(Instant::now()));
        }
    }
}

/// As in another process.
fn background() -> Result<Runtime> {
    Ok(runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?)
}

fn lasting() -> Policy {
    Policy::new().local_max_age(LIFE).absent_ttl(LIFE).local_capacity(2 * KEYS as usize)
}

pub fn invalidation(runtime: &Runtime, url: &str, shortened: u32) -> Result<[Figure; 2]> {
    let (elsewhere, (sender, mut drops)) = (background()?, mpsc::unbounded_channel());
    let peer = elsewhere.block_on(instance::<Watched>(url, lasting()))?;
    elsewhere.block_on(peer.get_all(&Vec::from_iter(0..SAMPLES)))?;
    *DROPS.lock().ok().context("a drop has panicked")? = Some(sender);
    let mut delays = runtime.block_on(async {
        let (writer, mut delays) = (instance(url, Policy::new()).await?, Vec::new());
        for id in 0..SAMPLES / shortened {
            // So that every thread has gone to sleep.
            tokio::time::sleep(Duration::from_micros(500)).await;
            let (order, started) = (Order::new(id), Instant::now());
            writer.put_if_newer(&id, &order, 2).await?;
            let dropped =
                tokio::time::timeout(PATIENCE, drops.recv()).await?.context("no drops")?;
            delays.push(dropped - started);
        }
        anyhow::Ok(delays)
    })?;
    delays.sort();
    Ok([("p50", 50), (P99, 99)].map(|(subject, percent)| Figure {
        measure: INVALIDATION.into(),
        subject: subject.into(),
        value: delays[delays.len() * percent / 100].as_secs_f64() * 1e3,
        unit: "ms".into(),
    }))
}

/// Two instances with local copies of the consumer's keys.
pub struct Subscribers(Vec<(VersionedStore<u32, serde_json::Value>, Runtime)>);

impl Subscribers {
    pub fn attach(url: &str) -> Result<Self> {
        let attach = |_| {
            let (runtime, keyspace) = (background()?, Keyspace::new("shop", "item", 1)?);
            let store =
                runtime.block_on(Client::redis(url)?.store(keyspace).policy(lasting()).build())?;
            runtime.block_on(store.get_all(&Vec::from_iter(0..KEYS)))?;
            Ok((store, runtime))
        };
        (0..2).map(attach).collect::<Result<_>>().map(Self)
    }

    /// Checks that they have heard of the rows, and lost no message.
    pub fn check(self) -> Result<()> {
        for (store, runtime) in &self.0 {
            ensure!(runtime.block_on(store.get(&1))?.is_some(), "a subscriber kept an old copy");
            ensure!(store.count(Count::ChannelError) == 0, "a subscriber lost messages");
        }
        Ok(())
    }
}
