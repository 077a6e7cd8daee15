//! Eviction policies, other servers, Sentinel and a Cluster that changes.

use ifnewer_store::settings::Span;
use ifnewer_store::{
    Error, Failure, Lookup, Policy, RedisOptions, SentinelOptions, Store, VolatileEviction,
};

use crate::rig::{HOUR, MINUTE, MS, World, is_local, row, sees, start_read, until, version};
use crate::support::{Flavour, Proxy, Redis, Sentinels, Shards};

#[tokio::test]
async fn a_store_refuses_a_redis_that_may_evict_it() {
    let redis = Redis::start_with(&["--maxmemory-policy", "allkeys-lru"]);
    let (world, strict) =
        (World::at(&redis.url()), Policy::new().volatile_eviction(VolatileEviction::Fail));
    let failure = world.declare_store(Policy::new()).build().await.err().unwrap();
    assert!(matches!(failure, Failure::Redis(Error::Evicts { .. })), "{failure}");
    world.cache(Policy::new()).await;

    redis.run::<()>(&["CONFIG", "SET", "maxmemory-policy", "volatile-lru"]);
    world.store(strict).await;
    world.store(Policy::new().ttl(HOUR)).await;
    world.store(Policy::new().ttl(HOUR).volatile_eviction(VolatileEviction::Off)).await;
    let failure = world.declare_store(strict.ttl(HOUR)).build().await.err().unwrap();
    assert!(failure.to_string().contains("volatile maxmemory-policy"), "{failure}");
}

#[tokio::test]
async fn a_policy_that_cannot_be_read_must_be_stated() {
    let redis = Redis::start();
    let proxy = Proxy::to(redis.address());
    proxy.blank("maxmemory_policy");
    let build = async |assumed: Option<&str>| {
        let mut options = RedisOptions::new(&format!("redis://127.0.0.1:{}", proxy.port));
        options.assume_maxmemory_policy = assumed.map(Into::into);
        let world = World::on(Store::redis_with(&options).unwrap());
        world.declare_store(Policy::new()).build().await.map(drop).map_err(|it| it.to_string())
    };
    assert!(build(None).await.unwrap_err().contains("assume_maxmemory_policy"));
    assert!(build(Some("allkeys-lru")).await.unwrap_err().contains("allkeys-lru"));
    build(Some("noeviction")).await.unwrap();
}

#[tokio::test]
async fn a_full_redis_degrades_a_cache() {
    let redis = Redis::start_with(&["--maxmemory", "1"]);
    let world = World::at(&redis.url());
    let cache = world.cache(Policy::new()).await;
    world.source.put(1, 1);
    assert_eq!(version(&cache, 1).await, Some(1));
    assert!(cache.put_if_newer(&1, &row(2), 2).await.unwrap_err().to_string().contains("OOM"));
}

/// A load, a refresh, an eviction, a write and a negative entry, each of which a peer sees.
async fn exercise(world: &World) {
    let policy = Policy::new().refresh_window(4 * MINUTE);
    let (cache, peer) = (world.cache(policy).await, world.cache(policy).await);
    world.source.put(1, 2);
    world.sneak(1, 1, Some(MINUTE)).await;
    sees(&cache, 1, Some(2)).await;
    sees(&peer, 1, Some(2)).await;
    world.source.put(1, 3);
    cache.evict(&1).await.unwrap();
    sees(&peer, 1, Some(3)).await;
    assert_eq!(version(&peer, 2).await, None);
    cache.put_if_newer(&2, &row(1), 1).await.unwrap();
    sees(&peer, 2, Some(1)).await;
    assert_eq!((world.stored(1).await, world.stored(2).await), (Some((3, true)), Some((1, true))));
}

#[tokio::test]
async fn it_works_on_redis_8_and_valkey_and_over_resp3() {
    for (flavour, query) in [(Flavour::Redis8, "/3?protocol=resp3"), (Flavour::Valkey, "")] {
        let redis = Redis::start_as(flavour, &[]);
        exercise(&World::at(&(redis.url() + query))).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn it_follows_a_sentinel_failover_that_leaves_the_old_primary_running() {
    let redis = Sentinels::start_as(Flavour::Debian, 1, &[]);
    let sentinel = Some(SentinelOptions { primary: Sentinels::NAME.into(), ..Default::default() });
    let options = RedisOptions { sentinel, ..RedisOptions::new(&redis.url()) };
    let mut world = World::on(Store::redis_with(&options).unwrap());
    world.settings.heartbeat = Some(Span(100 * MS));
    exercise(&world).await;
    let store = world.store(Policy::new().local_max_age(HOUR)).await;
    until("a local copy", async || is_local(&store, 1).await).await;

    redis.nodes[1].await_copy_of(&redis.nodes[0]);
    redis.sentinels[0].run::<()>(&["SENTINEL", "FAILOVER", Sentinels::NAME]);
    let heir = &redis.nodes[redis.await_failover(0)];
    let writer = World { redis: Store::redis(&heir.url()).unwrap(), ..world.clone() };
    let writer = writer.store(Policy::new()).await;
    for next in [4, 5] {
        writer.put_if_newer(&1, &row(next), next).await.unwrap();
        until("the heir's write", async || {
            matches!(store.lookup(&1).await, Lookup::Present(row) if row.version == next.into())
                && is_local(&store, 1).await
        })
        .await;
    }
}

#[tokio::test]
async fn a_lease_moves_with_its_slot_and_a_lost_shard_leaves_the_others_readable() {
    let mut redis =
        Shards::start_as(Flavour::Debian, 2, false, &["--cluster-require-full-coverage", "no"]);
    let world = World::at(&redis.url());
    let cache = world.cache(Policy::new().lease_ttl(HOUR)).await;
    world.source.put(1, 1);
    world.source.hold(true);
    let read = start_read(&cache, 1);
    world.source.await_loads(1).await;
    let slot = redis.slot_of(&world.key(1));
    redis.move_slot(slot, 1 - redis.owner(slot));
    world.source.hold(false);
    assert_eq!((read.await.unwrap(), world.stored(1).await), (Some(1), Some((1, true))));

    let (store, ids) = (world.store(Policy::new()).await, Vec::from_iter(10..40));
    let rows: Vec<_> = ids.iter().map(|&id| (id, row(1), 1)).collect();
    store.put_all_if_newer(&rows).await.unwrap();
    let owners: Vec<_> = ids.iter().map(|&id| redis.owner(redis.slot_of(&world.key(id)))).collect();
    redis.nodes[1].stop();
    for (lookup, owner) in store.lookup_all(&ids).await.iter().zip(owners) {
        assert!(
            matches!((lookup, owner), (Lookup::Present(_), 0) | (Lookup::Unknown(_), 1)),
            "{lookup:?}"
        );
    }
    let newer: Vec<_> = ids.iter().map(|&id| (id, row(2), 2)).collect();
    assert!(store.put_all_if_newer(&newer).await.unwrap_err().may_have_landed());
}
