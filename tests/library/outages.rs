//! Redis is away, silent or deaf.

use futures_util::future::join_all;
use ifnewer_store::WriteOutcome::Stale;
use ifnewer_store::settings::Span;
use ifnewer_store::{
    Count, Failure, Lookup, Policy, ReadFailure, RedisOptions, Store, UnknownRead,
};
use serde_json::{Value, json};

use crate::rig::{HOUR, MS, SECOND, World, is_local, row, sees, start_read, until, version};
use crate::support::{Proxy, Redis};

/// The same keys, directly and through a proxy.
struct Link {
    redis: Redis,
    proxy: Proxy,
    direct: World,
    far: World,
}

impl Link {
    fn new() -> Self {
        let redis = Redis::start();
        let (proxy, mut direct) = (Proxy::to(redis.address()), World::at(&redis.url()));
        direct.settings.heartbeat = Some(Span(HOUR));
        let url = format!("redis://127.0.0.1:{}", proxy.port);
        let options = RedisOptions { timeout: Some(Span(2 * SECOND)), ..RedisOptions::new(&url) };
        let far = World { redis: Store::redis_with(&options).unwrap(), ..direct.clone() };
        Self { redis, proxy, direct, far }
    }

    async fn mend(&self) {
        self.proxy.mend();
        until("Redis", async || self.far.redis.ping().await.is_ok()).await;
    }
}

fn lasting() -> Policy {
    Policy::new().local_max_age(HOUR)
}

#[tokio::test]
async fn reads_degrade_or_are_unknown_and_writes_fail() {
    let link = Link::new();
    let (far, strict) = (&link.far, Policy::new().read_failure(ReadFailure::Fail));
    let (cache, failing) = (far.cache(Policy::new()).await, far.cache(strict).await);
    let store = far.store(Policy::new()).await;
    let lenient = far.store(Policy::new().unknown_read(UnknownRead::Absent)).await;
    far.sneak(1, 1, None).await;
    far.source.put(1, 2);
    link.proxy.cut();
    until("the loss", async || cache.count(Count::ChannelError) == 1).await;

    assert_eq!(version(&cache, 1).await, Some(2));
    assert!(is_local(&cache, 1).await);
    assert!(matches!(failing.get(&1).await, Err(Failure::Redis(_))));
    assert!(matches!(
        store.lookup_all(&[1, 2]).await[..],
        [Lookup::Unknown(_), Lookup::Unknown(_)]
    ));
    assert!(store.get(&1).await.is_err() && lenient.get(&1).await.unwrap().is_none());
    for failure in [
        cache.put_if_newer(&1, &row(3), 3).await.unwrap_err(),
        cache.evict(&1).await.unwrap_err(),
        store.delete_if_newer(&1, 3, None).await.unwrap_err(),
        store.purge(&1).await.unwrap_err(),
    ] {
        assert!(matches!(failure, Failure::Write { may_have_landed: false, .. }), "{failure}");
    }
    assert_eq!(cache.count(Count::WriteError), 2);
    assert!(far.declare_store(Policy::new()).build().await.is_err());
    assert!(far.declare_cache(strict).build().await.is_err());
    let late = far.cache(lasting().degraded_local_max_age(HOUR)).await;
    assert_eq!(version(&late, 1).await, Some(2));

    link.mend().await;
    sees(&late, 1, Some(1)).await;
    assert_eq!(version(&lenient, 1).await, Some(1));
    assert_eq!(far.stored(1).await, Some((1, true)), "nothing was sent later");
}

#[tokio::test]
async fn a_write_without_a_reply_may_have_landed_and_can_be_sent_again() {
    let link = Link::new();
    let (store, peer) = (link.far.store(lasting()).await, link.direct.store(lasting()).await);
    for id in [1, 2] {
        store.put_if_newer(&id, &row(1), 1).await.unwrap();
    }
    link.direct.settle(&peer).await;
    assert_eq!((version(&store, 1).await, version(&peer, 1).await), (Some(1), Some(1)));
    link.proxy.drop_replies();
    let second = row(2);
    let (put, purge) = tokio::join!(store.put_if_newer(&1, &second, 2), store.purge(&2));
    for failure in [put.unwrap_err(), purge.unwrap_err()] {
        assert!(failure.may_have_landed() && failure.to_string().contains("may have landed"));
    }
    sees(&peer, 1, Some(2)).await;
    link.direct.sneak(2, 5, None).await;

    link.mend().await;
    assert_eq!(version(&store, 1).await, Some(2));
    assert_eq!(store.put_if_newer(&1, &row(2), 2).await.unwrap(), Stale(2.into()));
    assert_eq!(version(&store, 2).await, Some(5));
    let stats: String = link.redis.run(&["INFO", "commandstats"]);
    assert!(stats.contains("cmdstat_del:calls=1,"), "{stats}");
}

