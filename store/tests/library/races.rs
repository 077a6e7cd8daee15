//! Seeded races of several instances over a few keys. In memory the clock is Tokio's paused one, and
//! the seed sets every request's, reply's and message's delay.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use ifnewer_store::{Count, Loaded, Period, Policy, Store, VersionedCache};
use rand::rngs::StdRng;
use rand::{Rng as _, SeedableRng as _};
use tokio::sync::RwLock;
use tokio::time::sleep;

use crate::rig::{HOUR, MS, SECOND, World, service};

const KEYS: usize = 3;
const INSTANCES: usize = 3;

/// Mostly short, and now and then long enough for anything to overtake.
fn delays(seed: u64, unit: Duration) -> impl Fn() -> Duration + Clone + Send + Sync {
    let random = Arc::new(Mutex::new(StdRng::seed_from_u64(seed)));
    move || {
        let mut random = random.lock().unwrap();
        let most = if random.random_ratio(1, 8) { 40 } else { 3 };
        unit * random.random_range(0..most)
    }
}

/// Every fourth version is a deletion.
fn is_live(version: i64) -> bool {
    version % 4 != 0
}

struct Race {
    world: World,
    /// Each key's version in the source.
    source: Arc<[AtomicI64; KEYS]>,
    /// For each instance and key, a version that a read which begins now must not be behind.
    floors: [[AtomicI64; KEYS]; INSTANCES],
    /// An eviction has no version, so it cannot refuse an earlier put that comes late. It waits.
    turns: [RwLock<()>; KEYS],
    caches: Vec<VersionedCache<usize, i64>>,
    seed: u64,
}

impl Race {
    async fn new(world: World, seed: u64, policy: Policy, unit: Duration) -> Self {
        let (source, mut caches) = (Arc::<[AtomicI64; KEYS]>::default(), Vec::new());
        for _ in 0..INSTANCES {
            let (source, delay) = (source.clone(), delays(seed, unit));
            let loader = move |id: usize| {
                let (version, delay) = (source[id].load(SeqCst), delay());
                async move {
                    sleep(delay).await;
                    Ok(match version {
                        0 => Loaded::NeverExisted,
                        _ if is_live(version) => Loaded::Value(version, version),
                        _ => Loaded::Deleted(version),
                    })
                }
            };
            let declared = world.client().cache(world.keyspace.clone(), loader);
            caches.push(declared.policy(policy).build().await.unwrap());
        }
        Self { world, source, floors: Default::default(), turns: Default::default(), caches, seed }
    }

    async fn act(&self, instance: usize, actor: u64, unit: Duration) {
        let (cache, seed) = (&self.caches[instance], self.seed * 100 + actor);
        let (mut random, delay) = (StdRng::seed_from_u64(seed), delays(seed, unit));
        for _ in 0..40 {
            let id = random.random_range(0..KEYS);
            let floor = &self.floors[instance][id];
            if random.random_ratio(3, 4) {
                let least = floor.load(SeqCst);
                let found = cache.get(&id).await.unwrap().map(|version| *version);
                // Absence is right if the row was deleted, or had not been made, at some time since.
                let is_right = match found {
                    Some(version) => version >= least,
                    None => (least..=self.source[id].load(SeqCst)).any(|version| !is_live(version)),
                };
                assert!(is_right, "seed {}: read {found:?} after writing {least}", self.seed);
            } else {
                let evicts = random.random_ratio(1, 3);
                let _turn = match evicts {
                    true => (Some(self.turns[id].write().await), None),
                    false => (None, Some(self.turns[id].read().await)),
                };
                let version = self.source[id].fetch_add(1, SeqCst) + 1;
                sleep(delay()).await;
                match (evicts, is_live(version)) {
                    (true, _) => cache.evict(&id).await.unwrap(),
                    (_, true) => _ = cache.put_if_newer(&id, &version, version).await.unwrap(),
                    (_, false) => _ = cache.invalidate_if_newer(&id, version).await.unwrap(),
                }
                floor.fetch_max(version, SeqCst);
            }
            sleep(delay()).await;
        }
    }

    async fn run(&self, unit: Duration) {
        let actors =
            (0..3 * INSTANCES).map(|actor| self.act(actor % INSTANCES, actor as u64, unit));
        let watch = async {
            let mut last = [None; KEYS];
            loop {
                for (id, last) in (0..).zip(&mut last) {
                    let now = self.world.stored(id).await.map(|(version, _)| version);
                    assert!(
                        now >= *last,
                        "seed {}: Redis fell from {last:?} to {now:?}",
                        self.seed
                    );
                    *last = now;
                }
                sleep(MS).await;
            }
        };
        tokio::select! { biased; _ = join_all(actors) => {}, () = watch => {} }
    }

    async fn has_converged(&self) -> bool {
        let latest = self.source.iter().map(|version| version.load(SeqCst));
        let latest: Vec<_> =
            latest.map(|version| is_live(version).then(|| version.into())).collect();
        let reads = join_all(self.caches.iter().map(|cache| cache.get_all(&[0, 1, 2]))).await;
        reads.into_iter().all(|read| read.unwrap() == latest)
    }
}

/// No copy ends by age, so a lost invalidation stays for good.
fn lasting() -> Policy {
    Policy::new().ttl(9 * HOUR).local_max_age(HOUR).degraded_local_max_age(Period::Off)
}

#[tokio::test(start_paused = true)]
async fn versions_never_fall_and_copies_converge() {
    let mut lost_leases = 0;
    for seed in 0..60 {
        let world = World::on(Store::memory_with_delay(delays(seed, MS)));
        let policy =
            lasting().lease_wait(20 * MS).lease_ttl(if seed % 2 == 0 { HOUR } else { 30 * MS });
        let race = Race::new(world, seed, policy, MS).await;
        race.run(MS).await;
        sleep(5 * SECOND).await;
        assert!(race.has_converged().await, "seed {seed}");
        for id in 0..KEYS as i64 {
            let is_filled = race.world.entry(id).await.is_some_and(|entry| !entry.is_evicted);
            assert!(is_filled || seed % 2 == 1, "seed {seed}: a lease was left behind");
        }
        lost_leases += race.caches.iter().map(|cache| cache.count(Count::LeaseLost)).sum::<u64>();
    }
    assert!(lost_leases > 60, "only {lost_leases} loads met a write");
}

#[tokio::test(start_paused = true)]
async fn refreshes_race_with_writes() {
    let mut refreshes = 0;
    for seed in 0..40 {
        let world = World::on(Store::memory_with_delay(delays(seed, MS)));
        let policy = lasting().ttl(HOUR).ttl_jitter(Period::Off).refresh_window(HOUR - 5 * MS);
        let race = Race::new(world, seed, policy, MS).await;
        race.run(MS).await;
        sleep(5 * SECOND).await;
        assert!(race.has_converged().await, "seed {seed}");
        refreshes += race.caches.iter().map(|cache| cache.count(Count::Refresh)).sum::<u64>();
    }
    assert!(refreshes > 40, "only {refreshes} refreshes");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_same_on_redis() {
    for (seed, variable) in (0..).zip(["REDIS_URL", "REDIS_CLUSTER_URL"].repeat(2)) {
        let race = Race::new(World::at(&service(variable)), seed, lasting(), MS / 4).await;
        race.run(MS / 4).await;
        crate::rig::until("the copies to converge", async || race.has_converged().await).await;
    }
}
