//! A keyspace of one test, its source, and instances of an application.
#![allow(dead_code, reason = "two test binaries each use a part")]

use std::collections::HashMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ifnewer_store::{
    Builder, Client, Collection, Count, Entry, Keyspace, Loaded, Policy, Settings, Store,
    VersionedCache, VersionedStore, Write, kind,
};
use tokio::sync::watch;
use tokio::time::Instant;

pub const MS: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(3600);

pub fn service(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run scripts/test"))
}

#[derive(Clone)]
pub struct World {
    /// Its writes invalidate nothing.
    pub redis: Store,
    pub namespace: String,
    pub keyspace: Keyspace,
    pub source: Arc<Source>,
    pub settings: Settings,
}

/// A load reads its row, and then waits while loads are held.
#[derive(Default)]
pub struct Source {
    rows: Mutex<HashMap<i64, Result<Loaded<String>, String>>>,
    loads: AtomicUsize,
    is_held: watch::Sender<bool>,
}

impl Source {
    pub fn set(&self, id: i64, row: Result<Loaded<String>, &str>) {
        self.rows.lock().unwrap().insert(id, row.map_err(Into::into));
    }

    pub fn put(&self, id: i64, version: i64) {
        self.set(id, Ok(Loaded::Value(row(version), version)));
    }

    pub fn loads(&self) -> usize {
        self.loads.load(SeqCst)
    }

    pub fn hold(&self, is_held: bool) {
        self.is_held.send_replace(is_held);
    }

    pub async fn await_loads(&self, count: usize) {
        until("a load", async || self.loads() >= count).await;
    }
}

/// The value that goes with a version.
pub fn row(version: i64) -> String {
    format!("row {version}")
}

impl World {
    pub fn on(redis: Store) -> Self {
        let namespace = format!("test{:016x}", rand::random::<u64>());
        let keyspace = Keyspace::new(&namespace, "row", 1).unwrap();
        Self { redis, namespace, keyspace, source: Arc::default(), settings: Settings::default() }
    }

    pub fn at(url: &str) -> Self {
        Self::on(Store::redis(url).unwrap())
    }

    pub fn node() -> Self {
        Self::at(&service("REDIS_URL"))
    }

    /// Another instance.
    pub fn client(&self) -> Client {
        Client::new(self.redis.clone()).with_settings(self.settings.clone())
    }

    pub fn declare_store(&self, policy: Policy) -> Builder<i64, String, kind::Store> {
        self.client().store(self.keyspace.clone()).policy(policy)
    }

    pub fn declare_cache(&self, policy: Policy) -> Builder<i64, String, kind::Cache> {
        let source = self.source.clone();
        let loader = move |id| {
            let row = source.rows.lock().unwrap().get(&id).cloned();
            source.loads.fetch_add(1, SeqCst);
            let mut is_held = source.is_held.subscribe();
            async move {
                is_held.wait_for(|is_held| !is_held).await?;
                let row = row.unwrap_or(Ok(Loaded::NeverExisted));
                assert_ne!(row, Err("panic".into()), "as the test asks");
                Ok(row?)
            }
        };
        self.client().cache(self.keyspace.clone(), loader).policy(policy)
    }

    pub async fn store(&self, policy: Policy) -> VersionedStore<i64, String> {
        self.declare_store(policy).build().await.unwrap()
    }

    pub async fn cache(&self, policy: Policy) -> VersionedCache<i64, String> {
        self.declare_cache(policy).build().await.unwrap()
    }

    pub fn key(&self, id: i64) -> String {
        self.keyspace.key(&id.to_string())
    }

    /// Writes a row, and tells nobody.
    pub async fn sneak(&self, id: i64, version: i64, ttl: Option<Duration>) {
        let (key, json) = (self.key(id), format!("{:?}", row(version)));
        let write = Write { ttl, ..Write::put(&key, &json, version.into()) };
        self.redis.write(&[write]).await.unwrap()[0].unwrap();
    }

    pub async fn entry(&self, id: i64) -> Option<Entry> {
        self.redis.entries(&[&self.key(id)]).await.unwrap().remove(0).unwrap()
    }

    /// The version in Redis, and whether it has a value.
    pub async fn stored(&self, id: i64) -> Option<(i64, bool)> {
        self.entry(id).await.map(|entry| (entry.version.number().unwrap(), entry.value.is_some()))
    }

    pub async fn ttl(&self, id: i64) -> Option<Duration> {
        self.redis.time_to_live(&self.key(id)).await.unwrap()
    }

    /// Checks that the key was given `ttl` a short while ago.
    pub async fn assert_ttl(&self, id: i64, ttl: Duration) {
        let left = self.ttl(id).await.unwrap();
        assert!(left <= ttl && left + 30 * SECOND > ttl, "{left:?} is not about {ttl:?}");
    }

    /// Waits until `instance` has heard every message that was sent before. In a Cluster they are in
    /// order only from each node, so it writes enough keys to reach them all.
    pub async fn settle<Kind>(&self, instance: &Collection<i64, String, Kind>) {
        let (first, writer) =
            (-i64::from(rand::random::<u32>()) - 100, self.redis.announcing(&self.namespace));
        for id in first..first + 40 {
            self.sneak(id, 1, None).await;
            assert_eq!(version(instance, id).await, Some(1));
            let (key, json) = (self.key(id), format!("{:?}", row(2)));
            writer.write(&[Write::put(&key, &json, 2.into())]).await.unwrap();
            sees(instance, id, Some(2)).await;
        }
    }
}

/// The version that a read finds, whose value it checks.
pub async fn version<Kind>(instance: &Collection<i64, String, Kind>, id: i64) -> Option<i64> {
    let found = instance.get_versioned(&id).await.unwrap()?;
    let version = found.version.number().unwrap();
    assert_eq!(*found.value, row(version));
    Some(version)
}

/// Whether a read is answered by the local copy.
pub async fn is_local<Kind>(instance: &Collection<i64, String, Kind>, id: i64) -> bool {
    let hits = instance.count(Count::LocalHit);
    instance.lookup(&id).await;
    instance.count(Count::LocalHit) > hits
}

pub async fn sees<Kind>(instance: &Collection<i64, String, Kind>, id: i64, wanted: Option<i64>) {
    until(&format!("version {wanted:?}"), async || version(instance, id).await == wanted).await;
}

/// Its patience is shorter than the default life of a local copy.
pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + 25 * SECOND;
    while !condition().await {
        assert!(Instant::now() < deadline, "still waiting for {what}");
        tokio::time::sleep(3 * MS).await;
    }
}

/// A read that goes on beside the test.
pub fn start_read(
    cache: &VersionedCache<i64, String>,
    id: i64,
) -> tokio::task::JoinHandle<Option<i64>> {
    let cache = cache.clone();
    tokio::spawn(async move { version(&cache, id).await })
}