#[tokio::test]
async fn own_messages_count_only_after_an_unknown_outcome() {
    let redis = Redis::start();
    let options = RedisOptions {
        wait_replicas: 1,
        timeout: Some(Span(3 * SECOND)),
        ..RedisOptions::new(&redis.url())
    };
    let direct = World::at(&redis.url());
    let unconfirmed = World { redis: Store::redis_with(&options).unwrap(), ..direct.clone() };
    let (channel, mut connection) =
        (format!("ifnewer:changes:{}", direct.namespace), redis.connect().unwrap());
    let mut listener = connection.as_pubsub();
    listener.subscribe(&channel).unwrap();
    let store = unconfirmed.store(lasting()).await;
    let probe: Value =
        serde_json::from_slice(listener.get_message().unwrap().get_payload_bytes()).unwrap();
    let late = json!({ "from": probe["from"], "keys": [direct.key(1)] }).to_string();

    direct.sneak(1, 1, None).await;
    for is_in_doubt in [false, true] {
        if is_in_doubt {
            assert!(store.put_if_newer(&2, &row(1), 1).await.unwrap_err().may_have_landed());
        }
        version(&store, 1).await;
        redis.run::<()>(&["PUBLISH", &channel, &late]);
        direct.settle(&store).await;
        assert_eq!(is_local(&store, 1).await, !is_in_doubt);
    }
}

#[tokio::test]
async fn a_fill_without_a_reply_counts_as_a_write() {
    let link = Link::new();
    let cache = link.far.cache(lasting()).await;
    link.far.source.put(1, 1);
    link.far.source.hold(true);
    let read = start_read(&cache, 1);
    link.far.source.await_loads(1).await;
    link.proxy.drop_replies();
    link.far.source.hold(false);
    assert_eq!(read.await.unwrap(), Some(1));
    link.mend().await;
    assert!(cache.count(Count::WriteError) == 1 && !is_local(&cache, 1).await);
}

#[tokio::test]
async fn a_lost_subscription_clears_the_copies_and_keeps_none_until_it_is_back() {
    let redis = Redis::start();
    let world = World::at(&redis.url());
    let store = world.store(lasting()).await;
    world.sneak(1, 1, None).await;
    version(&store, 1).await;
    world.sneak(1, 2, None).await;
    redis.run::<()>(&["ACL", "SETUSER", "default", "-subscribe"]);
    redis.run::<()>(&["CLIENT", "KILL", "TYPE", "pubsub"]);
    sees(&store, 1, Some(2)).await;
    assert!(!is_local(&store, 1).await);

    redis.run::<()>(&["ACL", "SETUSER", "default", "+subscribe"]);
    until("local copies", async || is_local(&store, 1).await).await;
    world.store(lasting()).await.put_if_newer(&1, &row(3), 3).await.unwrap();
    sees(&store, 1, Some(3)).await;
}

#[tokio::test]
async fn the_heartbeat_notices_silence_and_readers_do_not_queue() {
    let mut link = Link::new();
    link.far.settings.heartbeat = Some(Span(50 * MS));
    let cache = link.far.cache(lasting()).await;
    link.far.sneak(1, 1, None).await;
    until("a local copy", async || is_local(&cache, 1).await).await;
    link.far.source.put(1, 2);
    link.proxy.silence();
    sees(&cache, 1, Some(2)).await;

    // One timeout after another would take minutes.
    let reads = join_all((10..200).map(|id| version(&cache, id)));
    assert!(tokio::time::timeout(40 * SECOND, reads).await.unwrap().iter().all(Option::is_none));
}
